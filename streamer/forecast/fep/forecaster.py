"""The shipped FEP design at work on a stream."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention.protocol import Attention
from streamer.forecast import waits
from streamer.forecast.fep.briefing import Briefing
from streamer.forecast.fep.context import Context
from streamer.forecast.fep.learner import Answer, ContextLearner
from streamer.forecast.fep.network import FepNetwork
from streamer.forecast.fep.reading import read_on_cpu
from streamer.forecast.fep.shelf import KEY_WIDTH
from streamer.forecast.fep.traits import describe
from streamer.forecast.protocol import Runtime
from streamer.forecast.sequences import Sequences


class FepForecaster(ContextLearner):
    def __init__(self, network: FepNetwork, runtime: Runtime, context: Context) -> None:
        super().__init__(network.config.cache_shape, network.config.identity_width, runtime, context)
        self.network = network
        self._frozen = runtime.frozen

    def encode(self, sequences: Sequences, events: NDArray[np.int64], attention: Attention) -> Tensor:
        """Each asked event's state, then the key of the event before it."""
        hidden, keys = self._encode(self.renamed(sequences), events, attention)
        if len(events) > len(sequences.rows):
            hidden = hidden[np.searchsorted(events, sequences.rows)]
        return torch.cat([hidden, attention.previous(keys)], 1)

    def answer(self, sequences: Sequences, encoded: Tensor) -> Answer:
        briefing = Briefing.of(self.context, sequences, sequences.rows, self._frozen, self.device)
        state, weights = self.network.ask(encoded[:, :-KEY_WIDTH], briefing)
        activity, histogram = self.network.answer(state, read_on_cpu(weights, briefing), briefing)
        shapes = np.stack([shelf.wait_shape for shelf in briefing.shelves])
        return Answer(
            activity.cpu().numpy(), *waits.summarise(histogram.cpu().numpy(), shapes, briefing.shelf_of)
        )

    def completed_keys(self, encoded: Tensor) -> NDArray[np.float32]:
        return encoded[:, -KEY_WIDTH:].cpu().numpy()

    @torch.inference_mode()
    def keys_of(self, runs: Sequences) -> NDArray[np.float32]:
        keys = [self._encode(part, part.rows, attention)[1] for part, attention in self.uncached(runs)]
        return torch.cat(keys).cpu().numpy()

    def _encode(
        self, sequences: Sequences, events: NDArray[np.int64], attention: Attention
    ) -> tuple[Tensor, Tensor]:
        activity = torch.from_numpy(sequences.activity[events]).to(self.device)
        traits = torch.from_numpy(describe(sequences, events).values).to(self.device)
        return self.network.encode(self.identities().index_select(0, activity), traits, attention)
