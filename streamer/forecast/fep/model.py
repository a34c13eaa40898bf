"""A FEP model: pretrained weights, and perhaps a stored history to start from."""

from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Self

from streamer.attention.simd import LANES
from streamer.errors import StreamerError
from streamer.events.batch import Events
from streamer.events.fields import Fields
from streamer.forecast.fep import snapshot
from streamer.forecast.fep.codes import UNKNOWN
from streamer.forecast.fep.context import Context
from streamer.forecast.fep.cpu_forecaster import CompiledFep
from streamer.forecast.fep.forecaster import FepForecaster
from streamer.forecast.fep.weights import WEIGHTS_FILE, read_weights
from streamer.forecast.folder import ENTRY_POINTS, Folder, read_folder, write_folder
from streamer.forecast.protocol import Forecaster, Runtime
from streamer.forecast.sequences import Sequences
from streamer.forecast.vocabulary import Vocabulary

CONTEXT_FILE = "context.safetensors"
DESIGN = "match"  # the shipped one
_STORED_ROWS = 1 << 16  # a folder is written once, so it can hold more of the linear model than a snapshot


class FepModel:
    kind = "fep"

    def __init__(self, folder: Folder) -> None:
        self.folder, (self.config, self.weights) = folder, read_weights(folder)
        self.bank_limit = self.config.bank_limit

    @property
    def id(self) -> str:
        return self.folder.id

    def start(self, runtime: Runtime) -> Forecaster:
        if runtime.device != "cpu" or self.config.cache_shape.head_width % LANES:
            return self.start_in_torch(runtime)
        return self._with_context(CompiledFep(self.config, self.weights, runtime, self.limits()))

    def start_in_torch(self, runtime: Runtime) -> Forecaster:
        from streamer.forecast.fep.gpu import TorchFep  # torch takes seconds to load

        return self._with_context(TorchFep(self.config, self.weights, runtime, self.limits()))

    def limits(self) -> dict[str, int]:
        """Those of a Context."""
        stored = self.folder.config.get("limits", {})
        renamed = {name.replace("shelf_", "bank_"): stored[name] for name in stored}  # as format 1 named it
        return {"bank_limit": self.bank_limit} | renamed

    def with_history(self, events: Events, fields: Fields | None = None, **limits: int) -> Self:
        """The same weights, with these events as the starting context.

        `fields` names the events' attributes. Without names, they are matched to an engine's by their order.
        """
        labels, numbers = events.labels.shape[1], events.numbers.shape[1]
        vocabulary = Vocabulary([UNKNOWN])
        runs = Sequences.of_log(events, vocabulary).windows()
        if not len(runs.observed):
            raise StreamerError("No case in the log has two events, so there is nothing to learn from.")
        context = Context(labels=labels, numbers=numbers, **self.limits() | limits)
        context.learn_history(runs)
        context.survey()
        fields = fields or Fields(("",) * labels, ("",) * numbers)
        files = {
            WEIGHTS_FILE: self.folder.files[WEIGHTS_FILE],
            CONTEXT_FILE: snapshot.pack(context, vocabulary.names, fields, _STORED_ROWS),
        }
        return type(self)(Folder(self.kind, self.folder.config | {"limits": limits}, files))

    def save(self, path: str | Path) -> None:
        write_folder(path, self.kind, self.folder.config, self.folder.files)

    def _with_context(self, forecaster: FepForecaster) -> Forecaster:
        forecaster.restore(self.folder.files.get(CONTEXT_FILE, b""))
        return forecaster


def load(folder: Folder) -> FepModel:
    """The paper's designs live with the training code, which serving does not import."""
    if folder.config["design"] == DESIGN:
        return FepModel(folder)
    model: FepModel = entry_points(group=ENTRY_POINTS)["fep-paper"].load()(folder)
    return model


@cache
def pretrained() -> FepModel:
    package = Path(__file__).parents[2]
    in_wheel = package / "models" / "fep"
    return FepModel(read_folder(in_wheel if in_wheel.exists() else package.parent / "models" / "fep"))


def fit(events: Events, fields: Fields | None = None) -> FepModel:
    return pretrained().with_history(events, fields)
