"""A trained DTPP, and the forecaster that runs it over the cache."""

from __future__ import annotations

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer import metrics
from streamer.attention.pool import CacheShape
from streamer.attention.protocol import Attention
from streamer.forecast import waits
from streamer.forecast.cached import CachedForecaster
from streamer.forecast.dtpp.attributes import AttributeTokens
from streamer.forecast.dtpp.mixtures import Mixtures
from streamer.forecast.dtpp.network import DtppShape, Network
from streamer.forecast.dtpp.scales import Scales, recent_activities
from streamer.forecast.folder import Folder
from streamer.forecast.protocol import LEVELS, Prediction, Runtime
from streamer.forecast.sequences import Sequences

KIND = "dtpp"
WEIGHTS = "weights.safetensors"


class DtppModel:
    kind = KIND

    def __init__(self, folder: Folder) -> None:
        self.folder, self.id = folder, folder.id
        self.activities: list[str] = folder.config["activities"]
        self.time_model: str = folder.config["time_model"]
        self.shape = DtppShape(**folder.config["shape"])
        self.attributes = AttributeTokens(
            *(dict(folder.config.get(kind, ())) for kind in ("labels", "numbers"))
        )
        self._arrays = safetensors.numpy.load(folder.files[WEIGHTS])
        self.scales = Scales(*(self._arrays[f"scales.{field.name}"] for field in fields(Scales)))
        self.mixtures = Mixtures(*(self._arrays[f"mixtures.{field.name}"] for field in fields(Mixtures)))

    @classmethod
    def of(
        cls, network: Network, scales: Scales, mixtures: Mixtures, attributes: AttributeTokens, **config: Any
    ) -> DtppModel:
        weights = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
        parts = {"network": weights, "scales": asdict(scales), "mixtures": asdict(mixtures)}
        arrays = {
            f"{part}.{name}": np.ascontiguousarray(a) for part in parts for name, a in parts[part].items()
        }
        config["shape"] = asdict(network.shape)
        # As pairs, since a JSON object need not keep its order.
        config |= {kind: list(by_field.items()) for kind, by_field in asdict(attributes).items()}
        return cls(Folder(KIND, config, {WEIGHTS: safetensors.numpy.save(arrays)}))

    def network(self, device: torch.device | str) -> Network:
        with torch.random.fork_rng(devices=[]):
            network = Network(self.shape)
        network.load_state_dict({n: torch.tensor(self._arrays[f"network.{n}"]) for n in network.state_dict()})
        return network.to(device).eval().requires_grad_(False)

    def start(self, runtime: Runtime) -> DtppForecaster:
        return DtppForecaster(self, runtime)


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
        attributes = self._model.attributes
        read = attributes.read(sequences, events, self._fields) if attributes.fields else []
        return [recent, self._model.scales.clocks(sequences, events), *read]

    def encode(self, attention: Attention, asked: Tensor, *inputs: Tensor) -> Tensor:
        state = self._network.encode(attention, *inputs, asked=asked)
        return torch.cat(self._network.live(state, inputs[0][:, 0].index_select(0, asked), attention), 1)

    def predict(self, sequences: Sequences, encoded: Tensor) -> Prediction:
        marks, histogram = np.split(encoded.cpu().numpy(), [len(self._codes)], 1)
        chances = np.zeros((len(marks), len(self._vocabulary)), np.float32)
        chances[:, self._codes] = marks
        if self._tables:
            token = self._tokens[sequences.activity[sequences.rows]]
            wait, mean = self._tables[0][token], self._tables[1][token]
        else:
            wait, mean = waits.summarise(
                histogram, self._model.scales.shape[None], np.zeros(len(marks), np.int32), LEVELS
            )
        return Prediction(chances, wait, mean, self._model.folder.config["transitions"])

    def learn(self, prediction: Prediction) -> None:
        pass

    def snapshot(self) -> bytes:
        return b""

    def restore(self, snapshot: bytes) -> None:
        pass
