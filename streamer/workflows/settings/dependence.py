"""The settings of `independence` and `graph`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from streamer.workflows.settings.base import Duration, Flag, Settings
from streamer.workflows.settings.input import InputSettings


class KernelSettings(Settings):
    """The test"""

    log: Annotated[Path, Flag("LOG", positional=True)]
    """The log to test on: many cases, or one long one."""
    support: Duration | None = None
    """The longest delay at which one event can bear on another. By default it is taken from the data."""
    order: int = Field(2, ge=1, le=2)
    """2 also allows for pairs of given events, which absorb what hidden activities do."""
    as_json: bool = Field(False, alias="json")
    """Print JSON, with the kernels, instead of text."""


class IndependenceSettings(KernelSettings, InputSettings):
    """Independence"""

    source: Annotated[list[str], Flag("ACTIVITY", several=True)]
    """The activities whose past is in question."""
    target: Annotated[str, Flag("ACTIVITY")]
    """The activity that may depend on them."""
    given: Annotated[list[str], Flag("ACTIVITY", several=True)] = Field([])
    """The activities whose past is allowed for, besides the target's own."""
    level: float = Field(0.05, gt=0, lt=1)
    """The p-value below which the verdict is `dependent`."""


class GraphSettings(KernelSettings, InputSettings):
    """Graph"""

    report: Annotated[Path | None, Flag("FILE.html")] = None
    """Also write a report, as one self-contained page."""
    edge_level: float = Field(0.01, gt=0, lt=1)
    """An edge stays if every test of it has a p-value below this."""
    max_given: int = Field(3, ge=0, le=6)
    """The most activities in a conditioning set, besides the target."""
    max_nodes: int = Field(50, ge=2, le=200)
    """Only so many of the commonest activities are in the graph."""
