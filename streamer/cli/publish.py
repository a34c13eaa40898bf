"""Send a log file to a Kafka topic as JSON events, in time order and keyed by case."""

from streamer.workflows.settings.serve import PublishSettings


def run(settings: PublishSettings) -> None:
    from streamer.workflows.publish import publish

    print(f"Sent {publish(settings):,} events to {settings.topic}.")
