"""Which pages of the cache hold which case. Bookkeeping only: no tensors."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled

PAGE = 8
_NONE = -1


class Runs(Protocol):
    """Runs of events, as `forecast.sequences.Sequences` describes them."""

    @property
    def offsets(self) -> NDArray[np.int64]: ...
    @property
    def activity(self) -> NDArray[np.int32]: ...
    @property
    def time(self) -> NDArray[np.int64]: ...
    @property
    def case(self) -> NDArray[np.int64]: ...
    @property
    def asked(self) -> NDArray[np.int64]: ...
    @property
    def skipped(self) -> NDArray[np.int64]: ...
    @property
    def started(self) -> NDArray[np.int64]: ...


class _Pool(NamedTuple):
    """Pages form chains, one per cached run. What describes a run is kept at its first page."""

    free: NDArray[np.int64]  # a stack, whose height is at [0]
    following: NDArray[np.int64]
    activity: NDArray[np.int32]  # per slot
    time: NDArray[np.int64]  # per slot
    case: NDArray[np.int64]  # _NONE unless a chain begins here
    length: NDArray[np.int64]
    skipped: NDArray[np.int64]
    started: NDArray[np.int64]
    used: NDArray[np.int64]  # the last turn that read the chain


def pages_for(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return (lengths + PAGE - 1) // PAGE


class PageTable:
    """Keeps the events behind each page and compares them with a run before reusing it.

    So nothing needs invalidating: after a late event, a restarted window or an aborted batch, a run
    simply matches less.
    """

    def __init__(self, pages: int) -> None:
        self.pages = pages
        self._first_page = np.full(1024, _NONE, np.int32)  # per case
        self._turn = 0
        self._pool = _Pool(
            np.concatenate([[pages], np.arange(pages)[::-1]]),
            np.zeros(pages, np.int64),
            np.zeros(pages * PAGE, np.int32),
            np.zeros(pages * PAGE, np.int64),
            np.full(pages, _NONE),
            *(np.zeros(pages, np.int64) for _ in range(4)),
        )
        self._superseded = np.empty(0, np.int64)

    @property
    def used_pages(self) -> int:
        return self.pages - int(self._pool.free[0])

    def place(self, runs: Runs) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Give each event a slot, and say how many of each run's first events are there already.

        The runs must fit in the pool together. Their slots hold until the next call.
        """
        self._turn += 1
        pool = self._pool
        if (missing := runs.case.max() + 1 - len(self._first_page)) > 0:
            growth = max(missing, len(self._first_page))
            self._first_page = np.pad(self._first_page, (0, growth), constant_values=_NONE)
        _release(pool, self._first_page, self._superseded, self.pages)
        content = runs.offsets, runs.activity, runs.time, runs.case, runs.skipped, runs.started
        chains, known, needed = _match(pool, self._first_page, self._turn, runs.asked, *content)
        if needed > pool.free[0]:
            idle = np.flatnonzero((pool.case != _NONE) & (pool.used < self._turn))
            # Evicting a little extra spares the next batches this sort.
            _release(pool, self._first_page, idle[np.argsort(pool.used[idle])], needed + self.pages // 32)
        slots = _fill(pool, self._first_page, self._turn, chains, known, *content)
        self._superseded = chains[self._first_page[runs.case] != chains]
        return slots, known


@compiled
def _cut(pool: _Pool, page: int) -> None:
    while page != _NONE:
        pool.free[0] += 1
        pool.free[pool.free[0]] = page
        page = pool.following[page]


@compiled
def _release(pool: _Pool, first_page: Any, chains: Any, enough: int) -> None:
    for chain in chains:
        if pool.free[0] >= enough:
            return
        if first_page[pool.case[chain]] == chain:
            first_page[pool.case[chain]] = _NONE
        pool.case[chain] = _NONE
        _cut(pool, chain)


@compiled
def _match(
    pool: _Pool,
    first_page: Any,
    turn: int,
    asked: Any,
    offsets: Any,
    activity: Any,
    time: Any,
    case: Any,
    skipped: Any,
    started: Any,
) -> tuple[Any, Any, int]:
    """Claim each run's chain and cut it back to what still matches. Also count the pages to add."""
    chains, known, needed = np.full(len(case), _NONE), np.zeros(len(case), np.int64), 0
    for run in range(len(case)):
        start, length = offsets[run], offsets[run + 1] - offsets[run]
        needed += (length + PAGE - 1) // PAGE
        chain = page = np.int64(first_page[case[run]])
        if chain == _NONE or pool.used[chain] == turn:
            continue
        chains[run], pool.used[chain] = chain, turn
        same_origin = pool.skipped[chain] == skipped[run] and pool.started[chain] == started[run]
        for i in range(min(pool.length[chain], length - asked[run]) if same_origin else 0):
            candidate = pool.following[page] if i and i % PAGE == 0 else page
            slot = candidate * PAGE + i % PAGE
            if pool.activity[slot] != activity[start + i] or pool.time[slot] != time[start + i]:
                break
            page, known[run] = candidate, i + 1
        _cut(pool, pool.following[page])
        pool.following[page] = _NONE
        needed -= max(1, (known[run] + PAGE - 1) // PAGE)
    return chains, known, needed


@compiled
def _take(pool: _Pool) -> int:
    page = pool.free[pool.free[0]]
    pool.free[0] -= 1
    pool.following[page] = _NONE
    return page


@compiled
def _fill(
    pool: _Pool,
    first_page: Any,
    turn: int,
    chains: Any,
    known: Any,
    offsets: Any,
    activity: Any,
    time: Any,
    case: Any,
    skipped: Any,
    started: Any,
) -> Any:
    """Lengthen each chain to its run. A case's last run becomes the one that is kept."""
    slots = np.empty(len(time), np.int64)
    for run in range(len(case)):
        start, length = offsets[run], offsets[run + 1] - offsets[run]
        if chains[run] == _NONE:
            chains[run] = _take(pool)
        chain = page = first_page[case[run]] = chains[run]
        pool.case[chain], pool.length[chain], pool.used[chain] = case[run], length, turn
        pool.skipped[chain], pool.started[chain] = skipped[run], started[run]
        for i in range(length):
            if i and i % PAGE == 0:
                if pool.following[page] == _NONE:
                    pool.following[page] = _take(pool)
                page = pool.following[page]
            slot = slots[start + i] = page * PAGE + i % PAGE
            if i >= known[run]:
                pool.activity[slot], pool.time[slot] = activity[start + i], time[start + i]
    return slots
