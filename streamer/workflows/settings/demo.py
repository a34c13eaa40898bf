"""The settings of `streamer demo`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from streamer.workflows.settings.base import Flag, WebSettings
from streamer.workflows.settings.engine import EngineSettings


class DemoSettings(WebSettings, EngineSettings):
    """Demo"""

    seconds: Annotated[float, Flag("N")] = Field(45, gt=0, le=3600)
    """How long to run. A short run plays the same story faster, as far as the machine can."""
    seed: int = Field(0, ge=0)
    """Another seed gives other orders."""
    write_log: Annotated[Path | None, Flag("FILE.csv")] = None
    """Only write the simulated events to a file, for trying the other commands."""
