"""Forecast every event of a Kafka topic, exactly once, and watch the process for changes.

Start more replicas with the same --group to share the partitions. SIGTERM finishes the batch and exits.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import NonNegativeInt, model_validator

from streamer.settings.api import ApiSettings
from streamer.settings.base import Flag
from streamer.settings.engine import EngineSettings
from streamer.settings.input import InputSettings
from streamer.settings.kafka import GroupName, KafkaSettings, TopicName, default_group
from streamer.settings.monitor import MonitorSettings

if TYPE_CHECKING:
    from streamer.kafka.committed import CommittedState
    from streamer.kafka.forecast_role import ForecastOptions
    from streamer.kafka.monitoring.role import MonitorRoleOptions

log = logging.getLogger(__name__)


class ServeSettings(KafkaSettings, ApiSettings, EngineSettings, MonitorSettings, InputSettings):
    """Serve"""

    # The client's threads need cores too, and torch's threads stall one another when one is kept waiting.
    share_of_cores: ClassVar[float] = 0.5

    input_topic: TopicName
    """The topic of events."""
    output_topic: TopicName
    """The topic for forecasts and alerts; it is created if need be."""
    alert_topic: Annotated[TopicName | None, Flag("TOPIC")] = None
    """A topic of their own for alerts."""
    group: GroupName = None
    """The consumer group, which also names the internal topics. By default, streamer.OUTPUT_TOPIC."""
    role: Literal["all", "forecast", "monitor"] = "all"
    """Whether this process forecasts, monitors the process as a whole, or does both."""
    start: Literal["earliest", "latest"] = "earliest"
    """Where a new group begins."""
    rekey: bool = False
    """Has no effect: events are always brought to their case, whatever their keys."""
    history: Annotated[Path | None, Flag("LOG")] = None
    """A log of the cases already in flight, loaded once when the group first starts."""
    settings_revision: Annotated[NonNegativeInt, Flag("N")] = 0
    """Raise it to change the group's fields, filters or endings on purpose. The state is kept."""
    guarantee: Literal["exactly-once", "at-least-once"] = "exactly-once"
    """at-least-once is for brokers without transactions."""

    @model_validator(mode="after")
    def _check_topics(self) -> Self:
        if self.input_topic in (self.output_topic, self.alert_topic, f"{self.output_topic}.dead-letter"):
            raise ValueError("--input-topic must differ from the topics that are written to")
        if self.role == "monitor" and self.no_alerts:
            raise ValueError("--role monitor has nothing to do with --no-alerts")
        return self

    @property
    def group_name(self) -> str:
        return self.group or default_group(self.output_topic)

    def forecast_options(self) -> "ForecastOptions":
        from streamer.engine.running import load_models
        from streamer.kafka.forecast_role import ForecastOptions

        return ForecastOptions(
            self.group_name,
            self.input_topic,
            self.output_topic,
            self.alert_topic or self.output_topic,
            self.input_options(),
            self.engine_options(),
            load_models(self.model),
            self.history,
            from_latest=self.start == "latest",
            transactional=self.guarantee == "exactly-once",
            revision=self.settings_revision,
        )

    def monitor_role_options(self) -> "MonitorRoleOptions":
        from streamer.kafka.monitoring.feed import MonitorInput
        from streamer.kafka.monitoring.role import MonitorRoleOptions
        from streamer.kafka.topics import GroupNames

        source = MonitorInput(
            GroupNames(self.group_name),
            self.input_topic,
            self.input_options(),
            from_latest=self.start == "latest",
            may_run_alone=self.role == "monitor" and not self.history,
        )
        return MonitorRoleOptions(
            source,
            self.alert_topic or self.output_topic,
            self.monitor_options(graph=True),
            transactional=self.guarantee == "exactly-once",
            beside_forecasts=self.role == "all",
        )


def run(settings: ServeSettings) -> None:
    from streamer.engine.heap import share_one_heap
    from streamer.kafka.clients import Stopped, open_client, patiently
    from streamer.kafka.committed import CommittedState
    from streamer.kafka.monitoring.role import monitor_role
    from streamer.kafka.roles import await_input, run_together, stop_on_signals
    from streamer.web.health import Health
    from streamer.web.server import serving
    from streamer.web.status import StatusPage

    share_one_heap()
    stop, health, queries = Event(), Health(), CommittedState()
    page = StatusPage(f"{settings.input_topic} → {settings.output_topic}")
    stop_on_signals(stop)
    connection = settings.connection(settings.group_name)
    client = open_client(connection)

    def waiting() -> None:
        health.not_ready("monitor" if settings.role == "monitor" else "forecast", "waiting for Kafka")

    with (
        serving(settings.host, settings.port, health, page),
        _serving_api(settings, queries),
        suppress(Stopped),
        closing(patiently(client.admin, stop, waiting)) as admin,
    ):
        topic = patiently(lambda: await_input(admin, settings.input_topic, stop), stop, waiting)
        roles: list[Callable[[], None]] = []
        if settings.role != "monitor":
            from streamer.kafka.forecast_role import forecast_role  # the monitor needs no model

            busy = open_client(connection, writer_process=True)
            roles.append(
                forecast_role(settings.forecast_options(), busy, admin, topic, health, queries, stop)
            )
        if settings.role != "forecast" and not settings.no_alerts:
            options = settings.monitor_role_options()
            roles.append(monitor_role(options, client, admin, topic, health, page.show_monitor, stop))
        run_together(roles, stop)
    log.info("Stopped")


@contextmanager
def _serving_api(settings: ServeSettings, queries: "CommittedState") -> Iterator[None]:
    if settings.api_port is None or settings.role == "monitor":
        yield
        return
    from streamer.web.cases.server import serving_cases

    has_deadlines = settings.engine_options().has_deadlines
    with serving_cases(settings, queries, settings.group_name, has_deadlines) as queries.address:
        yield
