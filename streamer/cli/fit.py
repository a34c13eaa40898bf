"""Make a model of your process from a log file, for `--model`.

DTPP is trained on the log. FEP's weights stay as they are: the log becomes its starting context."""

from streamer.workflows.settings.fit import FitSettings


def run(settings: FitSettings) -> None:
    from streamer.workflows.fit import fit

    fit(settings)
