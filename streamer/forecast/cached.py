"""The part of a Transformer forecaster that runs its network over the paged cache."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer import metrics
from streamer.attention.cache import CacheShape, KVCache, Plan
from streamer.attention.graphs import upload
from streamer.attention.pages import PAGE, pages_for
from streamer.attention.plain import PlainAttention
from streamer.attention.protocol import Attention
from streamer.forecast.protocol import CacheUse, Prediction, Runtime
from streamer.forecast.sequences import WINDOW, Sequences

log = logging.getLogger(__name__)

_UNCACHED_PAGES = 2048  # encoded at a time without the cache, which keeps the working memory small


class CachedForecaster(ABC):
    """A subclass prepares arrays, encodes them and predicts from the result. It never touches the cache."""

    def __init__(self, shape: CacheShape, runtime: Runtime) -> None:
        self.shape, self.device = shape, torch.device(runtime.device)
        self.cache = KVCache(shape, runtime.cache_bytes, WINDOW // PAGE, self.device)
        self._trunk: Plan | None = None
        self._hits = self._misses = 0
        _announce(self.cache.kernel.name, self.device.type)

    @abstractmethod
    def prepare(self, sequences: Sequences, events: NDArray[np.int64]) -> Sequence[NDArray[Any]]:
        """The network's inputs for `events`, which end each run and include the asked ones."""

    @abstractmethod
    def encode(self, attention: Attention, asked: Tensor, *inputs: Tensor) -> Tensor:
        """A row for each of the inputs' `asked` rows. On a GPU this is captured once and replayed."""

    @abstractmethod
    def predict(self, sequences: Sequences, encoded: Tensor) -> Prediction: ...

    @torch.inference_mode()
    def forecast(self, sequences: Sequences) -> Prediction:
        encoded = []
        for part in _parts(sequences, self.cache.table.pages):
            plan = self.cache.open(part)
            self._trunk = plan if part is sequences else None
            missed = int(np.count_nonzero(plan.new.counts > part.asked))
            self._misses += missed
            self._hits += int(np.count_nonzero(part.lengths > part.asked)) - missed
            try:
                encoded.append(self.cache.run(plan, self.encode, self._inputs(part, plan.new.events)))
            except BaseException:
                self.cache.clear()  # its table already lists events whose keys were never written
                raise
        return self.predict(sequences, encoded[0] if len(encoded) == 1 else torch.cat(encoded))

    @torch.inference_mode()
    def imagine(self, sequences: Sequences) -> Prediction:
        if self._trunk is None:  # the batch was too large to stay in the cache
            return self.recompute(sequences)
        plan = self.cache.branch(self._trunk, sequences.case, sequences.offsets)
        return self.predict(
            sequences, self.cache.run(plan, self.encode, self._inputs(sequences, sequences.rows))
        )

    @torch.inference_mode()
    def recompute(self, sequences: Sequences) -> Prediction:
        """What `forecast` gives, worked out from the whole of each run with no cache."""
        return self.predict(sequences, self.uncached(self.encode, self.prepare, sequences))

    @torch.inference_mode()
    def uncached(
        self,
        encode: Callable[..., Tensor],
        prepare: Callable[[Sequences, NDArray[np.int64]], Sequence[NDArray[Any]]],
        sequences: Sequences,
    ) -> Tensor:
        encoded = []
        for part in _parts(sequences, _UNCACHED_PAGES):
            attention = PlainAttention(part.offsets, part.rows, self.shape.sink, self.device)
            arrays = part.rows, *prepare(part, np.arange(len(part.time)))
            encoded.append(encode(attention, *(upload(array, self.device) for array in arrays)))
        return torch.cat(encoded)

    def cache_use(self) -> CacheUse:
        return CacheUse(self.cache.table.used_pages * self.cache.page_bytes, self._hits, self._misses)

    def _inputs(self, sequences: Sequences, events: NDArray[np.int64]) -> list[NDArray[Any]]:
        return [events.searchsorted(sequences.rows), *self.prepare(sequences, events)]


def _parts(sequences: Sequences, pages: int) -> Iterator[Sequences]:
    """The batch in pieces that each fit so many pages."""
    if len(sequences) == 1 or pages_for(sequences.lengths).sum() <= pages:
        yield sequences
        return
    for half in np.array_split(np.arange(len(sequences)), 2):
        yield from _parts(sequences.take(half), pages)


@cache
def _announce(kernel: str, device: str) -> None:
    log.log(
        logging.INFO if device == "cuda" else logging.DEBUG,
        "Attention on %s uses the %s kernel",
        device,
        kernel,
    )
    metrics.KERNEL_INFO.labels(kernel, device).set(1)
