"""What came next in each case, by order and not by time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streamer.attention.simd import prefetch
from streamer.compiled import compiled

_NEXT = 3  # events
_LONGEST_PATH = 32  # events
_AHEAD = 8  # rows for which memory is fetched in advance


class NextEvents(NamedTuple):
    """For each of some events."""

    went_on: np.ndarray  # whether its case has gone on to something other than the target
    targets: np.ndarray  # among the next few of those

    @classmethod
    def of(cls, events: np.ndarray, rows: np.ndarray, target: int) -> NextEvents:
        went_on, targets = _count_next(events, rows, target)
        return cls(went_on > 0, targets)


@compiled
def _count_next(events: np.ndarray, rows: np.ndarray, target: int) -> np.ndarray:
    counts = np.zeros((2, len(rows)), np.int64)
    for index, row in enumerate(rows):
        prefetch(events, rows[min(index + 2 * _AHEAD, len(rows) - 1)])
        prefetch(events, events[rows[min(index + _AHEAD, len(rows) - 1)]].following)
        later, steps, seen = events[row]["following"], 0, 0
        while later and seen < _NEXT and steps < _LONGEST_PATH:
            if events[later]["time"] > events[row]["time"]:
                is_target, seen = events[later]["activity"] == target, seen + 1
                counts[0, index] += seen == 1 and not is_target
                counts[1, index] += is_target
            later, steps = events[later]["following"], steps + 1
    return counts


@compiled
def on_the_way(events: np.ndarray, rows: np.ndarray, target: int, activities: int) -> np.ndarray:
    """Of the paths from these events to a `target`, the share on which each activity lies."""
    counts, counted_for, paths = np.zeros(activities), np.full(activities, -1), 0
    for row in rows:
        end, steps = events[row]["following"], 0
        while end and events[end]["activity"] != target and steps < _LONGEST_PATH:
            end, steps = events[end]["following"], steps + 1
        if not end or events[end]["activity"] != target:
            continue
        later, paths = events[row]["following"], paths + 1
        while later != end:
            activity = events[later]["activity"]
            counts[activity] += counted_for[activity] != row
            counted_for[activity], later = row, events[later]["following"]
    return counts / max(paths, 1)
