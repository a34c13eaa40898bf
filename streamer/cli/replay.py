"""Forecast every event of a log file, in time order, and write the records as JSON Lines.

The engine is the one that `serve` runs. The same file and settings always give the same output."""

from streamer.workflows.settings.replay import ReplaySettings


def run(settings: ReplaySettings) -> None:
    from streamer.workflows.replay import replay

    replay(settings)
