"""The pool of pages for a network in torch, on any device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention import cpu
from streamer.attention.flash import Packed
from streamer.attention.graphs import BUCKETS, LARGEST_BATCH, Graphs, padded, upload
from streamer.attention.kernels import PAGED, choose_kernel
from streamer.attention.pages import Placement
from streamer.attention.plain import Layout
from streamer.attention.pool import CacheShape, PagePool

_LENGTH_STEP = 128  # the longest run is rounded up to this, so that few CUDA graphs are needed


class KVCache(PagePool):
    def __init__(self, shape: CacheShape, budget: int, least_pages: int, device: torch.device) -> None:
        self.device, self.kernel = device, choose_kernel(device, shape.head_width)
        self.graphs = Graphs(device)
        super().__init__(shape, budget, least_pages, self.kernel.dtype.itemsize)

    def run(
        self, placement: Placement, network: Callable[..., Tensor], inputs: Sequence[NDArray[Any]]
    ) -> Tensor:
        """`network(attention, *inputs)`, which gives a row for each asked event. It must suit `Graphs`."""
        if self.kernel is PAGED:
            paged = _PagedAttention(self.pool.numpy(), self.notes.numpy(), placement, self.shape.sink)
            return network(paged, *map(torch.from_numpy, inputs))
        offsets, slots, new, first, asked = placement
        written, before = slots[new], slots[np.maximum(new[asked] - 1, first[asked])]
        counts = [np.diff(events.searchsorted(offsets)) for events in (new, new[asked])]
        if not self.kernel.packed:
            every, chosen = (Layout(slots, offsets, each, self.device) for each in counts)
            places = upload(written, self.device), upload(before, self.device)
            attention = _GatheredAttention(self, every, chosen, *places)
            return network(attention, *(upload(array, self.device) for array in inputs))
        lengths, spare = np.diff(offsets), len(self.notes) - 1
        longest = -(-int(lengths.max()) // _LENGTH_STEP) * _LENGTH_STEP

        def on_device(
            written: Tensor, before: Tensor, slots: Tensor, lengths: Tensor, *rest: Tensor
        ) -> Tensor:
            every, chosen = (Packed(slots, lengths, each, longest) for each in rest[:2])
            return network(_GatheredAttention(self, every, chosen, written + spare, before), *rest[2:])

        # All but the slots are padded alike, so that a graph's shape is one of few pairs of sizes.
        arrays = [written - spare, before, slots, lengths, *counts, *inputs]
        if len(written) <= LARGEST_BATCH:
            arrays = [each if each is slots else padded(each, len(written)) for each in arrays]
        return self.graphs.run((network, longest, spare), on_device, arrays, len(before))

    def capture(self, network: Callable[..., Tensor], inputs: Sequence[NDArray[Any]]) -> None:
        """Run every shape that `run` keeps a graph for. The inputs only give their types and widths."""
        for rows in BUCKETS:
            zeros = [np.zeros((rows, *each.shape[1:]), each.dtype) for each in inputs]
            for length in (1, 4, 16, 64, _LENGTH_STEP):
                offsets = np.arange(rows + 1) * length
                slots = np.full(offsets[-1], self._paged_slots)  # scratch, which no case's page holds
                self.run(
                    Placement(offsets, slots, offsets[1:] - 1, offsets[:-1], np.arange(rows)), network, zeros
                )

    def _allocate(self, size: tuple[int, ...]) -> Tensor:
        if self.kernel is PAGED:  # NumPy asks for huge pages, which spares a page fault every few events
            return torch.from_numpy(super()._allocate(size))
        return torch.empty(size, dtype=self.kernel.dtype, device=self.device)


@dataclass(frozen=True)
class _PagedAttention:
    """For the compiled kernel, which reads the pages in place."""

    pool: NDArray[np.float32]  # [layers, 2, slots, heads, head width]: keys, then values
    notes: NDArray[np.float32]  # [slots, width]
    placement: Placement
    sink: bool

    def extend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self.store(layer, key, value)
        every = np.arange(len(query))
        return torch.from_numpy(
            cpu.attend(*self._reading(layer), every, query.contiguous().numpy()[:, None])[:, 0]
        )

    def store(self, layer: int, key: Tensor, value: Tensor) -> None:
        rows = torch.cat([key, value], 1).flatten(1).numpy()
        cpu.write(self.pool[layer], self.placement.slots, self.placement.new, rows)

    def probe(self, layer: int, query: Tensor) -> Tensor:
        return torch.from_numpy(
            cpu.attend(*self._reading(layer), self.placement.asked, query.contiguous().numpy())
        )

    def previous(self, notes: Tensor) -> Tensor:
        return torch.from_numpy(cpu.swap_notes(self.notes, *self.placement[1:], notes.numpy()))

    def _reading(self, layer: int) -> tuple[Any, Any, Any, Any, bool]:
        placement = self.placement
        return self.pool[layer], placement.slots, placement.new, placement.first, self.sink


@dataclass(frozen=True)
class _GatheredAttention:
    """For the kernels that gather a run's keys before they attend."""

    cache: KVCache
    new: Layout | Packed
    asked: Layout | Packed
    written: Tensor  # the slot of each event being encoded
    before: Tensor  # that of the event before each asked one

    def extend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self.store(layer, key, value)
        return self._attend(layer, query[:, None], self.new)[:, 0]

    def store(self, layer: int, key: Tensor, value: Tensor) -> None:
        for pool, rows in zip(self.cache.pool[layer], (key, value), strict=True):
            pool.index_copy_(0, self.written, rows.to(pool.dtype))

    def probe(self, layer: int, query: Tensor) -> Tensor:
        return self._attend(layer, query, self.asked)

    def previous(self, notes: Tensor) -> Tensor:
        pool = self.cache.notes
        pool.index_copy_(0, self.written, notes.to(pool.dtype))
        return pool.index_select(0, self.before).to(notes.dtype)

    def _attend(self, layer: int, query: Tensor, layout: Layout | Packed) -> Tensor:
        kernel, (keys, values) = self.cache.kernel, self.cache.pool[layer]
        attended = kernel.attend(query.to(kernel.dtype), keys, values, layout, self.cache.shape.sink)
        return attended.to(query.dtype)
