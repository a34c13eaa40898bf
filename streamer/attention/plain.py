"""Attention with no cache, for training and as the measure of the cached kind."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention.layout import Layout, padded_attention


class PlainAttention:
    """Encodes every event of every run. `rows`, the asked events, are the last few of each run."""

    def __init__(
        self,
        offsets: NDArray[np.int64],
        rows: NDArray[np.int64],
        sink: bool = False,
        device: torch.device | str = "cpu",
    ) -> None:
        slots = np.arange(offsets[-1])
        asked = np.diff(np.searchsorted(rows, offsets))
        self._all = Layout(slots, offsets, np.diff(offsets), torch.device(device))
        everything_asked = len(rows) == len(slots)
        self._asked = self._all if everything_asked else Layout(slots, offsets, asked, self._all.device)
        self._before = np.maximum(rows - 1, np.repeat(offsets[:-1], asked))
        self._sink = sink
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def extend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self._layers[layer] = key, value
        return padded_attention(query[:, None], key, value, self._all, self._sink)[:, 0]

    def probe(self, layer: int, query: Tensor) -> Tensor:
        return padded_attention(query, *self._layers[layer], self._asked, self._sink)

    def previous(self, notes: Tensor) -> Tensor:
        return notes[self._before]
