"""Test whether the past of the source activities says anything more about when the target happens.

The target's own past, the case's age and the past of the --given activities are allowed for."""

from streamer.workflows.settings.dependence import IndependenceSettings


def run(settings: IndependenceSettings) -> None:
    from streamer.workflows.dependence import independence_command

    independence_command(settings)
