"""The keys and values of past events, in a pool of small pages with a byte budget."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention.cpu import cpu_attention
from streamer.attention.layout import Layout, padded_attention
from streamer.attention.pages import PAGE, PageTable, Runs

_SCRATCH_SLOTS = 1 << 16


@dataclass(frozen=True)
class CacheShape:
    layers: int
    heads: int
    head_width: int
    sink: bool = False
    notes: int = 0  # the width of what `Attention.previous` stores


class KVCache:
    """Slots past the pages are scratch space for imagined events, untouched unless a horizon is set."""

    def __init__(self, shape: CacheShape, budget: int, least_pages: int, device: torch.device) -> None:
        self.shape, self.device = shape, device
        self.dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        self.kernel = cpu_attention if device.type == "cpu" else padded_attention
        numbers = 2 * shape.layers * shape.heads * shape.head_width + shape.notes
        self.page_bytes = PAGE * numbers * self.dtype.itemsize
        self.table = PageTable(max(budget // self.page_bytes, least_pages))
        self.paged_slots = self.table.pages * PAGE
        self.pool, self.notes = self._allocate(self.paged_slots + _SCRATCH_SLOTS)

    def _allocate(self, slots: int) -> tuple[Tensor, Tensor]:
        shape = self.shape
        sizes = (shape.layers, 2, slots, shape.heads, shape.head_width), (slots, shape.notes)
        pool, notes = (torch.empty(size, dtype=self.dtype, device=self.device) for size in sizes)
        return pool, notes

    def clear(self) -> None:
        self.table = PageTable(self.table.pages)

    def open(self, runs: Runs) -> "CachedAttention":
        """Make room for the runs. The network must then encode the result's `events`."""
        slots, known = self.table.place(runs)
        return CachedAttention(self, slots, runs.offsets, np.diff(runs.offsets) - known, runs.asked)

    def branch(self, trunk: "CachedAttention", offsets: NDArray[np.int64]) -> "CachedAttention":
        """Continue from each of the trunk's asked events along a path of its own, sharing the past."""
        first, seen = trunk.asked.reach
        rows, lengths = len(seen), np.diff(offsets)
        self._reserve(self.paged_slots + int(lengths[0] - seen[0]) * rows)
        position = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
        depth = position - np.repeat(seen, lengths)
        shared = trunk.asked.slots.take(np.repeat(first, lengths) + position, mode="clip")
        private = self.paged_slots + depth * rows + np.repeat(np.arange(rows), lengths)
        one_each = np.ones(rows, np.int64)
        return CachedAttention(self, np.where(depth < 0, shared, private), offsets, one_each, one_each)

    def _reserve(self, slots: int) -> None:
        held = len(self.notes)
        if slots > held:
            pool, notes = self._allocate(2 * slots - self.paged_slots)
            pool[:, :, :held], notes[:held] = self.pool, self.notes
            self.pool, self.notes = pool, notes


class CachedAttention:
    """One batch's view of the cache: only the last `new` events of each run are encoded."""

    def __init__(
        self,
        cache: KVCache,
        slots: NDArray[np.int64],
        offsets: NDArray[np.int64],
        new: NDArray[np.int64],
        asked: NDArray[np.int64],
    ) -> None:
        self._cache = cache
        self.new = Layout(slots, offsets, new, cache.device)
        self.asked = self.new if np.array_equal(new, asked) else Layout(slots, offsets, asked, cache.device)
        self._written = torch.from_numpy(slots[self.new.events]).to(cache.device)

    def extend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self.store(layer, key, value)
        return self._attend(layer, query[:, None], self.new)[:, 0]

    def store(self, layer: int, key: Tensor, value: Tensor) -> None:
        for pool, rows in zip(self._cache.pool[layer], (key, value), strict=True):
            pool.index_copy_(0, self._written, rows.to(pool.dtype))

    def probe(self, layer: int, query: Tensor) -> Tensor:
        return self._attend(layer, query, self.asked)

    def previous(self, notes: Tensor) -> Tensor:
        pool = self._cache.notes
        pool.index_copy_(0, self._written, notes.to(pool.dtype))
        first, seen = self.asked.reach
        before = self.asked.slots[first + np.maximum(seen - 2, 0)]
        return pool.index_select(0, torch.from_numpy(before).to(pool.device)).to(notes.dtype)

    def _attend(self, layer: int, query: Tensor, layout: Layout) -> Tensor:
        cache = self._cache
        keys, values = cache.pool[layer]
        return cache.kernel(query.to(cache.dtype), keys, values, layout, cache.shape.sink).to(query.dtype)
