"""The part of a Transformer forecaster that runs its network over the paged cache."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention.cache import CachedAttention, CacheShape, KVCache
from streamer.attention.pages import PAGE, pages_for
from streamer.attention.plain import PlainAttention
from streamer.attention.protocol import Attention
from streamer.forecast.protocol import CacheUse, Prediction, Runtime
from streamer.forecast.sequences import WINDOW, Sequences


class CachedForecaster(ABC):
    """A subclass says how to `encode` events and `predict` from that. It never touches the cache."""

    def __init__(self, shape: CacheShape, runtime: Runtime) -> None:
        self.shape, self.device = shape, torch.device(runtime.device)
        self._cache = KVCache(shape, runtime.cache_bytes, WINDOW // PAGE, self.device)
        self._trunk: CachedAttention | None = None
        self._hits = self._misses = 0

    @abstractmethod
    def encode(self, sequences: Sequences, events: NDArray[np.int64], attention: Attention) -> Tensor:
        """Run the network on `events`, which end each run and include `sequences.rows`.

        The result has one row per asked event.
        """

    @abstractmethod
    def predict(self, sequences: Sequences, encoded: Tensor) -> Prediction: ...

    @torch.inference_mode()
    def forecast(self, sequences: Sequences) -> Prediction:
        encoded = []
        for part in self._parts(sequences):
            attention = self._cache.open(part)
            self._trunk = attention if part is sequences else None
            missed = int(np.count_nonzero(attention.new.counts > part.asked))
            self._misses += missed
            self._hits += int(np.count_nonzero(part.lengths > part.asked)) - missed
            try:
                encoded.append(self.encode(part, attention.new.events, attention))
            except BaseException:
                # The table already lists events whose keys were never written.
                self._cache.clear()
                raise
        return self.predict(sequences, encoded[0] if len(encoded) == 1 else torch.cat(encoded))

    @torch.inference_mode()
    def imagine(self, sequences: Sequences) -> Prediction:
        if self._trunk is None:  # the batch was too large to stay in the cache
            return self.recompute(sequences)
        attention = self._cache.branch(self._trunk, sequences.offsets)
        return self.predict(sequences, self.encode(sequences, sequences.rows, attention))

    @torch.inference_mode()
    def recompute(self, sequences: Sequences) -> Prediction:
        """What `forecast` gives, worked out from the whole of each run with no cache."""
        parts = self.uncached(sequences)
        encoded = [self.encode(part, np.arange(len(part.time)), attention) for part, attention in parts]
        return self.predict(sequences, torch.cat(encoded))

    def uncached(self, sequences: Sequences) -> Iterator[tuple[Sequences, PlainAttention]]:
        """The batch in pieces of bounded size, each with attention that needs all its events encoded."""
        for part in self._parts(sequences):
            yield part, PlainAttention(part.offsets, part.rows, self.shape.sink, self.device)

    def clear_cache(self) -> None:
        """For when the same events would now be encoded differently."""
        self._cache.clear()

    def cache_use(self) -> CacheUse:
        return CacheUse(self._cache.table.used_pages * self._cache.page_bytes, self._hits, self._misses)

    def _parts(self, sequences: Sequences) -> Iterator[Sequences]:
        """The batch in pieces that each fit the cache."""
        room = self._cache.table.pages
        if len(sequences) == 1 or pages_for(sequences.lengths).sum() <= room:
            yield sequences
            return
        for half in np.array_split(np.arange(len(sequences)), 2):
            yield from self._parts(sequences.take(half))
