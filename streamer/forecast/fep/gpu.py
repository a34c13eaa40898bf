"""FEP on a GPU, where it attends over a copy of the memory banks that stays there."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention.graphs import Graphs, upload
from streamer.attention.match import SET_CAP, SET_STEP, Points
from streamer.attention.pages import Placement
from streamer.attention.protocol import Attention
from streamer.forecast.cached import CachedForecaster
from streamer.forecast.fep.banks import DISTANCES, KEY_WIDTH, Banks
from streamer.forecast.fep.config import FepConfig
from streamer.forecast.fep.features import PERIODS, describe
from streamer.forecast.fep.forecaster import FepForecaster
from streamer.forecast.fep.network import FepNetwork, attend, tiles_of
from streamer.forecast.fep.queries import Queries
from streamer.forecast.fep.weights import Arrays
from streamer.forecast.protocol import Runtime
from streamer.forecast.sequences import Sequences

_KEY_STEP = 64  # the longest bank is rounded up to this, so that few CUDA graphs are needed
_AXES_AT_ONCE = 8  # distances held at a time, which bounds the working memory


class TorchFep(FepForecaster, CachedForecaster):
    cells_at_once = 1 << 20
    activity_step = 32  # a new activity should seldom change the shapes that graphs were captured for

    def __init__(self, config: FepConfig, weights: Arrays, runtime: Runtime, limits: dict[str, int]) -> None:
        CachedForecaster.__init__(self, config.cache_shape, runtime)
        FepForecaster.__init__(self, config, runtime, limits)
        self._network = FepNetwork.of(config, weights).to(self.device)
        self._resident = ResidentBanks(self._network, self.cache.graphs, self.device)

    def prepare(self, sequences: Sequences, events: NDArray[np.int64]) -> list[NDArray[Any]]:
        return self._inputs(self._own(sequences), events)

    def encode(self, attention: Attention, asked: Tensor, *inputs: Tensor) -> Tensor:
        hidden, keys = self._network.encode(attention, *inputs)
        return torch.cat([hidden.index_select(0, asked), attention.previous(keys)], 1)

    def _inputs(self, runs: Sequences, events: NDArray[np.int64]) -> list[NDArray[Any]]:
        return [self._codes.identities[runs.activity[events]], describe(runs, events).values]

    def _encode(self, runs: Sequences, values: NDArray[np.float32], placement: Placement) -> Tensor:
        identities = self._codes.identities[runs.activity[placement.new]]
        return self.cache.run(placement, self.encode, [placement.asked, identities, values])

    def _decode(self, encoded: Tensor, queries: Queries[Any], points: Points) -> list[NDArray[np.float32]]:
        return self._resident.decode(encoded[:, :-KEY_WIDTH], queries, points, self.context.banks)

    def _keys_before(self, encoded: Tensor) -> NDArray[np.float32]:
        return encoded[:, -KEY_WIDTH:].contiguous().cpu().numpy()

    def _keys_of(self, runs: Sequences) -> NDArray[np.float32]:
        def keys(attention: Attention, _asked: Tensor, *inputs: Tensor) -> Tensor:
            return self._network.encode(attention, *inputs)[1]

        return self.uncached(keys, self._inputs, runs).cpu().numpy()


class ResidentBanks:
    """Queries are grouped into tiles by bank, so a bank's keys are gathered once a tile, not once a query."""

    def __init__(self, network: FepNetwork, graphs: Graphs, device: torch.device) -> None:
        self._network, self._graphs, self._device = network, graphs, device
        self._periods = upload(PERIODS, device)
        self._source: object = None
        self._keys: list[Tensor] = []
        self._versions: dict[int, int] = {}
        self._copies, self._longest = 0, _KEY_STEP

    def decode(
        self, hidden: Tensor, queries: Queries[NDArray[np.generic]], points: Points, banks: Banks
    ) -> list[NDArray[np.float32]]:
        """Probabilities of the next activity and of the wait's bin."""
        self._update(banks, queries.activity.tolist())
        members, bank, place = tiles_of(queries.bank.astype(np.int64))
        read = banks.table[queries.activity[bank].astype(np.int64)]
        self._longest = max(self._longest, -(-int(read["size"].max()) // _KEY_STEP) * _KEY_STEP)
        inputs: list[Any] = [
            hidden,
            place,
            members,
            read["start"].copy(),
            read["size"].copy(),
            *points,
            *queries,
        ]
        result = self._graphs.run(("decode", self._copies, self._longest), self._decode, inputs, len(hidden))
        return np.split(result.cpu().numpy(), [len(banks.table)], 1)  # the batch's one wait for the GPU

    def _update(self, banks: Banks, activities: list[int]) -> None:
        """Copy those of these activities' banks that have changed."""
        if banks.keys is not self._source:
            self._keys = [torch.from_numpy(part).to(self._device, copy=True) for part in banks.keys]
            self._source, self._copies = banks.keys, self._copies + 1
            self._versions = dict(enumerate(banks.table["version"].tolist()))
        for activity in activities:
            bank = banks.table[activity]
            if self._versions.get(activity) != bank["version"]:
                self._versions[activity] = int(bank["version"])
                columns = slice(bank["start"], bank["start"] + bank["size"])
                for copy, part in zip(self._keys, list[Any](banks.keys), strict=True):
                    copy[..., columns] = upload(np.ascontiguousarray(part[..., columns]), self._device)

    def _decode(
        self, hidden: Tensor, place: Tensor, members: Tensor, start: Tensor, size: Tensor, *rest: Tensor
    ) -> Tensor:
        own, queries = [part[members][..., None] for part in rest[:3]], Queries(*rest[3:])
        state, weights = self._network.ask(hidden, queries)
        weights = weights[members]  # [tiles, TILE, HEADS, distances + vector]
        columns = start[:, None] + torch.arange(self._longest, device=self._device)
        columns = columns.clamp(max=len(self._keys[-1]) - 1)
        coordinates, sets, attributes, vectors = (part[:, columns].movedim(0, 1) for part in self._keys[:4])
        scores = (weights[..., DISTANCES:].flatten(1, 2) @ vectors).unflatten(1, weights.shape[1:3])
        done = 0

        def weigh(apart: Tensor) -> None:
            nonlocal done
            scores.add_(weights[..., done : done + apart.shape[2]] @ apart)
            done += apart.shape[2]

        for first in range(0, len(self._periods), _AXES_AT_ONCE):
            axes = slice(first, first + _AXES_AT_ONCE)
            gap = (coordinates[:, None, axes] - own[0][:, :, axes]).abs_()
            weigh(gap.minimum(self._periods[axes, None] - gap).clamp_(max=1))
        for axis in range(sets.shape[1]):
            differing = _bits_set(sets[:, None, axis, None] ^ own[1][:, :, axis, None])
            weigh((differing * SET_STEP).clamp_(max=SET_CAP))
        weigh((attributes[:, None] - own[2]).abs_().clamp_(max=1))
        label, bin = (part[columns] for part in self._keys[4:])
        attended = attend(scores, label, bin, size, place, queries.overall.shape[1])
        return torch.cat(self._network.answer(state, attended, queries), 1)


def _bits_set(bits: Tensor) -> Tensor:
    """torch cannot count bits, so add neighbours."""
    for shift, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        bits = (bits & mask) + (bits >> shift & mask)
    return bits * 0x0101010101010101 >> 56
