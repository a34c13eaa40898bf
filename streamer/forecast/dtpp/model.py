"""A trained DTPP, and the forecaster that runs it over the cache."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer import metrics
from streamer.attention.cache import CacheShape
from streamer.attention.protocol import Attention
from streamer.events.batch import Events
from streamer.forecast import waits
from streamer.forecast.cached import CachedForecaster
from streamer.forecast.dtpp.examples import Examples
from streamer.forecast.dtpp.mixtures import Floats, Mixtures
from streamer.forecast.dtpp.network import Network, Shape
from streamer.forecast.dtpp.scales import Scales, recent_activities
from streamer.forecast.folder import Folder
from streamer.forecast.protocol import LEVELS, Prediction, Runtime
from streamer.forecast.sequences import Sequences
from streamer.forecast.vocabulary import Vocabulary

KIND = "dtpp"
WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class GivenTime:
    """Per transition, the paper's scores. They use the true wait, which no live forecast has."""

    correct: NDArray[np.bool_]
    log_likelihood: Floats  # of the wait in seconds and the activity; NaN if training never saw the activity


class DtppModel:
    kind = KIND

    def __init__(self, folder: Folder) -> None:
        self.folder, self.id = folder, folder.id
        self.activities: list[str] = folder.config["activities"]
        self.time_model: str = folder.config["time_model"]
        self.shape = Shape(**folder.config["shape"])
        self._arrays = safetensors.numpy.load(folder.files[WEIGHTS])
        self.scales = Scales(*(self._arrays[f"scales.{field.name}"] for field in fields(Scales)))
        self.mixtures = Mixtures(*(self._arrays[f"mixtures.{field.name}"] for field in fields(Mixtures)))

    @classmethod
    def of(cls, network: Network, scales: Scales, mixtures: Mixtures, **config: Any) -> DtppModel:
        weights = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
        parts = {"network": weights, "scales": asdict(scales), "mixtures": asdict(mixtures)}
        arrays = {
            f"{part}.{name}": np.ascontiguousarray(a) for part in parts for name, a in parts[part].items()
        }
        config["shape"] = asdict(network.shape)
        return cls(Folder(KIND, config, {WEIGHTS: safetensors.numpy.save(arrays)}))

    def network(self, device: torch.device | str) -> Network:
        with torch.random.fork_rng(devices=[]):
            network = Network(self.shape)
        network.load_state_dict({n: torch.tensor(self._arrays[f"network.{n}"]) for n in network.state_dict()})
        return network.to(device).eval().requires_grad_(False)

    def start(self, runtime: Runtime) -> DtppForecaster:
        return DtppForecaster(self, runtime)

    @torch.inference_mode()
    def given_time(self, events: Events) -> GivenTime:
        """Score every transition of a log that is in time order, case by case, oldest case first."""
        cases = Sequences.of_log(events, Vocabulary(self.activities))
        examples, network = Examples(cases, self.scales, self.shape, "cpu"), self.network("cpu")
        correct, scores = [], []
        for batch in examples.batches(4096):
            state = network.encode(batch.recent, batch.clocks, batch.attention)[batch.rows]
            marks = network.mark(state, batch.rank[:, None], batch.attention)[:, 0].log_softmax(1)
            correct.append((marks.argmax(1) == batch.mark).numpy())
            marks = torch.nn.functional.pad(marks, (0, 1), value=np.nan)
            reweighting = network.wait(state, batch.token).log_softmax(1) - network.wait.markov[batch.token]
            scores.append(marks.gather(1, batch.mark[:, None]) + reweighting.gather(1, batch.bin[:, None]))
        markov = self.mixtures.log_density(examples.token, examples.gap)
        return GivenTime(np.concatenate(correct), markov + torch.cat(scores)[:, 0].numpy())


def load(folder: Folder) -> DtppModel:
    return DtppModel(folder)


class DtppForecaster(CachedForecaster):
    """Its weights never change, so it has nothing to learn or to snapshot."""

    learns = False

    def __init__(self, model: DtppModel, runtime: Runtime) -> None:
        shape = model.shape
        super().__init__(CacheShape(shape.layers, shape.heads, shape.head_width, sink=True), runtime)
        self._model, self._vocabulary = model, runtime.vocabulary
        self._network = model.network(self.device)
        self._codes = runtime.vocabulary.encode(model.activities)
        self._known_tokens = np.zeros(0, np.int64)
        markov = model.time_model == "markov"
        self._tables = (model.mixtures.quantiles(LEVELS), model.mixtures.means()) if markov else None

    @property
    def _tokens(self) -> NDArray[np.int64]:
        """The token of each code in the engine's vocabulary."""
        if len(self._known_tokens) < len(self._vocabulary):
            self._known_tokens = np.full(len(self._vocabulary), self._model.shape.unknown)
            self._known_tokens[self._codes] = np.arange(len(self._codes))
        return self._known_tokens

    def forecast(self, sequences: Sequences) -> Prediction:
        if len(self._vocabulary) > len(self._codes):
            unknown = self._tokens[sequences.activity[sequences.rows]] == self._model.shape.unknown
            metrics.UNKNOWN_ACTIVITIES.inc(int(unknown.sum()))
        return super().forecast(sequences)

    def prepare(self, sequences: Sequences, events: NDArray[np.int64]) -> list[NDArray[Any]]:
        recent = recent_activities(sequences, events, self._tokens, self._model.shape.padding)
        return [recent, self._model.scales.clocks(sequences, events)]

    def encode(self, attention: Attention, asked: Tensor, *inputs: Tensor) -> Tensor:
        recent, clocks = inputs
        state = self._network.encode(recent, clocks, attention).index_select(0, asked)
        return torch.cat(self._network.live(state, recent[:, 0].index_select(0, asked), attention), 1)

    def predict(self, sequences: Sequences, encoded: Tensor) -> Prediction:
        marks, histogram = np.split(encoded.cpu().numpy(), [len(self._codes)], 1)
        chances = np.zeros((len(marks), len(self._vocabulary)), np.float32)
        chances[:, self._codes] = marks
        if self._tables:
            token = self._tokens[sequences.activity[sequences.rows]]
            wait, mean = self._tables[0][token], self._tables[1][token]
        else:
            wait, mean = waits.summarise(histogram, self._model.scales.shape[None], np.zeros(len(marks)))
        return Prediction(chances, wait, mean, self._model.folder.config["transitions"])

    def learn(self, prediction: Prediction) -> None:
        pass

    def snapshot(self) -> bytes:
        return b""

    def restore(self, snapshot: bytes) -> None:
        pass
