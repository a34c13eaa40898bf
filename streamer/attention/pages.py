"""Which pages of the cache hold which case. Bookkeeping only: no tensors."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled, inlined

PAGE = 8
_NONE = -1
_MIX = np.uint64(0x9E3779B97F4A7C15)
_SPARE_SHARE = 32  # an eviction frees 1/32 of the pool more than it must, so that few batches sort the pages
_FIRST_PAGES = 4096


class Runs(Protocol):
    """Runs of events, as `forecast.sequences.Sequences` describes them."""

    @property
    def offsets(self) -> NDArray[np.int64]: ...
    @property
    def case(self) -> NDArray[np.int64]: ...
    @property
    def asked(self) -> NDArray[np.int64]: ...
    @property
    def hashes(self) -> NDArray[np.uint64]: ...


class Placement(NamedTuple):
    """Where a batch's events lie in the pool, and which of them the cache lacks."""

    offsets: NDArray[np.int64]  # of the runs
    slots: NDArray[np.int64]  # per event
    new: NDArray[np.int64]  # the events to encode: the last few of each run
    first: NDArray[np.int64]  # per new event, the first event of its run
    asked: NDArray[np.int64]  # the places in `new` of the asked events

    def of_new(self, rows: slice) -> "Placement":
        """For some of the new events, once those before them have been encoded."""
        low, high = self.asked.searchsorted([rows.start, rows.stop])
        return self._replace(
            new=self.new[rows], first=self.first[rows], asked=self.asked[low:high] - rows.start
        )


class _Pool(NamedTuple):
    """Pages form chains, one per cached run. What describes a run is kept at its first page."""

    free: NDArray[np.int64]  # a stack, whose height is at [0]
    following: NDArray[np.int64]
    hashes: NDArray[np.uint64]  # per slot
    case: NDArray[np.int64]  # _NONE unless a chain begins here
    length: NDArray[np.int64]
    used: NDArray[np.int64]  # the last batch that read the chain


