"""The paper's design at work on a stream: exact attention over the whole context."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention.protocol import Attention
from streamer.forecast.fep import snapshot
from streamer.forecast.fep.context import COUNT, Context
from streamer.forecast.fep.learner import Answer, ContextLearner
from streamer.forecast.fep.paper.network import PaperNetwork
from streamer.forecast.protocol import LEVELS, Prediction, Runtime
from streamer.forecast.sequences import Sequences

_LONGEST_BETWEEN_REFRESHES = 20_000


class PaperForecaster(ContextLearner):
    """Keys depend on the normaliser, so both are renewed together, at set counts of transitions."""

    def __init__(self, network: PaperNetwork, runtime: Runtime, context: Context) -> None:
        super().__init__(network.config.cache_shape, network.config.identity_width, runtime, context)
        self.network = network
        self._normaliser = network.config.normaliser(np.zeros(1))
        self._keys = self._values = torch.empty(0)
        self._next_refresh = 1

    def encode(self, sequences: Sequences, events: NDArray[np.int64], attention: Attention) -> Tensor:
        return self._encode(self.renamed(sequences), events, attention)[
            np.searchsorted(events, sequences.rows)
        ]

    def answer(self, sequences: Sequences, encoded: Tensor) -> Answer:
        logits, normalised = self.network.answer(encoded, self._keys, self._values)
        seen = torch.from_numpy(self.context.tallies[COUNT, : logits.shape[1]] > 0).to(self.device)
        chances = (logits[:, : len(seen)].clamp(min=-50) - 1e4 * ~seen).softmax(1)
        wait = self._normaliser.inverse(normalised.double().cpu().numpy())
        return Answer(chances.cpu().numpy(), np.repeat(wait[:, None], len(LEVELS), 1), wait)

    def learn(self, prediction: Prediction) -> None:
        super().learn(prediction)
        if self.context.support >= self._next_refresh:
            self._refresh()

    def restore(self, stored: bytes) -> None:
        super().restore(stored)
        self._next_refresh = 1
        if self.context.support:
            self._refresh()

    @torch.inference_mode()
    def _refresh(self) -> None:
        runs, events, facts = snapshot.contents(self.context)
        self._normaliser = self.network.config.normaliser(facts["wait"])
        self.clear_cache()
        hidden = torch.cat(
            [self._encode(part, part.rows, attention) for part, attention in self.uncached(runs)]
        )
        self._keys, self._values = self.network.remember(
            hidden[events], facts["next"], self._normaliser.forward(facts["wait"])
        )
        support = self.context.support
        self._next_refresh = support + min(support // 4 + 1, _LONGEST_BETWEEN_REFRESHES)

    def _encode(self, sequences: Sequences, events: NDArray[np.int64], attention: Attention) -> Tensor:
        return self.network.encode(sequences, events, attention, self._normaliser, self.identities())
