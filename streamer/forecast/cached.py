"""The part of a Transformer forecaster that runs its network, in torch, over the paged cache."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention.cache import KVCache
from streamer.attention.graphs import BUCKETS, upload
from streamer.attention.kernels import PAGED
from streamer.attention.pages import Placement
from streamer.attention.plain import PlainAttention
from streamer.attention.pool import CacheShape
from streamer.attention.protocol import Attention
from streamer.forecast.paged import LEAST_PAGES, UNCACHED_PAGES, PagedForecaster, announce_kernel, parts_of
from streamer.forecast.protocol import Prediction, Runtime
from streamer.forecast.sequences import Sequences

_EVENTS_AT_ONCE = 2048  # on a CPU, so that the working memory stays in its caches


class CachedForecaster(PagedForecaster):
    """A subclass prepares arrays, encodes them and predicts from the result. It never touches the cache."""

    cache: KVCache

    def __init__(self, shape: CacheShape, runtime: Runtime) -> None:
        self.shape, self.device = shape, torch.device(runtime.device)
        self._fields = runtime.fields
        self.cache = KVCache(shape, runtime.cache_bytes, LEAST_PAGES, self.device)
        announce_kernel(self.cache.kernel.name, self.device.type)

    @abstractmethod
    def prepare(self, sequences: Sequences, events: NDArray[np.int64]) -> Sequence[NDArray[Any]]:
        """The network's inputs: a row for each of `events`, which end each run and include the asked ones."""

    @abstractmethod
    def encode(self, attention: Attention, asked: Tensor, *inputs: Tensor) -> Tensor:
        """A row for each of the inputs' `asked` rows. On a GPU this is captured once and replayed."""

    forecast = torch.inference_mode()(PagedForecaster.forecast)
    imagine = torch.inference_mode()(PagedForecaster.imagine)

    def encode_placed(self, sequences: Sequences, placement: Placement) -> Tensor:
        inputs = self.prepare(sequences, placement.new)
        if self.cache.kernel is not PAGED or len(placement.new) <= _EVENTS_AT_ONCE:
            return self.cache.run(placement, self.encode, [placement.asked, *inputs])
        encoded = []
        for start in range(0, len(placement.new), _EVENTS_AT_ONCE):
            part = placement.of_new(rows := slice(start, start + _EVENTS_AT_ONCE))
            encoded.append(self.cache.run(part, self.encode, [part.asked, *(each[rows] for each in inputs)]))
        return self.join(encoded)

    def join(self, encoded: list[Tensor]) -> Tensor:
        return torch.cat(encoded)

    @torch.inference_mode()
    def recompute(self, sequences: Sequences) -> Prediction:
        return self.predict(sequences, self.uncached(self.encode, self.prepare, sequences))

    @torch.inference_mode()
    def uncached(
        self,
        encode: Callable[..., Tensor],
        prepare: Callable[[Sequences, NDArray[np.int64]], Sequence[NDArray[Any]]],
        sequences: Sequences,
    ) -> Tensor:
        encoded = []
        for part in parts_of(sequences, UNCACHED_PAGES):
            attention = PlainAttention(part.offsets, part.rows, self.shape.sink, self.device)
            arrays = part.rows, *prepare(part, np.arange(len(part.time)))
            encoded.append(encode(attention, *(upload(array, self.device) for array in arrays)))
        return torch.cat(encoded)

    @torch.inference_mode()
    def capture_graphs(self, activities: int) -> None:
        """Record CUDA graphs before live traffic: all of the encoder's, and those that the context needs."""
        if not self.cache.kernel.packed:
            return
        nothing = self._single_events(np.zeros(0, np.int32))
        self.cache.capture(self.encode, [nothing.rows, *self.prepare(nothing, nothing.rows)])
        for rows in BUCKETS if activities else ():
            self.forecast(self._single_events(np.arange(rows) % activities))

    def _single_events(self, activity: NDArray[Any]) -> Sequences:
        count, fields = len(activity), self._fields
        labels = np.zeros((count, len(fields.labels)), np.uint32)
        numbers = np.full((count, len(fields.numbers)), np.nan, np.float32)
        return Sequences.of_cases(np.arange(count + 1), activity, np.zeros(count, np.int64), labels, numbers)
