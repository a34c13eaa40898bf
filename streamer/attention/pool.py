"""The keys and values of past events, in a pool of small pages with a byte budget."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.attention.pages import PAGE, PageTable, Placement
from streamer.attention.simd import aligned_zeros

_SCRATCH_SLOTS = 1 << 16


@dataclass(frozen=True)
class CacheShape:
    layers: int
    heads: int
    head_width: int
    sink: bool = False
    notes: int = 0  # the width of what `Attention.previous` stores

    def sizes(self, slots: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Of the keys and values, and of the notes."""
        return (self.layers, 2, slots, self.heads, self.head_width), (slots, self.notes)


class PagePool:
    """In NumPy's memory, for compiled loops. `KVCache` is the same for networks in torch.

    Slots past the pages are scratch space for imagined events. The very last takes what padding writes.
    """

    def __init__(self, shape: CacheShape, budget: int, least_pages: int, number_bytes: int = 4) -> None:
        self.shape = shape
        numbers = 2 * shape.layers * shape.heads * shape.head_width + shape.notes
        self.page_bytes = PAGE * numbers * number_bytes
        self.table = PageTable(max(budget // self.page_bytes, least_pages))
        self._paged_slots = self.table.pages * PAGE
        self.pool, self.notes = map(self._allocate, shape.sizes(self._paged_slots + _SCRATCH_SLOTS))

    def clear(self) -> None:
        self.table.clear()

    def branch(self, trunk: Placement, rows: NDArray[np.int64], offsets: NDArray[np.int64]) -> Placement:
        """Continue from these of the trunk's asked events, each along a path of its own, sharing the past."""
        first = trunk.first[trunk.asked]
        seen, lengths = trunk.new[trunk.asked] - first + 1, np.diff(offsets)
        self._reserve(self._paged_slots + int(lengths[0] - seen[rows[0]]) * len(seen) + 1)
        row = np.repeat(rows, lengths)
        position = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
        depth = position - seen[row]
        shared = trunk.slots.take(first[row] + position, mode="clip")
        slots = np.where(depth < 0, shared, self._paged_slots + depth * len(seen) + row)
        return Placement(offsets, slots, offsets[1:] - 1, offsets[:-1], np.arange(len(rows)))

    def _allocate(self, size: tuple[int, ...]) -> Any:
        return aligned_zeros(size)

    def _reserve(self, slots: int) -> None:
        pool, notes = self.pool, self.notes
        if slots > len(notes):
            self.pool, self.notes = map(self._allocate, self.shape.sizes(2 * slots - self._paged_slots))
            self.pool[:, :, : len(notes)], self.notes[: len(notes)] = pool, notes
