"""The demo's loop: each tick's events go through the engine and the monitor, and on to the screen."""

import signal
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import msgspec

from streamer import metrics
from streamer.engine.core import EngineCore
from streamer.engine.encode import encode_forecasts
from streamer.errors import StreamerError
from streamer.events.batch import Events
from streamer.independence.jobs import Result
from streamer.independence.monitor import Monitor
from streamer.independence.options import MonitorOptions
from streamer.web.health import Health
from streamer.web.server import serving
from streamer.web.status import Record, StatusPage
from streamer.workflows.demo.screen import Screen, open_screen
from streamer.workflows.demo.story import CHANGE, TICK, Story
from streamer.workflows.engines import load_models, run_through
from streamer.workflows.measure import record_step
from streamer.workflows.settings.demo import DemoSettings

_PLANTED = (
    f"The process changes now: {CHANGE.chance:.0%} of '{CHANGE.source}' events lead to an extra "
    f"'{CHANGE.target}'. The monitor has not been told."
)
_CASES_ON_PAGE = 6


def demo(settings: DemoSettings) -> None:
    story = Story(settings.seconds, settings.seed)
    core = EngineCore(load_models(settings.model), settings.engine_options(durable=False))
    health, page = Health(), StatusPage("Simulated orders")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        screen = stack.enter_context(open_screen(_listen(stack, settings, health, page), core.outlook.id))
        watch = None if settings.no_alerts else stack.enter_context(closing(_Watch(page, screen)))
        with suppress(KeyboardInterrupt):
            due = None
            for batch in story.batches():
                forecasts = _forecast(core, batch)
                health.ready("demo")
                page.show_cases(
                    [record for record in forecasts if record["next"]][: -_CASES_ON_PAGE - 1 : -1]
                )
                screen.show_forecasts(forecasts)
                if batch.time[-1] >= story.changes_at:
                    screen.announce(_PLANTED)
                if watch:
                    watch.observe(batch)
                due = (due or time.monotonic()) + TICK
                time.sleep(max(0, due - time.monotonic()))
            if watch:
                watch.collect(wait=True)


def _listen(stack: ExitStack, settings: DemoSettings, health: Health, page: StatusPage) -> str:
    """The demo gives way to whatever holds the default port."""
    try:
        return stack.enter_context(serving(settings.host, settings.port, health, page))
    except StreamerError:
        if "port" in settings.model_fields_set:
            raise
        return stack.enter_context(serving(settings.host, 0, health, page))


def _forecast(core: EngineCore, events: Events) -> list[Record]:
    """The newest records, read back from the JSON that a subscriber would get."""
    arrived = time.perf_counter()
    lines: list[bytes] = []
    for turn in run_through(core, events):
        lines += encode_forecasts(turn.step.forecasts).splitlines()
        record_step(core, turn.step)
        metrics.BATCH_SIZE.observe(len(turn.events))
        metrics.END_TO_END_SECONDS.observe_many([time.perf_counter() - arrived] * len(turn.events))
    return [msgspec.json.decode(line) for line in lines[-20:]]


class _Watch:
    """The monitor, with its fits on another thread so that forecasts keep coming."""

    def __init__(self, page: StatusPage, screen: Screen) -> None:
        self._page, self._screen = page, screen
        self._monitor = Monitor(MonitorOptions(graph=True))
        self._worker = ThreadPoolExecutor(1, "monitor")
        self._running: deque[Future[Result]] = deque()

    def observe(self, events: Events) -> None:
        self._running.extend(self._worker.submit(job.run) for job in self._monitor.observe(events))
        self.collect(wait=False)

    def collect(self, wait: bool) -> None:
        while self._running and (wait or self._running[0].done()):
            for alert in self._monitor.apply(self._running.popleft().result()):
                metrics.ALERTS.labels(alert["kind"]).inc()
                self._screen.show_alert(alert)
        self._page.show_monitor(self._monitor.status())

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)
