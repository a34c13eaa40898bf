"""Read a Kafka topic's committed forecasts, alerts or dead letters, one line each, until Ctrl-C."""

from streamer.workflows.settings.kafka import TailSettings


def run(settings: TailSettings) -> None:
    from streamer.workflows.tail import tail

    for lines in filter(None, tail(settings)):
        print("\n".join(lines), flush=True)
