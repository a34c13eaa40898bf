"""Decoded events while they wait for the engine, merged across partitions by event time."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamer.events.batch import SECOND, Events

DIRECT = -1  # in place of an offset in the forwarded topic
_LIVE = 10 * SECOND  # keyed events younger than this wait for no other partition


class EventRun(NamedTuple):
    """Events from one partition of the input, in its order and with its offsets."""

    events: Events
    appended: NDArray[np.int64]
    source: int
    keyed: bool  # whether the producers gave these records keys

    def rows(self, rows: slice | NDArray[Any]) -> EventRun:
        return self._replace(events=self.events[rows], appended=self.appended[rows])


@dataclass(frozen=True, slots=True)
class Arrivals:
    """Events with how they came. Their `partition` is their case's home, and `offset` is in the input."""

    events: Events
    source: NDArray[np.int32]  # the partition of the input
    appended: NDArray[np.int64]  # the record's timestamp in milliseconds; negative for none
    forwarded: NDArray[np.int64]  # the offset in the forwarded topic, or DIRECT
    fetched_at: NDArray[np.float64]  # it may wait for earlier events that were in the input by then

    @classmethod
    def of(
        cls,
        events: Events,
        source: ArrayLike,
        appended: NDArray[np.int64],
        keyed: ArrayLike,
        forwarded: ArrayLike,
        wall: int,
    ) -> Arrivals:
        """A single value stands for every event."""
        size, is_live = len(events), (events.time > wall - _LIVE) & np.asarray(keyed, bool)
        sources, offsets = np.full(size, source, np.int32), np.full(size, forwarded, np.int64)
        return cls(events, sources, appended, offsets, np.where(is_live, -math.inf, time.monotonic()))

    @classmethod
    def concat(cls, parts: Sequence[Arrivals]) -> Arrivals:
        if len(parts) == 1:
            return parts[0]
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS[1:])
        return cls(Events.concat([part.events for part in parts]), *columns)

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Arrivals:
        return Arrivals(*(getattr(self, name)[rows] for name in _COLUMNS))


_COLUMNS = [column.name for column in fields(Arrivals)]


class Waiting(NamedTuple):
    """The events of one stream that are in the buffer, and where the first of them stands."""

    home: int
    source: int
    offset: int
    forwarded: int
    events: int


class EventBuffer:
    """A stream is what one input partition brings to one home, directly or forwarded. Each keeps its order.

    A stream's n-th event is due at its n-th earliest time, so that a stray time neither holds the stream back
    nor drags it forward.
    """

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self.arrivals: Arrivals | None = None
        self.due = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self.due)

    def add(self, parts: Sequence[Arrivals]) -> None:
        if not (parts := [part for part in parts if len(part)]):
            return
        arrivals = Arrivals.concat([self.arrivals, *parts] if self.arrivals else parts)
        due = times = arrivals.events.time
        if (times[1:] < times[:-1]).any():
            stream, due = self._streams(arrivals), np.empty_like(times)
            due[stream.argsort(kind="stable")] = times[np.lexsort((times, stream))]
            order = due.argsort(kind="stable")
            arrivals, due = arrivals[order], due[order]
        self.arrivals, self.due = arrivals, due

    def take(self, count: int) -> Arrivals:
        assert self.arrivals
        taken, self.due = self.arrivals, self.due[count:]
        self.arrivals = taken[count:] if len(self.due) else None
        return taken[:count] if len(self.due) else taken

    def drop(self, homes: Collection[int]) -> None:
        if self.arrivals:
            kept = ~np.isin(self.arrivals.events.partition, list(homes))
            self.arrivals, self.due = self.arrivals[kept] or None, self.due[kept]

    def waiting(self) -> list[Waiting]:
        if not (arrivals := self.arrivals):
            return []
        stream = self._streams(arrivals)
        counts = np.bincount(stream)
        first = np.full(len(counts), len(stream))
        np.minimum.at(first, stream, np.arange(len(stream)))
        rows, events = first[counts > 0], arrivals.events
        columns = (
            column[rows] for column in (events.partition, arrivals.source, events.offset, arrivals.forwarded)
        )
        return list(map(Waiting, *(column.tolist() for column in (*columns, counts[counts > 0]))))

    def median_time(self, source: int) -> int:
        """Of the events that have come directly from this partition."""
        assert self.arrivals
        due = self.due[(self.arrivals.source == source) & (self.arrivals.forwarded == DIRECT)]
        return int(due[len(due) // 2])

    def _streams(self, arrivals: Arrivals) -> NDArray[np.int64]:
        route = np.where(arrivals.forwarded == DIRECT, self._partitions, arrivals.events.partition)
        return arrivals.source.astype(np.int64) * (self._partitions + 1) + route
