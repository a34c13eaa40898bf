"""The part of a Transformer forecaster that finds each event its place in the cache. It needs no torch."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from streamer import metrics
from streamer.attention.pages import PAGE, Placement, pages_for
from streamer.attention.pool import PagePool
from streamer.forecast.protocol import CacheUse, Prediction
from streamer.forecast.sequences import WINDOW, Sequences

log = logging.getLogger(__name__)

LEAST_PAGES = WINDOW // PAGE
UNCACHED_PAGES = 2048  # encoded at a time without the cache, which keeps the working memory small


class PagedForecaster(ABC):
    """What is `encoded` has a row for each asked event, as an array or a tensor."""

    cache: PagePool
    _trunk: Placement | None = None

    @abstractmethod
    def encode_placed(self, sequences: Sequences, placement: Placement) -> Any:
        """Encode the events that the cache lacks."""

    @abstractmethod
    def join(self, encoded: list[Any]) -> Any: ...

    @abstractmethod
    def predict(self, sequences: Sequences, encoded: Any) -> Prediction: ...

    @abstractmethod
    def recompute(self, sequences: Sequences) -> Prediction:
        """What `forecast` gives, worked out from the whole of each run with no cache."""

    def forecast(self, sequences: Sequences) -> Prediction:
        encoded = []
        for part in parts_of(sequences, self.cache.table.pages):
            try:
                placement = self.cache.table.place(part)
                encoded.append(self.encode_placed(part, placement))
            except BaseException:
                self.cache.clear()  # its table already lists events whose keys were never written
                raise
            self._trunk = placement if part is sequences else None
        return self.predict(sequences, encoded[0] if len(encoded) == 1 else self.join(encoded))

    def imagine(self, sequences: Sequences) -> Prediction:
        if self._trunk is None:  # the batch was too large to stay in the cache
            return self.recompute(sequences)
        placement = self.cache.branch(self._trunk, sequences.case, sequences.offsets)
        return self.predict(sequences, self.encode_placed(sequences, placement))

    def cache_use(self) -> CacheUse:
        table = self.cache.table
        return CacheUse(table.used_pages * self.cache.page_bytes, table.hits, table.misses)


def parts_of(sequences: Sequences, pages: int) -> Iterator[Sequences]:
    """The batch in pieces that each fit so many pages."""
    if len(sequences) == 1 or len(sequences.time) <= pages or pages_for(sequences.lengths).sum() <= pages:
        yield sequences
        return
    for half in np.array_split(np.arange(len(sequences)), 2):
        yield from parts_of(sequences.take(half), pages)


@cache
def announce_kernel(kernel: str, device: str) -> None:
    log.log(
        logging.INFO if device == "cuda" else logging.DEBUG,
        "Attention on %s uses the %s kernel",
        device,
        kernel,
    )
    metrics.KERNEL_INFO.labels(kernel, device).set(1)