def pages_for(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return (lengths + PAGE - 1) // PAGE


class PageTable:
    """Keeps a hash of the event behind each slot, and compares a run's with them before reusing its pages.

    So nothing needs invalidating: after a late event, a restarted window or an aborted batch, a run
    simply matches less. A hit is a run whose earlier events all matched.

    Most cases never return, and touching new memory costs more than encoding the few that do again. So it
    begins with part of the pool, and doubles that whenever it has had to encode half of it again.
    """

    def __init__(self, pages: int) -> None:
        self.pages = pages
        self.hits = self.misses = 0
        self._in_service, self._encoded_again = min(_FIRST_PAGES, pages), 0
        self.clear()

    def clear(self) -> None:
        self._first_page = np.full(1024, _NONE, np.int32)  # per case
        self._batch = 0
        self._pool = _Pool(
            np.concatenate([[self.pages], np.arange(self.pages)[::-1]]),
            np.zeros(self.pages, np.int64),
            np.zeros(self.pages * PAGE, np.uint64),
            np.full(self.pages, _NONE),
            np.zeros(self.pages, np.int64),
            np.zeros(self.pages, np.int64),
        )
        self._superseded = np.empty(0, np.int64)

    @property
    def used_pages(self) -> int:
        return self.pages - int(self._pool.free[0])

    def place(self, runs: Runs) -> Placement:
        """Give each event a slot. The runs must fit in the pool together, and hold until the next call."""
        self._batch += 1
        state = self._pool, self._first_page, self._superseded, self._batch, self.pages - self._in_service
        self._first_page, self._superseded, hits, misses, *placed = _place(
            *state, runs.offsets, runs.case, runs.asked, runs.hashes
        )
        self.hits += hits
        self.misses += misses
        placement = Placement(runs.offsets, *placed)
        self._encoded_again += len(placement.new) - len(placement.asked)
        if self._encoded_again > self._in_service * PAGE // 2:
            self._in_service, self._encoded_again = min(2 * self._in_service, self.pages), 0
        return placement


@compiled
def hash_events(
    offsets: Any, skipped: Any, started: Any, activity: Any, time: Any, labels: Any, numbers: Any
) -> NDArray[np.uint64]:
    """Each event's content, with where its run begins in its case. Numbers come as their bits."""
    hashes = np.empty(len(time), np.uint64)
    for run in range(len(skipped)):
        origin = _mixed(_mixed(_MIX, skipped[run]), started[run])
        for event in range(offsets[run], offsets[run + 1]):
            hashed = _mixed(_mixed(origin, activity[event]), time[event])
            for column in range(labels.shape[1]):
                hashed = _mixed(hashed, labels[event, column])
            for column in range(numbers.shape[1]):
                hashed = _mixed(hashed, numbers[event, column])
            hashes[event] = hashed
    return hashes


@inlined
def _mixed(hashed: Any, value: Any) -> Any:
    hashed = (hashed ^ np.uint64(value)) * _MIX
    return hashed ^ (hashed >> np.uint64(29))


@compiled
def _place(
    pool: _Pool,
    first_page: Any,
    superseded: Any,
    batch: int,
    held_back: int,
    offsets: Any,
    case: Any,
    asked: Any,
    hashes: Any,
) -> Any:
    if case.max() >= len(first_page):
        first_page = np.concatenate((first_page, np.full(case.max() + 1, _NONE, np.int32)))
    for chain in superseded:
        _release(pool, first_page, chain)
    chains, known, needed = _match(pool, first_page, batch, offsets, case, asked, hashes)
    if held_back + needed > pool.free[0]:
        _evict(pool, first_page, batch, held_back + needed + (len(pool.case) - held_back) // _SPARE_SHARE)
    slots = _fill(pool, first_page, batch, chains, offsets, case, hashes)

    count = len(hashes) - known.sum()
    new, first, rows = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(asked.sum(), np.int64)
    filled = row = hits = misses = 0
    for run in range(len(case)):
        start, end = offsets[run], offsets[run + 1]
        earlier = end - start - asked[run]
        hits += 0 < earlier == known[run]
        misses += known[run] < earlier
        for event in range(start + known[run], end):
            new[filled], first[filled] = event, start
            if event >= start + earlier:
                rows[row] = filled
                row += 1
            filled += 1
    return first_page, chains[first_page[case] != chains], hits, misses, slots, new, first, rows


@compiled
def _match(
    pool: _Pool, first_page: Any, batch: int, offsets: Any, case: Any, asked: Any, hashes: Any
) -> tuple[Any, Any, int]:
    """Claim each run's chain and cut it back to what still matches. Also count the pages to add."""
    chains, known, needed = np.full(len(case), _NONE), np.zeros(len(case), np.int64), 0
    for run in range(len(case)):
        start, length = offsets[run], offsets[run + 1] - offsets[run]
        needed += (length + PAGE - 1) // PAGE
        chain = page = np.int64(first_page[case[run]])
        if chain == _NONE or pool.used[chain] == batch:
            continue
        chains[run], pool.used[chain] = chain, batch
        for i in range(min(pool.length[chain], length - asked[run])):
            candidate = pool.following[page] if i and i % PAGE == 0 else page
            if pool.hashes[candidate * PAGE + i % PAGE] != hashes[start + i]:
                break
            page, known[run] = candidate, i + 1
        _free(pool, pool.following[page])
        pool.following[page] = _NONE
        needed -= max(1, (known[run] + PAGE - 1) // PAGE)
    return chains, known, needed


@compiled
def _evict(pool: _Pool, first_page: Any, batch: int, enough: int) -> None:
    """Release the least recently used chains until so many pages are free."""
    idle = np.flatnonzero((pool.case != _NONE) & (pool.used < batch))
    for chain in idle[np.argsort(pool.used[idle])]:
        if pool.free[0] >= enough:
            return
        _release(pool, first_page, chain)


@compiled
def _fill(pool: _Pool, first_page: Any, batch: int, chains: Any, offsets: Any, case: Any, hashes: Any) -> Any:
    """Lengthen each chain to its run. A case's last run becomes the one that is kept."""
    slots = np.empty(len(hashes), np.int64)
    for run in range(len(case)):
        start, length = offsets[run], offsets[run + 1] - offsets[run]
        if chains[run] == _NONE:
            chains[run] = _take(pool)
        chain = page = first_page[case[run]] = chains[run]
        pool.case[chain], pool.length[chain], pool.used[chain] = case[run], length, batch
        for i in range(length):
            if i and i % PAGE == 0:
                if pool.following[page] == _NONE:
                    pool.following[page] = _take(pool)
                page = pool.following[page]
            slot = slots[start + i] = page * PAGE + i % PAGE
            pool.hashes[slot] = hashes[start + i]
    return slots


@inlined
def _take(pool: _Pool) -> int:
    page = pool.free[pool.free[0]]
    pool.free[0] -= 1
    pool.following[page] = _NONE
    return page


@inlined
def _release(pool: _Pool, first_page: Any, chain: int) -> None:
    if first_page[pool.case[chain]] == chain:
        first_page[pool.case[chain]] = _NONE
    pool.case[chain] = _NONE
    _free(pool, chain)


@inlined
def _free(pool: _Pool, page: int) -> None:
    while page != _NONE:
        pool.free[0] += 1
        pool.free[pool.free[0]] = page
        page = pool.following[page]
