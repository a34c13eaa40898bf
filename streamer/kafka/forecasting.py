"""The stage that forecasts: the engine between the input and the output, alert and state topics."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer import metrics
from streamer.engine.metrics import record_step
from streamer.engine.records import encode_records
from streamer.engine.step import Step
from streamer.events.batch import Events
from streamer.events.reasons import RegistryUnavailable
from streamer.kafka.checkpoint import Checkpoint
from streamer.kafka.commit import TYPE_HEADERS, OutgoingRecords, Transaction
from streamer.kafka.committed import CommittedState
from streamer.kafka.dead_letters import DeadLetter, DeadLetterTopic
from streamer.kafka.erasing import ForwardedPurger
from streamer.kafka.forwarding import Forward
from streamer.kafka.held import HeldPartitions
from streamer.kafka.joining import check_settings
from streamer.kafka.learned import LearnedTopic
from streamer.kafka.metadata import GroupRecord
from streamer.kafka.monitoring.sample_topic import SampleWriter
from streamer.kafka.progress import EndOffsetPoller
from streamer.kafka.restore import StoredState
from streamer.kafka.resuming import StateReader
from streamer.kafka.stage import Begin
from streamer.kafka.stalls import Cause, Obstacles
from streamer.kafka.topics import OutputTopic

_TICK_EVERY = 0.5  # seconds; event time moves on between records too
# A young engine learns from small batches, and a commit would cost more than each. So several share one.
_SMALL_BATCH, _SHARED_FOR = 1024, 0.05
_LEARNING_WAITS = 0.005  # seconds for more records, since during their commit it would delay none
_HELD_BACK_AFTER = 2.0  # seconds; waiting this long for other partitions is no part of ordinary forwarding


@dataclass(frozen=True)
class OutputTopics:
    forecasts: OutputTopic
    alerts: OutputTopic
    dead_letters: DeadLetterTopic


class _ProcessedBatch(NamedTuple):
    step: Step
    events: Events
    source: NDArray[np.int32]  # each event's partition of the input
    appended: NDArray[np.int64]  # and its record's timestamp
    is_history: bool
    behind: bool  # whether more is known to be waiting


@dataclass(eq=False)
class Forecasting:
    held: HeldPartitions
    outputs: OutputTopics
    states: StateReader
    wanted: GroupRecord
    learned: LearnedTopic
    poller: EndOffsetPoller
    purger: ForwardedPurger
    queries: CommittedState
    warmed_up: Future[None]
    sample: SampleWriter | None

    def __post_init__(self) -> None:
        self._engine, self._input, self._history = self.held.engine, self.held.input, self.held.history
        self._no_events = Events.of([], [], [])
        self._next_tick, self._last_batch = 0.0, time.monotonic()
        self._input_trouble = ""
        self._unlearned: deque[Step] = deque()  # committed

    def read_state(self, partition: int, stop: Event) -> StoredState:
        stored = self.states.read(partition, stop)
        self.warmed_up.result()
        return stored

    def take_up(self, partition: int, stored: StoredState) -> None:
        if not self.held.numbers:
            self.learned.load()
        self.held.take_up(partition, stored)

    def drop(self, partitions: Collection[int]) -> None:
        self.queries.let_go(partitions)
        self.catch_up()
        self.learned.save()  # for whoever takes them over
        self.held.drop(partitions)

    def has_backlog(self) -> bool:
        waiting = len(self._input.buffer) + self._input.progress.unread()
        return waiting >= self._engine.batch_limit or self._is_loading()

    def next_transaction(self, timeout: float, begin: Begin | None) -> Transaction | None:
        patience = min(timeout, _LEARNING_WAITS) if self._unlearned else timeout
        try:
            self._input.fetch(
                self._engine.batch_limit, 0 if self._engine.busy or self._is_loading() else patience
            )
            self._input_trouble = ""
        except RegistryUnavailable as error:
            self._input_trouble = str(error)
            time.sleep(timeout)
        if not self.held.numbers:
            return None
        if self.has_backlog():  # these events are late anyway, and should gain from all before them
            self.catch_up()
        self.held.erase()
        batches, deadline = list[_ProcessedBatch](), time.monotonic() + _SHARED_FOR
        while batch := self._step(begin):
            batches.append(batch)
            limit = self._engine.batch_limit
            if (
                limit >= _SMALL_BATCH
                or time.monotonic() > deadline
                or not (self._input.ready(1) or self._is_loading())
            ):
                break
            self._engine.teach(batch.step)
        if not (batches or self._input.moved):
            return None
        with metrics.STAGE_SECONDS.labels("encode").time():
            return self._transaction(batches)

    def catch_up(self) -> None:
        while self._unlearned:
            step = self._unlearned.popleft()
            with metrics.STAGE_SECONDS.labels("learn").time():
                self._engine.teach(step)
            if len(step.accepted) and not self._engine.options.frozen:
                self.learned.note(min(self.held.numbers))
            record_step(self._engine, step)

    def last_transaction(self) -> None:
        """Every batch has its transaction already."""

    def report(self, restoring: int, in_group: bool) -> Obstacles:
        self.poller.check()
        self.purger.check()
        check_settings(self.held.metadata, self.wanted)
        self.learned.save_if_due()
        if in_group:
            self.queries.vouch_for(self.held.numbers)
        self.held.measure_lag(self.poller.latest)
        metrics.REKEY_LAG.set(self._input.progress.unread() if self.poller.forwarding else 0)
        metrics.PARTITIONS.labels("active").set(len(self.held.numbers))
        metrics.PARTITIONS.labels("restoring").set(restoring)
        metrics.OPEN_CASES.set(self._engine.open_cases)
        obstacles = {Cause.BROKER: str(self.poller.trouble or ""), Cause.INPUT: self._input_trouble}
        if hanging := self.poller.hanging():
            obstacles[Cause.INPUT] = f"a producer has left a transaction open on the partitions {hanging}"
        is_held_back = len(self._input.buffer) and not self._input.ready(1)
        if is_held_back and time.monotonic() > self._last_batch + _HELD_BACK_AFTER:
            behind = self._input.progress.behind()
            obstacles[Cause.OTHER_REPLICA] = (
                f"the input's partitions {behind} may hold earlier events of its cases"
            )
        return {cause: detail for cause, detail in obstacles.items() if detail}

    def _is_loading(self) -> bool:
        return self._history is not None and self._history.next_time() is not None

    def _step(self, begin: Begin | None) -> _ProcessedBatch | None:
        limit, history = self._engine.batch_limit, None
        if self._history and self._is_loading():
            events, history = self._history.take(limit)
            source, appended = np.zeros(len(events), np.int32), np.full(len(events), -1)
            self._input.moved.update(events.partition.tolist())
        elif count := self._input.ready(limit):
            arrivals = self._input.take(count)
            events, source, appended = arrivals.events, arrivals.source, arrivals.appended
            if begin and not self._input.ready(1):
                begin(self.held.foreseen_offsets())
        elif self._engine.busy or time.monotonic() > self._next_tick:
            events, source, appended = self._no_events, self._no_events.partition, self._no_events.offset
        else:
            return None
        self._next_tick = time.monotonic() + _TICK_EVERY
        if len(events):
            self._last_batch = time.monotonic()
            metrics.BATCH_SIZE.observe(len(events))
        waiting = self._input.buffer.due[:1].tolist()
        if self._history and (next_time := self._history.next_time()) is not None:
            waiting.append(next_time)
        with metrics.STAGE_SECONDS.labels("engine").time():
            progress = self._input.progress.for_engine(waiting)
            step = self._engine.step(events, progress, history)
        return _ProcessedBatch(step, events, source, appended, history is not None, progress.heard is None)

    def _transaction(self, batches: list[_ProcessedBatch]) -> Transaction:
        forwards, letters, touched = self._input.collect()
        results = [records for batch in batches for records in self._results(batch)]
        results += [records for batch in batches for records in self._sampled(batch)]
        results += [forward.records for forward in forwards]
        if letters:
            results.append(self.outputs.dead_letters.records(letters))
        state = self.held.changes(touched.union(*(records.owner.tolist() for records in results)))
        finished = partial(self._finished, batches, forwards, letters, state.checkpoints)
        return Transaction([*state.before_results, *results], state.records, state.offsets, finished)

    def _results(self, batch: _ProcessedBatch) -> list[OutgoingRecords]:
        records, outputs = encode_records(batch.step, (batch.source, batch.events.offset)), self.outputs
        if not records.keys:
            return []
        columns = (
            list(map(str.encode, records.keys)),
            records.values,
            list(map(TYPE_HEADERS.__getitem__, records.types)),
        )
        forecasts = OutgoingRecords.by_key(outputs.forecasts, *columns, owner=records.partitions)
        if outputs.alerts == outputs.forecasts or "alert" not in records.types:
            return [forecasts]
        alerts = OutgoingRecords.by_key(outputs.alerts, *columns, owner=records.partitions)
        is_alert = np.array(records.types) == "alert"
        return [forecasts.only(~is_alert), alerts.only(is_alert)]

    def _sampled(self, batch: _ProcessedBatch) -> list[OutgoingRecords]:
        """What the monitor is to see of the events that the engine accepted."""
        if not self.sample:
            return []
        step, events, source = batch.step, batch.events, batch.source
        if len(step.accepted) < len(events):
            events, source = events[step.accepted], source[step.accepted]
        return self.sample.records(
            events, source, batch.is_history, self.held.numbers, step.now, batch.behind
        )

    def _finished(
        self,
        batches: list[_ProcessedBatch],
        forwards: list[Forward],
        letters: list[DeadLetter],
        checkpoints: dict[int, Checkpoint],
        lost: Collection[int],
    ) -> None:
        checkpoints = {number: point for number, point in checkpoints.items() if number not in lost}
        self.held.committed(checkpoints)
        self.purger.processed.update((number, point.forwarded) for number, point in checkpoints.items())
        metrics.FORWARDED.inc(sum(forward.events for forward in forwards if forward.owner not in lost))
        self.outputs.dead_letters.count([letter for letter in letters if letter.owner not in lost])
        for step, events, _, appended, *_ in batches:
            self._engine.learn(step, teach=False)
            if lost:  # part of the step never happened, so the rest is counted but teaches nothing
                kept = ~np.isin(events.partition, list(lost))
                metrics.EVENTS.inc(int(kept[step.accepted].sum()))
                metrics.FORECASTS.inc(int(kept[step.forecasts.row].sum()))
                continue
            times = appended[step.forecasts.row]
            metrics.END_TO_END_SECONDS.observe_many((time.time() - times[times >= 0] / 1000).clip(0))
            self._unlearned.append(step)
