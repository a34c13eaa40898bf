"""The settings of `fit` and `evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, model_validator

from streamer.engine.options import EngineOptions
from streamer.workflows.settings.base import Duration, Flag, Settings
from streamer.workflows.settings.input import InputSettings


class TrainingSettings(Settings):
    """Training"""

    seed: int = Field(0, ge=0, lt=1 << 32)
    """The same seed and log give the same model."""
    time_model: Literal["auto", "markov", "history"] = "auto"
    """DTPP's model of the wait. `auto` takes whichever does better on validation data."""
    max_steps: PositiveInt = 3000
    """The most batches that DTPP trains on, which bounds the time on a large log."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the models run. `cuda` fails if there is no GPU."""
    changes_only: bool = False
    """Skip an event whose activity equals the case's last."""
    max_activities: int = Field(EngineOptions().max_activities, ge=1, le=100_000)
    """Refuse a log with more distinct activities."""


class FitSettings(TrainingSettings, InputSettings):
    """Fit"""

    log: Annotated[Path, Flag("LOG", positional=True)]
    """The history to learn from."""
    out: Annotated[Path, Flag("DIR")]
    """The model folder to write. An earlier model there is replaced."""
    kind: Literal["blend", "fep", "dtpp", "ngram"] = "blend"
    """`blend` writes a FEP and a DTPP, which `--model DIR` then blends."""
    validation: Annotated[Path | None, Flag("LOG")] = None
    """The log that tells DTPP when to stop training. By default, a random tenth of LOG."""


class EvaluateSettings(TrainingSettings, InputSettings):
    """Evaluate"""

    log: Annotated[Path, Flag("LOG", positional=True)]
    """The log to score on."""
    model: Annotated[list[Path], Flag("DIR")] = Field([])
    """Score these models, frozen, on all of LOG. By default, LOG is split and each kind is fitted."""
    blend: bool = False
    """Score the blend of the `--model`s too."""
    as_json: bool = Field(False, alias="json")
    """Print JSON instead of a table."""
    report: Annotated[Path | None, Flag("FILE.html")] = None
    """Also write a report, as one self-contained page."""
    horizon: int = Field(0, ge=0, le=100)
    """Score the path this many events ahead."""
    remaining: bool = False
    """Score the time until the case ends."""
    deadline: Duration | None = None
    """Score `p_late`, for a deadline this long after a case's first event."""
    max_events: int | None = Field(None, ge=100)
    """Of a longer log, a random sample of cases is used. By default, as many as take a few minutes."""

    @model_validator(mode="after")
    def _one_deadline(self) -> "EvaluateSettings":
        if self.deadline is not None and self.deadline_field:
            raise ValueError("give --deadline or --deadline-field, not both")
        return self
