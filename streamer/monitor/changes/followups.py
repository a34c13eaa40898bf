"""Which events of a source were followed by a target, and when: plain counts that anyone can repeat."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled, inlined
from streamer.events.batch import SECOND
from streamer.text import DAY, HOUR, MINUTE

# The delays that an alert can name. Each prints exactly.
DELAYS = SECOND * np.array(
    [
        *(0, 1, 2, 5, 10, 20, 30),
        *MINUTE * np.array([1, 2, 3, 5, 10, 15, 20, 30, 45]),
        *HOUR * np.array([1, 1.5, 2, 3, 4, 6, 8, 12, 18, 24, 36]),
        *DAY * np.array([2, 3, 4, 5, 7, 10, 14, 21, 30, 45, 60, 90, 120, 180, 270, 365, 540, 730, 1095]),
    ],
    np.int64,
)
_ROW_BITS = 31


@dataclass(frozen=True)
class FollowUps:
    """One row for each event of the source, oldest first. Delays are given by their index in DELAYS."""

    rows: NDArray[np.int64]  # in the monitor's memory
    time: NDArray[np.int64]
    age: NDArray[np.int64]  # of its case
    reached: NDArray[np.int32]  # [delays, rows]: the index of the case's first target beyond each delay
    target_time: NDArray[np.int64]  # by case, then time
    clock: int

    @classmethod
    def of(
        cls, events: np.ndarray, sources: NDArray[np.int64], targets: NDArray[np.int64], clock: int
    ) -> FollowUps:
        """`sources` and `targets` are rows of `events`, in which each case is in time order."""
        case, time = events["case"], events["time"]
        sources = sources[np.argsort(time[sources], kind="stable")]
        keys = np.sort(case[targets].astype(np.int64) << _ROW_BITS | targets)
        own_time, target_time = time[sources], time[keys & (1 << _ROW_BITS) - 1]
        reached = _reached(case[sources], own_time, keys >> _ROW_BITS, target_time)
        return cls(sources, own_time, own_time - events["born"][sources], reached.T, target_time, clock)

    def first_at(self, time: int) -> int:
        return int(np.searchsorted(self.time, time))

    def complete(self, delay: int) -> int:
        """How many rows are old enough to have been watched for the whole of a delay."""
        return int(np.searchsorted(self.time, self.clock - DELAYS[delay], "right"))

    def followed(self, lower: int, upper: int, rows: slice) -> NDArray[np.bool_]:
        """Whether a target came after more than the lower delay, and at most the upper."""
        return self.reached[upper, rows] > self.reached[lower, rows]

    def followed_counts(self, first: int, stops: NDArray[np.int64]) -> NDArray[np.int64]:
        """[upper, lower]: how many rows were `followed`, from `first` up to each upper delay's stop."""
        return _last_bands(self.reached.T, first, stops)[:, ::-1].cumsum(axis=1)[:, ::-1]

    def targets(self, lower: int, upper: int, rows: slice) -> int:
        """The targets that came between two delays. One that follows several of the rows counts once."""
        order = np.argsort(self.reached[lower, rows], kind="stable")
        start, stop = self.reached[lower, rows][order], self.reached[upper, rows][order]
        covered = np.maximum.accumulate(np.append(0, stop[:-1]))
        return int(np.maximum(stop - np.maximum(start, covered), 0).sum())


def delay_at_least(microseconds: float) -> int:
    return min(int(np.searchsorted(DELAYS, microseconds)), len(DELAYS) - 1)


@compiled
def _reached(
    case: np.ndarray, time: np.ndarray, target_case: np.ndarray, target_time: np.ndarray
) -> np.ndarray:
    reached = np.empty((len(time), len(DELAYS)), np.int32)
    for row in range(len(time)):
        place = _first_above(target_case, 0, len(target_case), np.int64(case[row]) - 1)
        stop, delay = _first_above(target_case, place, len(target_case), case[row]), 0
        while delay < len(DELAYS):
            place = _first_above(target_time, place, stop, time[row] + DELAYS[delay])
            beyond = target_time[place] - time[row] if place < stop else DELAYS[-1] + 1
            until = _first_above(DELAYS, delay, len(DELAYS), beyond - 1)
            for each in range(delay, until):
                reached[row, np.uint64(each)] = place
            delay = until
    return reached


@inlined
def _first_above(values: np.ndarray, start: int, stop: int, limit: Any) -> int:
    """A binary search without branches, which a processor could not foresee."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start, size = start + half * (values[np.uint64(start + half - 1)] <= limit), size - half
    return start + (size == 1 and values[start] <= limit)


@compiled
def _last_bands(reached: np.ndarray, first: int, stops: np.ndarray) -> np.ndarray:
    """[upper, lower]: the rows whose last target up to the upper delay came just beyond the lower."""
    counts = np.zeros((len(DELAYS), len(DELAYS)), np.int64)
    for row in range(first, stops.max()):
        lower = -1
        for upper in range(1, len(DELAYS)):
            if reached[row, upper] > reached[row, upper - 1]:
                lower = upper - 1
            if lower >= 0 and row < stops[upper]:
                counts[upper, lower] += 1
    return counts
