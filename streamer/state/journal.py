"""The durable copy of one partition's cases: a journal of changes that is cleaned from its old end.

Each commit appends one entry. When the journal weighs twice as much as the cases that it describes, the
cases that still need its oldest entries are written again whole, and those entries are deleted. New
records always come before the deletions that they allow, so any prefix of the records is a valid journal.
"""

from __future__ import annotations

import struct
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from streamer.errors import StreamerError
from streamer.state.changes import apply, describe
from streamer.state.journal_format import KEY, ROW, ROW_WEIGHT, Changes, ClockPosition, Entry, keys
from streamer.state.store import CaseStore
from streamer.state.tombstones import Tombstones

# In weight, which counts events and rows rather than bytes.
SLACK = 512  # garbage that is never worth cleaning
CLEANED_AT_ONCE = 16_384
SMALL, MERGED_AT = 1024, 64  # this many small entries in a row become one
RESTORED_AT_ONCE = 1 << 18

StateRecord = tuple[bytes, bytes | None]


class StoredEntry(NamedTuple):
    number: int
    parts: int
    weight: int
    tombstones: list[tuple[int, int, int]]


def case_ids(records: Mapping[bytes, bytes]) -> list[str]:
    """The cases that a partition's journal keeps."""
    lengths: dict[str, int] = {}
    with _reading("a partition"):
        for _, _, entry in _entries(records):
            if entry:
                rows = np.frombuffer(entry.changes.rows, ROW)
                lengths.update(zip(entry.changes.ids, rows["length"].tolist(), strict=True))
    return [case_id for case_id, length in lengths.items() if length]


