"""Score forecasts against what a log file shows to have happened.

With no --model, FEP, DTPP, their blend and an n-gram learn from the oldest 85% of the cases and are
scored on the rest."""

from streamer.workflows.settings.fit import EvaluateSettings


def run(settings: EvaluateSettings) -> None:
    from streamer.workflows.evaluation.command import evaluate

    evaluate(settings)
