"""FEP at work on a stream: describe the events, encode them, query the context, and learn."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.attention.match import Points
from streamer.attention.pages import Placement
from streamer.compiled import compiled
from streamer.errors import StreamerError
from streamer.forecast import waits
from streamer.forecast.fep import snapshot
from streamer.forecast.fep.codes import ActivityCodes
from streamer.forecast.fep.config import FepConfig
from streamer.forecast.fep.context import Context
from streamer.forecast.fep.features import Features, describe
from streamer.forecast.fep.queries import Queries, queries_of
from streamer.forecast.paged import PagedForecaster
from streamer.forecast.protocol import LEVELS, Prediction, Runtime
from streamer.forecast.sequences import Sequences

_HALF_TRUSTED_AFTER = 300  # transitions after which the linear model has half of its `linear_share`


class _Described(NamedTuple):
    given: Sequences
    runs: Sequences  # in FEP's own codes
    features: Features
    events: NDArray[np.int64]  # the asked ones
    rows: NDArray[np.int64]  # of their features


class FepForecaster(PagedForecaster):
    """A subclass runs the network: `CompiledFep` on a CPU, and `TorchFep` on a GPU."""

    learns = True
    cells_at_once: int  # queries times activities that are answered at a time, which bounds memory
    activity_step: int  # the context has room for a multiple of so many activities

    def __init__(self, config: FepConfig, runtime: Runtime, limits: dict[str, int]) -> None:
        self._config, self._runtime, self._limits = config, runtime, limits
        self._codes = ActivityCodes(runtime.vocabulary, runtime.frozen, config.identity_width)
        self._described: _Described | None = None
        self.context = self._empty_context()

    @abstractmethod
    def _encode(self, runs: Sequences, values: NDArray[np.float32], placement: Placement) -> Any:
        """Each asked event's state, then the key of the event before it."""

    @abstractmethod
    def _decode(self, encoded: Any, queries: Queries[Any], points: Points) -> Any:
        """Probabilities of the next activity and of the wait's bin."""

    @abstractmethod
    def _keys_before(self, encoded: Any) -> NDArray[np.float32]: ...

    @abstractmethod
    def _keys_of(self, runs: Sequences) -> NDArray[np.float32]:
        """The key of each event of runs in FEP's own codes, without the cache."""

    def encode_placed(self, sequences: Sequences, placement: Placement) -> Any:
        runs = self._own(sequences)
        features = describe(runs, placement.new)
        self._described = _Described(
            sequences, runs, features, placement.new[placement.asked], placement.asked
        )
        return self._encode(runs, features.values, placement)

    def predict(self, sequences: Sequences, encoded: Any) -> Prediction:
        described, self._described = self._described, None
        if described is None or described.given is not sequences:  # it was encoded in parts, or uncached
            runs = self._own(sequences)
            described = _Described(
                sequences, runs, describe(runs, runs.rows), runs.rows, np.arange(len(encoded))
            )
        context, count = self.context, len(encoded)
        context.widen(len(self._codes.names), self.activity_step)
        if not (context.support and count):
            chances, wait = np.zeros((count, context.activities), np.float32), np.zeros((count, len(LEVELS)))
            mean_wait = np.zeros(count)
        elif count <= (most := self.cells_at_once // context.activities):
            chances, wait, mean_wait = self._answer(described, encoded, slice(None))
        else:
            order = described.runs.activity[described.events].astype(np.uint16).argsort(kind="stable")
            parts = [self._answer(described, encoded, order[at : at + most]) for at in range(0, count, most)]
            back = np.empty_like(order)
            back[order] = np.arange(count)
            chances, wait, mean_wait = (np.concatenate(column)[back] for column in zip(*parts, strict=True))
        lesson = described.runs, described.events, encoded
        return Prediction(self._codes.to_shared(chances), wait, mean_wait, context.support, lesson)

    def learn(self, prediction: Prediction) -> None:
        runs, events, encoded = prediction.lesson
        while self._codes.reused:
            self.context.forget(self._codes.reused.pop())
        keys = self._keys_before(encoded)
        if np.count_nonzero(runs.fresh) < len(runs):
            fresh = np.repeat(runs.fresh, runs.asked)
            events, keys = events[fresh], keys[fresh]
        if np.count_nonzero(np.isnan(keys)):  # a late event followed one that was encoded only in passing
            keys = self._keys_of(replace(runs, asked=runs.lengths))[events - (runs.position[events] > 0)]
        self.context.learn(runs, events, keys)
        self.context.survey()

    def snapshot(self) -> bytes:
        if not self.context.support:
            return b""
        return snapshot.pack(self.context, list(self._codes.names), self._runtime.fields)

    def restore(self, stored: bytes) -> None:
        context, names = self._empty_context(), self._codes.names
        try:
            if stored:
                snapshot.unpack(stored, context, self._runtime.fields, self._codes.adopt, self._keys_of)
        except StreamerError:
            self._codes.adopt(names)
            raise
        self.context = context
        self.cache.clear()  # its keys were encoded under the old numbering

    def _answer(self, described: _Described, encoded: Any, chosen: Any) -> tuple[Any, Any, Any]:
        """The chosen queries' chances by FEP's own codes, their waits' quantiles and their means."""
        context, runs = self.context, described.runs
        banks, events = context.banks, described.events[chosen]
        queries, points = queries_of(
            banks,
            context.linear,
            context.fields,
            *context.totals[:2],
            runs.offsets,
            runs.activity,
            events,
            described.features,
            described.rows[chosen],
            self._runtime.frozen,
        )
        chances, histogram = self._decode(encoded[chosen], queries, points)
        activity = runs.activity.take(events)
        share = self._config.linear_share
        _lean_towards(chances, queries.linear_next, share, banks.table, activity)
        _lean_towards(histogram, queries.linear_waits, share, banks.table, activity)
        return chances, *waits.summarise(histogram, banks.wait_shapes, activity, LEVELS)

    def _own(self, sequences: Sequences) -> Sequences:
        """In FEP's own codes, and with exactly the attributes that the context was made for."""
        fields = self._runtime.fields
        labels, numbers = len(fields.labels), len(fields.numbers)
        if (sequences.labels.shape[1], sequences.numbers.shape[1]) != (labels, numbers):
            events = len(sequences.time)
            missing = np.zeros((events, labels), np.uint32), np.full((events, numbers), np.nan, np.float32)
            sequences = replace(sequences, labels=missing[0], numbers=missing[1])
        return self._codes.to_own(sequences)

    def _empty_context(self) -> Context:
        fields = self._runtime.fields
        return Context(labels=len(fields.labels), numbers=len(fields.numbers), **self._limits)


@compiled
def _lean_towards(answers: Any, linear: Any, share: float, table: Any, activity: Any) -> None:
    """Give the linear model its share of each answer, as far as its bank has matured."""
    for row in range(len(answers)):
        offered = table[activity[row]].offered
        trust = np.float32(share * offered / (offered + _HALF_TRUSTED_AFTER))
        for i in range(answers.shape[1]):
            answers[row, i] += trust * (linear[row, i] - answers[row, i])
