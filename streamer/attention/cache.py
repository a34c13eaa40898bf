"""The keys and values of past events, in a pool of small pages with a byte budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention.flash import Packed
from streamer.attention.graphs import Graphs, upload
from streamer.attention.kernels import choose_kernel
from streamer.attention.layout import Layout
from streamer.attention.pages import PAGE, PageTable, Runs

_SCRATCH_SLOTS = 1 << 16


@dataclass(frozen=True)
class CacheShape:
    layers: int
    heads: int
    head_width: int
    sink: bool = False
    notes: int = 0  # the width of what `Attention.previous` stores


@dataclass(frozen=True)
class Plan:
    """Where one batch's events lie in the pool. Only `new.events` need encoding."""

    new: Layout
    asked: Layout


class KVCache:
    """Slots past the pages are scratch space for imagined events. The very last takes what padding writes."""

    def __init__(self, shape: CacheShape, budget: int, least_pages: int, device: torch.device) -> None:
        self.shape, self.device, self.kernel = shape, device, choose_kernel(device)
        self.graphs = Graphs(device)
        numbers = 2 * shape.layers * shape.heads * shape.head_width + shape.notes
        self.page_bytes = PAGE * numbers * self.kernel.dtype.itemsize
        self.table = PageTable(max(budget // self.page_bytes, least_pages))
        self._paged_slots = self.table.pages * PAGE
        self.pool, self.notes = self._allocate(self._paged_slots + _SCRATCH_SLOTS)

    def clear(self) -> None:
        self.table = PageTable(self.table.pages)

    def open(self, runs: Runs) -> Plan:
        """Make room for the runs."""
        slots, known = self.table.place(runs)
        asked, new = Layout(slots, runs.offsets, runs.asked, self.device), np.diff(runs.offsets) - known
        return Plan(
            asked if np.array_equal(new, runs.asked) else Layout(slots, runs.offsets, new, self.device), asked
        )

    def branch(self, trunk: Plan, rows: NDArray[np.int64], offsets: NDArray[np.int64]) -> Plan:
        """Continue from these of the trunk's asked events, each along a path of its own, sharing the past."""
        first, seen = trunk.asked.reach
        width, lengths = len(seen), np.diff(offsets)
        self._reserve(self._paged_slots + int(lengths[0] - seen[rows[0]]) * width + 1)
        row = np.repeat(rows, lengths)
        position = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
        depth = position - seen[row]
        shared = trunk.asked.slots.take(first[row] + position, mode="clip")
        slots = np.where(depth < 0, shared, self._paged_slots + depth * width + row)
        layout = Layout(slots, offsets, np.ones(len(rows), np.int64), self.device)
        return Plan(layout, layout)

    def run(self, plan: Plan, network: Callable[..., Tensor], inputs: Sequence[NDArray[Any]]) -> Tensor:
        """`network(attention, *inputs)`, which gives a row for each asked event. It must suit `Graphs`."""
        slots, (first, seen) = plan.new.slots, plan.asked.reach
        written, before = slots[plan.new.events], slots[first + np.maximum(seen - 2, 0)]
        if not self.kernel.packed:
            places = upload(written, self.device), upload(before, self.device)
            attention = _CachedAttention(self, plan.new, plan.asked, *places)
            return network(attention, *(upload(array, self.device) for array in inputs))
        lengths, spare = np.diff(plan.new.offsets), len(self.notes) - 1
        longest = -(-int(lengths.max()) // 128) * 128

        def on_device(
            written: Tensor, before: Tensor, slots: Tensor, lengths: Tensor, *rest: Tensor
        ) -> Tensor:
            new, asked = (Packed(slots, lengths, counts, longest) for counts in rest[:2])
            return network(_CachedAttention(self, new, asked, written + spare, before), *rest[2:])

        arrays = written - spare, before, slots, lengths, plan.new.counts, plan.asked.counts, *inputs
        return self.graphs.run((network, longest, spare), on_device, arrays, len(before))

    def _allocate(self, slots: int) -> tuple[Tensor, Tensor]:
        shape = self.shape
        sizes = (shape.layers, 2, slots, shape.heads, shape.head_width), (slots, shape.notes)
        pool, notes = (torch.empty(size, dtype=self.kernel.dtype, device=self.device) for size in sizes)
        return pool, notes

    def _reserve(self, slots: int) -> None:
        held = len(self.notes)
        if slots > held:
            pool, notes = self._allocate(2 * slots - self._paged_slots)
            pool[:, :, :held], notes[:held] = self.pool, self.notes
            self.pool, self.notes = pool, notes


@dataclass(frozen=True)
class _CachedAttention:
    cache: KVCache
    new: Layout | Packed
    asked: Layout | Packed
    written: Tensor  # the slot of each event being encoded
    before: Tensor  # that of the event before each asked one

    def extend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        for pool, rows in zip(self.cache.pool[layer], (key, value), strict=True):
            pool.index_copy_(0, self.written, rows.to(pool.dtype))
        return self._attend(layer, query[:, None], self.new)[:, 0]

    def probe(self, layer: int, query: Tensor) -> Tensor:
        return self._attend(layer, query, self.asked)

    def previous(self, notes: Tensor) -> Tensor:
        pool = self.cache.notes
        pool.index_copy_(0, self.written, notes.to(pool.dtype))
        return pool.index_select(0, self.before).to(notes.dtype)

    def _attend(self, layer: int, query: Tensor, layout: Layout | Packed) -> Tensor:
        kernel, (keys, values) = self.cache.kernel, self.cache.pool[layer]
        return kernel.attend(query.to(kernel.dtype), keys, values, layout, self.cache.shape.sink).to(
            query.dtype
        )
