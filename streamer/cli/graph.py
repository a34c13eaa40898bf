"""Learn which activities are followed by more, or fewer, of which others.

An arrow stays only if no small set of other activities accounts for it."""

from streamer.workflows.settings.dependence import GraphSettings


def run(settings: GraphSettings) -> None:
    from streamer.workflows.dependence import graph_command

    graph_command(settings)
