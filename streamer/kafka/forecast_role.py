"""Sets a forecasting replica up: whatever could refuse it comes before it joins the group."""

from __future__ import annotations

import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from streamer.engine.core import EngineCore
from streamer.engine.metrics import record_engine
from streamer.engine.options import EngineOptions
from streamer.engine.running import capture_graphs, warm_up
from streamer.errors import StreamerError
from streamer.events.decode import Decoder
from streamer.events.log import read_events
from streamer.events.options import InputOptions
from streamer.forecast.protocol import Model
from streamer.kafka.clients import Admin, Client, Stopped, Topic, patiently
from streamer.kafka.committed import CommittedState
from streamer.kafka.dead_letters import DeadLetterTopic
from streamer.kafka.erasing import ForwardedPurger
from streamer.kafka.forecasting import Forecasting, OutputTopics
from streamer.kafka.held import HeldPartitions
from streamer.kafka.history import HistoryFile, digest_of
from streamer.kafka.input import InputReader
from streamer.kafka.joining import Admission
from streamer.kafka.learned import LearnedTopic
from streamer.kafka.loop import run_loop
from streamer.kafka.metadata import GroupRecord
from streamer.kafka.monitoring.sample_topic import SampleWriter
from streamer.kafka.partitioning import Routing
from streamer.kafka.progress import EndOffsetPoller
from streamer.kafka.resuming import StateReader
from streamer.kafka.stage import Subscription
from streamer.kafka.stalls import Cause, Probes
from streamer.kafka.topics import FORWARDED, GroupNames, ensure, ensure_compacted, state_topic

ROLE = "forecast"
# Replicas that differed in any other input option would keep different histories of the same records.
_FILE_OPTIONS = {"lifecycle", "encoding", "sheet", "skip_bad_rows"}
_LIMITS = {"allow_future", *(name for name in InputOptions.model_fields if name.startswith("max_"))}
_FREE_TO_DIFFER = {"schema_registry", *_FILE_OPTIONS, *_LIMITS}


@dataclass(frozen=True)
class ForecastOptions:
    group: str
    input_topic: str
    output_topic: str
    alert_topic: str
    input: InputOptions
    engine: EngineOptions
    models: list[Model]
    history: Path | None = None
    from_latest: bool = False  # where a new group starts
    transactional: bool = True
    revision: int = 0  # of the settings on which the group agrees

    def agreed_settings(self) -> dict[str, Any]:
        settings = self.input.model_dump(mode="json", exclude=_FREE_TO_DIFFER, exclude_defaults=True)
        settings |= {"output_topic": self.output_topic} | (
            {"changes_only": True} if self.engine.changes_only else {}
        )
        return {
            name: sorted(set(value)) if isinstance(value, list) else value for name, value in settings.items()
        }


def forecast_role(
    options: ForecastOptions,
    client: Client,
    admin: Admin,
    topic: Topic,
    probes: Probes,
    queries: CommittedState,
    stop: Event,
) -> Callable[[], None]:
    """Returns the loop to run. `topic` describes the input."""
    names = GroupNames(options.group)
    prepared = partial(patiently, stop=stop, waiting=lambda: probes.not_ready(ROLE, Cause.BROKER.value))
    past = read_events(options.history, options.input) if options.history else None
    digest = "" if past is None else digest_of(past)
    engine = EngineCore(options.models, options.engine)
    wanted = GroupRecord(
        options.input_topic, topic.partitions, options.agreed_settings(), options.revision, digest
    )
    admission = Admission(client, admin, names, wanted, stop, partial(probes.not_ready, ROLE))
    metadata = prepared(lambda: admission.admit(topic))
    warming = ThreadPoolExecutor(1, "warm-up")
    warmed_up = warming.submit(_warm_up, options, engine)
    warming.shutdown(wait=False)
    outputs = prepared(lambda: _create_topics(admin, options, topic, metadata.partitions))
    # Others must not wait for a replica that cannot serve yet. The first may as well join meanwhile, since
    # brokers hold an empty group's first rebalance back for some seconds.
    if prepared(lambda: admin.members(names.group)):
        warmed_up.result()
    record_engine(engine)
    history = None
    if past is not None and metadata.record and metadata.record.history == digest and metadata.routing:
        history = HistoryFile(past, digest, metadata.routing)
    states = StateReader(
        client, admin, names, options.input_topic, metadata.partitions, options.from_latest, history
    )
    queries.engine, queries.metadata = engine, metadata
    probes.not_ready(ROLE, "starting")

    def run() -> None:
        with suppress(Stopped), ExitStack() as parts:

            def opened(open_part: Callable[[], Any]) -> Any:
                return parts.enter_context(closing(prepared(open_part)))

            poller = opened(lambda: EndOffsetPoller(admin, names, options.input_topic, metadata.partitions))
            purger = opened(lambda: ForwardedPurger(admin, names.rekeyed))
            learned = opened(lambda: LearnedTopic(client, admin, names.learned, engine, stop))
            decoder = Decoder(options.input)
            reader = InputReader(
                opened(client.reader), admin, metadata, poller, decoder, options.engine.fields
            )
            held = HeldPartitions(engine, reader, history, metadata, queries.address, options.transactional)
            sample = None
            if options.engine.alerts:
                sample = opened(lambda: SampleWriter(admin, names, metadata.partitions))
            stage = Forecasting(
                held, outputs, states, wanted, learned, poller, purger, queries, warmed_up, sample
            )
            terms = Subscription(
                ROLE, names.group, options.input_topic, metadata.partitions, options.transactional
            )
            run_loop(client, admin, terms, stage, probes, stop)
            queries.let_go(held.numbers)
            learned.save()

    return run


def _warm_up(options: ForecastOptions, engine: EngineCore) -> None:
    warm_up(options.models, options.engine)
    capture_graphs(engine)
    Routing(2).homes([b""])  # compiles the hash
    gc.freeze()  # or each full collection walks all the libraries, which shows in the slowest latencies


def _create_topics(admin: Admin, options: ForecastOptions, topic: Topic, partitions: int) -> OutputTopics:
    names = GroupNames(options.group)
    ensure_compacted(admin, names.learned, 1)
    for own in (
        ensure_compacted(admin, state_topic(names.group), partitions),
        ensure(admin, names.rekeyed, partitions, FORWARDED),
    ):
        if own.partitions < partitions:
            raise StreamerError(
                f"The topic {own.name} needs {partitions} partitions, and has {own.partitions}. Add them."
            )
    return OutputTopics(
        ensure(admin, options.output_topic, topic.partitions),
        ensure(admin, options.alert_topic, topic.partitions),
        DeadLetterTopic(admin, options.input_topic, options.output_topic, topic.partitions),
    )
