"""One partition's decoded records while they wait, and the event time that the partitions agree on."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Collection, Mapping

import numpy as np
from msgspec.structs import replace

from streamer.events.batch import SECOND
from streamer.kafka.arrivals import NO_ARRIVALS, Arrivals
from streamer.kafka.checkpoint import Checkpoint
from streamer.kafka.dead_letters import DeadLetter
from streamer.kafka.watch import Ends

IDLE_AFTER = 3.0  # seconds without a record, and with none to read
STALE_AFTER = 5.0  # seconds without word of where the input ends
_VOTES = 9  # the clock follows this many records, so that a few wrong times cannot move it
_MAX_LEAD = 3600 * SECOND  # of the newest of them over their median


class Lane:
    def __init__(self, start: Checkpoint, waiting: Arrivals = NO_ARRIVALS) -> None:
        self.waiting = waiting
        self.fetched = start.offset  # the next offset to fetch
        self.followed = False
        self.heard = time.monotonic()  # when the broker last delivered, or was asked to
        self.clock, self.seen = start.clock, start.seen
        self._start = start
        self._recent = [] if start.clock is None else [start.clock] * (_VOTES // 2)
        self._dead_letters: list[DeadLetter] = []

    @property
    def position(self) -> int:
        """The next offset to process; negative within a history file."""
        return int(self.waiting.events.offset[0]) if len(self.waiting) else self.fetched

    @property
    def size(self) -> int:
        return len(self.waiting) + len(self._dead_letters)

    def add(self, arrivals: Arrivals, dead_letters: list[DeadLetter], fetched: int) -> None:
        self.waiting = Arrivals.concat([self.waiting, arrivals])
        self._dead_letters += dead_letters
        self.fetched, self.heard = max(self.fetched, fetched), time.monotonic()

    def take(self, count: int) -> tuple[Arrivals, list[DeadLetter]]:
        """The next events, and the dead letters that lie before those which stay."""
        taken = NO_ARRIVALS
        if count:
            taken, self.waiting = (
                self.waiting[:count],
                self.waiting[count:] if count < len(self.waiting) else taken,
            )
            self._recent = (self._recent + taken.events.time[-_VOTES:].tolist())[-_VOTES:]
            votes = sorted(self._recent)
            self.clock, self.seen = min(votes[-1], votes[(len(votes) - 1) // 2] + _MAX_LEAD), time.time()
        passed = bisect_left(self._dead_letters, self.position, key=lambda letter: letter.position)
        dead_letters, self._dead_letters = self._dead_letters[:passed], self._dead_letters[passed:]
        return taken, dead_letters

    def checkpoint(self) -> Checkpoint:
        offset = self._start.offset if self.position < 0 else self.position
        left = max(-self.position, 0)
        return replace(self._start, offset=offset, history_left=left, clock=self.clock, seen=self.seen)

    def reached(self) -> int | None:
        """The event time up to which this partition has been processed."""
        if not len(self.waiting):
            return self.clock
        return int(self.waiting.events.time[:_VOTES].min())


def watermark(lanes: Mapping[int, Lane], ends: Ends) -> int | None:
    """The slowest busy partition's time. Once all are idle, it goes on at the pace of the wall clock.

    Only time that the broker has vouched for counts, so neither a backlog nor an outage moves it.
    """
    clocks = [(lane.clock, lane.seen) for lane in lanes.values() if lane.clock is not None]
    if not clocks or time.time() > ends.as_of + STALE_AFTER:
        return None
    busy = [
        lane.reached()
        for number, lane in lanes.items()
        if lane.position < ends.offsets.get(number, 0) or lane.size or ends.as_of < lane.seen + IDLE_AFTER
    ]
    if not busy:
        return min(
            max(clock + int((ends.as_of - seen) * SECOND) for clock, seen in clocks), int(ends.as_of * SECOND)
        )
    known = [reached for reached in busy if reached is not None]
    return min(*known, max(clocks)[0]) if len(known) == len(busy) else None


def in_time_order(lanes: Collection[Lane], awaited: Collection[Lane], limit: int) -> np.ndarray:
    """For each of the next events, the index of its lane. It stops where an awaited lane runs dry.

    Each lane keeps its own order. Its n-th event stands at its n-th earliest time, so a stray time
    neither holds the lane back nor drags it forward.
    """
    times = [np.sort(lane.waiting.events.time[:limit]) for lane in lanes]
    merged = np.concatenate(times)
    order = merged.argsort(kind="stable")[:limit]
    for lane, own in zip(lanes, times, strict=True):
        if lane in awaited:
            order = order[merged[order] <= own[-1]] if len(own) else order[:0]
    return np.repeat(np.arange(len(times)), [len(own) for own in times])[order]
