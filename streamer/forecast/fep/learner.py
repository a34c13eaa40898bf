"""What every FEP design does with its context: fill it from the stream, store it and load it."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention.cache import CacheShape
from streamer.forecast.cached import CachedForecaster
from streamer.forecast.fep import snapshot
from streamer.forecast.fep.context import Context, Lesson
from streamer.forecast.fep.naming import Naming
from streamer.forecast.fep.transitions import no_keys
from streamer.forecast.protocol import LEVELS, Prediction, Runtime
from streamer.forecast.sequences import Sequences


class Answer(NamedTuple):
    chances: NDArray[np.float32]  # by FEP's own activity codes
    wait: NDArray[np.float64]
    mean_wait: NDArray[np.float64]


class ContextLearner(CachedForecaster):
    learns = True

    def __init__(self, shape: CacheShape, identity_width: int, runtime: Runtime, context: Context) -> None:
        super().__init__(shape, runtime)
        self.context = context
        self._naming = Naming(runtime.vocabulary, runtime.frozen)
        self._identities = np.empty((0, identity_width), np.float32)

    @abstractmethod
    def inputs(self, sequences: Sequences, events: NDArray[np.int64]) -> list[NDArray[Any]]:
        """As `prepare`, for runs in FEP's own codes."""

    @abstractmethod
    def answer(self, sequences: Sequences, encoded: Tensor) -> Answer:
        """Forecast from a context that is not empty. The runs are in FEP's own codes."""

    def completed_keys(self, encoded: Tensor) -> NDArray[np.float32]:
        """For each asked event, the shelf key of the transition that it completes."""
        return no_keys(len(encoded))

    def keys_of(self, runs: Sequences) -> NDArray[np.float32]:
        """The shelf key of each event."""
        return no_keys(len(runs.time))

    def prepare(self, sequences: Sequences, events: NDArray[np.int64]) -> list[NDArray[Any]]:
        return self.inputs(self._renamed(sequences), events)

    def predict(self, sequences: Sequences, encoded: Tensor) -> Prediction:
        sequences, rows, support = self._renamed(sequences), len(encoded), self.context.support
        if support:
            chances, wait, mean_wait = self.answer(sequences, encoded)
        else:
            chances, wait, mean_wait = (
                np.zeros((rows, 1), np.float32),
                np.zeros((rows, len(LEVELS))),
                np.zeros(rows),
            )
        return Prediction(self._naming.to_shared(chances), wait, mean_wait, support, (sequences, encoded))

    def learn(self, prediction: Prediction) -> None:
        sequences, encoded = prediction.lesson
        rows, observed = sequences.rows, sequences.observed
        keys = self.completed_keys(encoded)[np.searchsorted(rows, observed)]
        news = rows[sequences.fresh[sequences.run[rows]]]
        self.context.learn(
            Lesson.of(sequences, news, observed, keys, snapshot.histories_of(sequences, observed - 1))
        )

    def snapshot(self) -> bytes:
        self.context.settle()
        return snapshot.pack(self.context, self._naming.own.names) if self.context.support else b""

    def restore(self, stored: bytes) -> None:
        self.cache.clear()  # its keys were encoded under the old numbering
        empty = self.context.emptied()
        self.context = snapshot.unpack(stored, empty, self._naming.adopt, self.keys_of) if stored else empty

    def _renamed(self, sequences: Sequences) -> Sequences:
        return sequences.recoded(self._naming.to_own(sequences.activity))

    def identities(self) -> NDArray[np.float32]:
        """A random vector for each of FEP's own codes. A longer table begins with the shorter one."""
        held, width = self._identities.shape
        if held < len(self._naming.own):
            table = np.random.RandomState(0).standard_normal((2 * len(self._naming.own), width))
            self._identities = table.astype(np.float32)
        return self._identities
