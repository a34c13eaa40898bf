"""The settings of `streamer replay`."""

from pathlib import Path
from typing import Annotated, ClassVar

from streamer.workflows.settings.base import Flag
from streamer.workflows.settings.engine import EngineSettings
from streamer.workflows.settings.input import InputSettings
from streamer.workflows.settings.monitor import MonitorSettings


class PipelineSettings(EngineSettings, MonitorSettings, InputSettings):
    """From events to records"""


class ReplaySettings(PipelineSettings):
    """Replay"""

    share_of_cores: ClassVar[float] = 0.5  # the monitor and the writer need the rest

    log: Annotated[Path, Flag("LOG", positional=True)]
    """The event log: CSV, TSV, JSON Lines, Parquet, xlsx or XES, gzipped or not."""
    out: Annotated[Path, Flag("FILE.jsonl")]
    """Where the records go; `-` is standard output."""
