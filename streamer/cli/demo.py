"""Watch simulated orders go through the whole engine. It needs no broker and downloads nothing.

The model starts out knowing nothing of the process and learns it from the stream. After four simulated
weeks the process changes, and the monitor has to notice."""

import sys

from streamer.workflows.demo.worker import start_worker
from streamer.workflows.settings.demo import DemoSettings


def run(settings: DemoSettings) -> None:
    if settings.write_log:
        from streamer.workflows.demo.story import Story

        Story(settings.seconds, settings.seed).write(settings.write_log)
        return

    print("Loading the model. The first run also compiles, which takes some seconds.", file=sys.stderr)
    with start_worker() as worker:
        from streamer.workflows.demo.play import demo

        demo(settings, worker)