class Journal:
    def __init__(self, partition: int, store: CaseStore, tombstones: Tombstones) -> None:
        self._partition, self._store, self._tombstones = partition, store, tombstones
        self._number = 0  # of the next entry
        self._stored: deque[StoredEntry] = deque()
        self._weight = self._cases = self._events = self._purge_below = 0
        self._homes: deque[tuple[int, NDArray[np.int64]]] = deque()  # who was written whole, and where
        self._pending: list[Changes] = []
        self._small: list[Changes] = []  # the content of the newest stored entries, while they are small
        self._stale: list[bytes] = []
        self._mark: bytes | int | None = None

    @property
    def purging(self) -> bool:
        return (self._stored[0].number if self._stored else self._number) < self._purge_below

    def note(
        self, slots: NDArray[np.int64], added: NDArray[Any], new: NDArray[Any], stated: NDArray[Any]
    ) -> None:
        """Record the facts of these distinct cases, and the `added` new events of each."""
        changes, cases, events, whole = describe(self._store, slots, added, new, stated)
        self._cases += cases
        self._events += events
        self._pending.append(changes)
        if len(whole):
            self._store.table["home"][whole] = self._number
            self._homes.append((self._number, whole))

    def note_tombstones(self, tombstones: list[tuple[int, int, int]]) -> None:
        self._pending.append(Changes(tombstones=tombstones))

    def purge(self) -> None:
        """Replace every entry so far, and the next, in the course of the following flushes."""
        self._purge_below = self._number + 1
        self._pending.append(Changes())

    def flush(self, mark: bytes | None, clock: ClockPosition | None) -> list[StateRecord]:
        """The records to write, in this order."""
        if not (self._pending or self._stale or self.purging or self._is_heavy()):
            return []
        records: list[StateRecord] = [(key, None) for key in self._stale]
        self._stale, self._mark = [], self._mark if mark is None else mark
        spent = self._clean() if self.purging or self._is_heavy() else []
        if self._pending:
            changes, merged = self._merge(Changes.join(self._pending))
            first = merged[0].number if merged else self._number
            entry = Entry(first, self._cases, self._events, self._mark, changes, self._purge_below, clock)
            values = entry.values(_compressor(threading.get_ident()))
            records += zip(keys(self._number, len(values)), values, strict=True)
            self._keep(self._number, len(values), changes)
            self._pending = []
            spent += merged
        self._weight -= sum(entry.weight for entry in spent)
        return records + [(key, None) for entry in spent for key in keys(entry.number, entry.parts)]

    def restore(self, records: Mapping[bytes, bytes]) -> Entry | None:
        """Read the cases into a store that has none of this partition. Returns the last entry."""
        store = self._store
        with _reading(f"partition {self._partition}"):
            last = self._read(records)
            slots = store.in_partition(self._partition)
            lengths = store.table["journaled"][slots] = store.table["length"][slots]
            store.release(slots[lengths == 0])
            store.settle(slots[lengths > 0])
            self._cases, self._events = int(np.count_nonzero(lengths)), int(lengths.sum())
            if last and (last.cases, last.events) != (self._cases, self._events):
                raise ValueError(f"it holds {self._events} of {last.events} events")
        if last:
            self._mark, self._purge_below = last.mark, last.purge_below
        return last

    def _keep(self, number: int, parts: int, changes: Changes) -> None:
        self._stored.append(StoredEntry(number, parts, changes.weight, changes.tombstones))
        self._weight += changes.weight
        self._number = number + 1

    def _is_heavy(self) -> bool:
        needed = self._events + ROW_WEIGHT * self._cases + len(self._tombstones.of[self._partition])
        return self._weight > 2 * needed + SLACK

    def _clean(self) -> list[StoredEntry]:
        self._small = []
        quota = max(CLEANED_AT_ONCE, 3 * sum(changes.weight for changes in self._pending))
        spent = []
        while self._stored and quota > 0:
            spent.append(self._stored.popleft())
            quota -= spent[-1].weight
        if not spent:
            return []
        candidates, store = [np.zeros(0, np.int64)], self._store
        while self._homes and self._homes[0][0] <= spent[-1].number:
            candidates.append(self._homes.popleft()[1])
        slots = np.unique(np.concatenate(candidates))
        cases = store.table.take(slots)
        slots = slots[(cases["partition"] == self._partition) & (cases["home"] <= spent[-1].number)]
        places, lengths = store.places(slots), store.table["length"][slots].astype(np.int64)
        self.note(slots, lengths, store.events.take(places), store.stated(places))
        standing = self._tombstones.of[self._partition]
        stones = {
            stone for entry in spent for stone in entry.tombstones if standing.get(stone[0]) == stone[1:]
        }
        self.note_tombstones(sorted(stones))
        return spent

    def _merge(self, changes: Changes) -> tuple[Changes, list[StoredEntry]]:
        """What to write, and the entries that it replaces. A quiet stream would leave a record per event."""
        small, self._small = [*self._small, changes], []
        if changes.weight < SMALL and len(small) < MERGED_AT:
            self._small = small
            return changes, []
        return Changes.join(small), [self._stored.pop() for _ in small[1:]][::-1]

    def _read(self, records: Mapping[bytes, bytes]) -> Entry | None:
        last, waiting, weight = None, list[tuple[int, Changes]](), 0
        for number, entry_keys, entry in _entries(records):
            if entry is None:
                self._stale += entry_keys
                self._number = number + 1
                continue
            while self._stored and self._stored[-1].number >= entry.first:
                merged = self._stored.pop()
                self._weight -= merged.weight
                self._stale += keys(merged.number, merged.parts)
                waiting.pop()
            self._keep(number, len(entry_keys), entry.changes)
            waiting.append((number, entry.changes))
            last, weight = entry, weight + entry.changes.weight
            if weight >= RESTORED_AT_ONCE:
                # The newest small entries may yet turn out to have been merged.
                settled = len(waiting) if entry.changes.weight >= SMALL else max(len(waiting) - MERGED_AT, 0)
                self._apply(waiting[:settled])
                waiting, weight = waiting[settled:], 0
        self._apply(waiting)
        return last

    def _apply(self, entries: list[tuple[int, Changes]]) -> None:
        if not entries:
            return
        changes = Changes.join([changes for _, changes in entries])
        slots, whole = apply(self._store, self._partition, changes)
        ends = np.cumsum([len(changes.ids) for _, changes in entries])
        homes = np.split(slots[whole], np.searchsorted(np.flatnonzero(whole), ends[:-1]))
        for (number, _), home in zip(entries, homes, strict=True):
            self._store.table["home"][home] = number
            self._homes.append((number, home))
        for stone in changes.tombstones:
            self._tombstones.add(self._partition, *stone)


@lru_cache(4)
def _compressor(_thread: int) -> zstandard.ZstdCompressor:
    """Setting one up costs more than a small entry does, and threads cannot share one."""
    return zstandard.ZstdCompressor(1)


def _entries(records: Mapping[bytes, bytes]) -> Iterator[tuple[int, list[bytes], Entry | None]]:
    numbered: dict[int, list[bytes]] = {}
    for key in sorted(records):
        numbered.setdefault(KEY.unpack(key)[1], []).append(key)
    for number, entry_keys in numbered.items():
        yield number, entry_keys, Entry.read([records[key] for key in entry_keys])


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except StreamerError:
        raise
    except (ValueError, IndexError, struct.error, zstandard.ZstdError, msgspec.DecodeError) as error:
        raise StreamerError(
            f"The stored state of {what} is damaged ({error}). "
            "Run `streamer reset` and serve the topic again."
        ) from None
