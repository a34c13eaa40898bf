"""The shipped FEP design at work on a stream."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention.graphs import Input
from streamer.attention.protocol import Attention
from streamer.forecast import waits
from streamer.forecast.fep.briefing import Briefing, Told
from streamer.forecast.fep.context import Context
from streamer.forecast.fep.learner import Answer, ContextLearner
from streamer.forecast.fep.network import FepNetwork
from streamer.forecast.fep.reading import read_on_cpu
from streamer.forecast.fep.resident import ResidentShelves
from streamer.forecast.fep.traits import describe
from streamer.forecast.fep.transitions import KEY_WIDTH
from streamer.forecast.protocol import LEVELS, Runtime
from streamer.forecast.sequences import Sequences

# Queries times activities that are answered at a time. It bounds memory, and on a CPU suits its caches.
_CELLS_ON_CPU, _CELLS_ON_GPU = 1 << 17, 1 << 20


class FepForecaster(ContextLearner):
    def __init__(self, network: FepNetwork, runtime: Runtime, context: Context) -> None:
        super().__init__(network.config.cache_shape, network.config.identity_width, runtime, context)
        self.network = network
        self._frozen = runtime.frozen
        kernel = self.cache.kernel
        self._resident = (
            ResidentShelves(self.device, kernel.dtype) if kernel.packed or self.device.type != "cpu" else None
        )

    def inputs(self, sequences: Sequences, events: NDArray[np.int64]) -> list[NDArray[Any]]:
        return [self.identities()[sequences.activity[events]], describe(sequences, events).values]

    def encode(self, attention: Attention, asked: Tensor, *inputs: Tensor) -> Tensor:
        """Each asked event's state, then the key of the event before it."""
        hidden, keys = self.network.encode(attention, *inputs)
        return torch.cat([hidden.index_select(0, asked), attention.previous(keys)], 1)

    def answer(self, sequences: Sequences, encoded: Tensor) -> Answer:
        # On a GPU, a new activity should seldom change the shapes that graphs were captured for.
        step, cells = (32, _CELLS_ON_GPU) if self._resident else (1, _CELLS_ON_CPU)
        self.context.widen((int(sequences.activity.max()) // step + 1) * step)
        rows, activities = len(encoded), self.context.activities
        whole = Answer(
            np.empty((rows, activities), np.float32), np.empty((rows, len(LEVELS))), np.empty(rows)
        )
        by_activity = np.argsort(sequences.activity[sequences.rows], kind="stable")
        for chosen in map(np.sort, np.array_split(by_activity, 1 + rows * activities // cells)):
            hidden = (encoded if len(chosen) == rows else encoded[chosen])[:, :-KEY_WIDTH]
            briefing = Briefing.of(self.context, sequences, sequences.rows[chosen], self._frozen)
            answers = (
                self._on_gpu(self._resident, hidden, briefing)
                if self._resident
                else self._on_cpu(hidden, briefing)
            )
            chances, histogram = briefing.with_habits(*answers)
            shapes = np.stack([shelf.wait_shape for shelf in briefing.shelves])
            whole.chances[chosen] = chances
            whole.wait[chosen], whole.mean_wait[chosen] = waits.summarise(
                histogram, shapes, briefing.shelf_of
            )
        return whole

    def completed_keys(self, encoded: Tensor) -> NDArray[np.float32]:
        return encoded[:, -KEY_WIDTH:].cpu().numpy()

    def keys_of(self, runs: Sequences) -> NDArray[np.float32]:
        def keys(attention: Attention, _asked: Tensor, *inputs: Tensor) -> Tensor:
            return self.network.encode(attention, *inputs)[1]

        return self.uncached(keys, self.inputs, runs).cpu().numpy()

    def _on_cpu(self, hidden: Tensor, briefing: Briefing) -> list[NDArray[np.float32]]:
        told = briefing.told(self.device)
        state, weights = self.network.ask(hidden, told)
        return [
            part.numpy()
            for part in self.network.answer(
                state, read_on_cpu(weights, briefing, self.context.activities), told
            )
        ]

    def _on_gpu(
        self, resident: ResidentShelves, hidden: Tensor, briefing: Briefing
    ) -> list[NDArray[np.float32]]:
        resident.update(dict(zip(briefing.codes, briefing.shelves, strict=True)))
        activities = self.context.activities

        def on_device(
            hidden: Tensor, activity: Tensor, coordinates: Tensor, sets: Tensor, *rest: Tensor
        ) -> Tensor:
            told = Told(*rest)
            state, weights = self.network.ask(hidden, told)
            attended = resident.read(weights, activity, coordinates, sets, activities)
            return torch.cat(self.network.answer(state, attended, told), 1)

        activity, points = np.array(briefing.codes)[briefing.shelf_of], briefing.points
        inputs: list[Input] = [hidden, activity, points.coordinates, points.sets, *briefing.arrays]
        result = self.cache.graphs.run(("answer", resident.shape), on_device, inputs, len(hidden))
        return np.split(result.cpu().numpy(), [activities], 1)  # the batch's one wait for the GPU
