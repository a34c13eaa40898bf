"""Forecast every event of a Kafka topic, exactly once, and watch the process for changes.

Start more replicas with the same --group to share the partitions. SIGTERM finishes the batch and exits.
"""

from streamer.workflows.settings.serve import ServeSettings


def run(settings: ServeSettings) -> None:
    from streamer.workflows.serve import serve

    serve(settings)
