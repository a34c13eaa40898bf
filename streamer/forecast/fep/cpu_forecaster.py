"""FEP on a CPU, where it runs as compiled loops and never loads torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.attention.cpu import KERNEL
from streamer.attention.match import Points
from streamer.attention.pages import Placement
from streamer.attention.pool import PagePool
from streamer.attention.simd import LANES
from streamer.forecast.fep import cpu
from streamer.forecast.fep.banks import KEY_WIDTH
from streamer.forecast.fep.config import FepConfig
from streamer.forecast.fep.features import describe
from streamer.forecast.fep.forecaster import FepForecaster
from streamer.forecast.fep.queries import Queries
from streamer.forecast.fep.weights import Arrays, layers_of
from streamer.forecast.paged import LEAST_PAGES, UNCACHED_PAGES, announce_kernel, parts_of
from streamer.forecast.protocol import Prediction, Runtime
from streamer.forecast.sequences import Sequences

Floats = NDArray[np.float32]


class CompiledFep(FepForecaster):
    cells_at_once, activity_step = 1 << 16, LANES

    def __init__(self, config: FepConfig, weights: Arrays, runtime: Runtime, limits: dict[str, int]) -> None:
        super().__init__(config, runtime, limits)
        self.cache = PagePool(config.cache_shape, runtime.cache_bytes, LEAST_PAGES)
        self._encoder, self._decoder = layers_of(config, weights)
        announce_kernel(KERNEL, "cpu")

    def join(self, encoded: list[Floats]) -> Floats:
        return np.concatenate(encoded)

    def recompute(self, sequences: Sequences) -> Prediction:
        parts = parts_of(self._own(sequences), UNCACHED_PAGES)
        return self.predict(sequences, self.join([self._uncached(part, part.rows)[0] for part in parts]))

    def _encode(self, runs: Sequences, values: Floats, placement: Placement) -> Any:
        inputs = self._codes.identities, runs.activity, values
        return cpu.encode(self._encoder, *inputs, self.cache.pool, self.cache.notes, placement)

    def _decode(self, encoded: Floats, queries: Queries[Any], points: Points) -> Any:
        banks = self.context.banks
        return cpu.decode(self._decoder, encoded, queries, points, banks.keys, banks.table)

    def _keys_before(self, encoded: Floats) -> Floats:
        return encoded[:, -KEY_WIDTH:].copy()

    def _keys_of(self, runs: Sequences) -> Floats:
        parts = parts_of(runs, UNCACHED_PAGES)
        return self.join([self._uncached(part, np.arange(len(part.time)))[1] for part in parts])

    def _uncached(self, runs: Sequences, asked: NDArray[np.int64]) -> tuple[Floats, Floats]:
        return encode_whole(self._encoder, self._config, self._codes.identities, runs, asked)


def encode_whole(
    layers: cpu.EncoderLayers,
    config: FepConfig,
    identities: Floats,
    runs: Sequences,
    asked: NDArray[np.int64],
) -> tuple[Floats, Floats]:
    """Without a cache: what `cpu.encode` gives for the asked events, and the keys that it notes."""
    events = np.arange(len(runs.time))
    pool, notes = (np.empty(size, np.float32) for size in config.cache_shape.sizes(len(events)))
    placement = Placement(runs.offsets, events, events, runs.offsets[runs.run], asked)
    values = describe(runs, events).values
    return cpu.encode(layers, identities, runs.activity, values, pool, notes, placement), notes
