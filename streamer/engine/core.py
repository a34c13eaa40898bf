"""The engine: batches of events in, forecasts and alerts out. It does no I/O, and reads no clock."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.engine.case_alerts import CaseAlerts
from streamer.engine.cases import CaseQuery, OpenCaseQueries, TopCases
from streamer.engine.clock import EventClock, Progress
from streamer.engine.deadlines import REVIEWS
from streamer.engine.devices import ModelTimer, choose_device
from streamer.engine.heap import return_freed_memory
from streamer.engine.learning import Learner, Learning
from streamer.engine.model_runner import ModelRunner
from streamer.engine.options import EngineOptions
from streamer.engine.scoring import Scoreboard
from streamer.engine.step import Forecasts, Step
from streamer.engine.unexpected import Maturity, UnexpectedEvents
from streamer.events.batch import NO_TIME, Events
from streamer.forecast.protocol import CacheUse, Model, Runtime
from streamer.forecast.vocabulary import Vocabulary
from streamer.heads.pipeline import ForecastPipeline
from streamer.heads.protocol import HeadOptions
from streamer.metrics import BASELINE
from streamer.state.admission import ADMITTED
from streamer.state.attributes import Attributes
from streamer.state.blocks import NEVER
from streamer.state.cases import CaseState
from streamer.state.history import History
from streamer.state.journal_format import ClockPosition
from streamer.state.names import Activities
from streamer.state.rules import RULES, SKIPS, Effect, microseconds
from streamer.state.samples import CaseSamples
from streamer.state.store import CaseStore

# Nothing is learned within a batch. So batches begin small and grow with what is known, at a pace that
# learns a small, drifting log as well as any slower one does.
FIRST_BATCH, YOUNG_SHARE = 8, 16  # at first, a sixteenth of the events so far
SMALL_BATCH, SHARE, SHARE_RISES_AT = 48, 128, 16_384  # then a 128th, and a larger share on a long stream
RECALLED_WHEN_IDLE, RECALLED_WHEN_BUSY = 1024, 32  # restored cases that one step forecasts again
_NO_ROWS, _NO_SLOTS = np.zeros(0, ADMITTED), np.zeros(0, np.int64)


class EngineCore:
    """One thread calls it, save that any may call `snapshot`, `top_cases` and `case`.

    After an exception from `step`, drop and restore the batch's partitions.
    """

    def __init__(self, models: list[Model], options: EngineOptions) -> None:
        self.options = options
        self.device = choose_device(options.device, any(model.kind == "fep" for model in models))
        self.model_ids, self.vocabulary = [model.id for model in models], Vocabulary()
        self.clock, self.timer, self.lock = EventClock(), ModelTimer(self.device), threading.RLock()
        self.store = CaseStore(
            Activities(self.vocabulary, options.max_activities), Attributes(options.fields)
        )
        self.state = CaseState(self.store, _rules(options), options.durable)
        self._samples = CaseSamples(self.store, self.state.rules)

        cache_bytes = options.cache_bytes // len(models)
        runtime = Runtime(self.vocabulary, options.frozen, self.device, cache_bytes, options.fields)
        timer = self.timer if options.scoring else None
        self.pipeline = ForecastPipeline(models, runtime, _head_options(options), self._samples, timer)
        self.store.activities.fitted = len(self.vocabulary)

        learners: dict[str, Learner] = {}
        self._scoreboard, unexpected, maturity = None, None, Maturity()
        if options.scoring:
            self._scoreboard = Scoreboard(self.pipeline.id, self.model_ids, self.vocabulary)
            learners[BASELINE] = self._scoreboard.baseline
        if options.alerts and options.unexpected_rate:
            unexpected = UnexpectedEvents(self.store, options.unexpected_rate, self.pipeline.id, maturity)
            learners |= unexpected.learners
        self._runner = ModelRunner(self.pipeline, self.store, self._scoreboard, maturity)
        self.last_forecasts = self._runner.last
        self._alerts = CaseAlerts(options, self.state, self.pipeline, self.last_forecasts, unexpected)
        self._learning = Learning(self.pipeline, learners, options.frozen)
        self.queries = OpenCaseQueries(self._runner, self.clock, self.lock)
        self.shape = self._runner.shape
        self._numbers, self._no_forecasts = count(), Forecasts.none(self.shape)
        self._to_recall = np.zeros(0, np.int64)
        self._restored = False

    @property
    def open_cases(self) -> int:
        return self.state.open_cases

    @property
    def batch_limit(self) -> int:
        """The most events for the next step."""
        largest, seen = min(self.options.max_batch, self._runner.largest_batch), self._learning.seen
        if self.options.frozen:
            return largest
        known = max(seen, self._runner.support)
        grown = max(SMALL_BATCH, known // SHARE * max(known, SHARE_RISES_AT) // SHARE_RISES_AT)
        return min(largest, max(FIRST_BATCH, min(grown, seen // YOUNG_SHARE)))

    @property
    def purging(self) -> bool:
        """Whether a journal still has entries that may name an erased case."""
        return any(journal.purging for journal in self.state.journals.values())

    @property
    def busy(self) -> bool:
        """Whether a step with no events, and the `changes` after it, would get work done."""
        return len(self._to_recall) > 0 or self.purging

    def step(self, events: Events, progress: Progress | int | None, history: History | None = None) -> Step:
        """Take in a batch, which may be empty, and let event time advance as `EventClock.follow` allows."""
        with self.lock:
            step = Step(next(self._numbers), self._no_forecasts, _NO_SLOTS)
            self._alerts.after_learning(self.clock.now)
            rows = self.state.rows_of(events, history) if len(events) else _NO_ROWS
            now = self.clock.follow(rows, events.partition, progress)
            self._recall(rows["slot"])
            if len(rows):
                self._take_in(events, rows, now, step)
            if now != NO_TIME:
                self._pass_time(now, len(rows), step)
            self._alerts.deliver(rows, step)
            self._stay_within_limits(step)
            return step

    def teach(self, step: Step) -> None:
        """Learn from a step, once. `learn` does so after the commit, which is the usual time."""
        with self.lock:
            self._learning.take(step)

    def learn(self, step: Step, teach: bool = True) -> None:
        """The step is committed: queries may see it. Later steps may already have been taken."""
        with self.lock:
            self.last_forecasts.commit(step.number)
            if teach:
                self._learning.take(step)

    def changes(self, marks: Mapping[int, bytes] | None = None) -> list[tuple[int, bytes, bytes | None]]:
        """The state records since the last call, as partition, key and value, to be written in order.

        A partition's mark is stored with its changes, and `restore` gives it back.
        """
        return [
            (number, *record)
            for number, journal in self.state.journals.items()
            for record in journal.flush(marks.get(number) if marks else None, self.clock.position(number))
        ]

    def restore(
        self, partition: int, records: Mapping[bytes, bytes], clock: ClockPosition | None = None
    ) -> bytes | int | None:
        """Replace a partition's cases with those of its state records: the newest value of each key.

        Returns its last mark, or for format 1 its next offset. `clock` is for format 1, which holds none.
        """
        with self.lock:
            last, slots = self.state.restore(partition, records), self.store.in_partition(partition)
            self.clock.resume(partition, (last and last.clock) or clock, self.state.started(slots))
            if self.options.queries or (self.options.alerts and self.options.has_deadlines):
                still_open = slots[self.store.table["closed_at"][slots] == NO_TIME]
                self._to_recall = np.concatenate([self._to_recall, still_open])
            self._restored = self._restored or bool(records)
            return last.mark if last else None

    def drop(self, partitions: Iterable[int]) -> None:
        """Let go of these partitions' cases, and of their state records that were not yet collected."""
        with self.lock:
            self.state.drop(partitions)

    def case_ids(self, partition: int) -> list[str]:
        return list(self.store.slots.get(partition, ()))

    def erase(self, hashes: Collection[int], partitions: Iterable[int], until: int | None = None) -> int:
        """Erase the cases whose ids have these `case_hash`es, and return how many there were.

        Their events up to `until`, by default event time, are skipped ever after, as is any history of them.
        """
        with self.lock:
            time = self.clock.now if until is None else until
            found = sum(self.state.erase(hashes, partition, time) for partition in partitions)
            self.store.collect_texts(self.last_forecasts.uncommitted_attributes())
            return found

    def top_cases(self, query: CaseQuery, now: int | None = None) -> TopCases:
        return self.queries.top(query, now)

    def case(self, case_id: str, now: int | None = None) -> dict[str, Any] | None:
        return self.queries.one(case_id, now)

    def snapshot(self) -> bytes:
        """What the stream has taught. Steps go on meanwhile, and are learned from afterwards."""
        return self._learning.snapshot()

    def load_snapshot(self, content: bytes) -> None:
        """Carry on from what any engine has learned, whatever its models. A frozen engine takes nothing."""
        with self.lock:
            self._learning.load(content)

    def cache_use(self) -> CacheUse:
        uses = [forecaster.cache_use() for forecaster in self.pipeline.forecasters]
        return CacheUse(*(sum(getattr(use, name) for use in uses) for name in ("bytes", "hits", "misses")))

    def _take_in(self, events: Events, rows: NDArray[Any], now: int, step: Step) -> None:
        state, last = self.state, self.last_forecasts
        if self.options.queries and self.options.durable:
            last.begin(step.number, rows)
        step.unmodelled = self.store.activities.count(rows["activity"])
        self._samples.now = now if now != NO_TIME else max(self.clock.now, int(rows["clock"][-1]))
        admitted = state.admit(rows, events, self._samples.now, self.clock.sound_times())
        forecasts = self._runner.forecast(admitted, events, step)
        previous = last.swap(rows, forecasts)
        if self._scoreboard:
            self._scoreboard.score(rows, previous, self.store.activities.for_models, step)
        self._alerts.after_events(admitted, forecasts, previous, self.clock.wall, step)
        state.record(admitted, events)
        step.accepted, step.stray_times = admitted.accepted, admitted.strays
        if len(step.accepted) < len(rows):
            counts = np.bincount(rows["effect"], minlength=len(Effect))
            step.skipped.update({why.name.lower(): int(counts[why]) for why in SKIPS if counts[why]})

    def _recall(self, slots: NDArray[np.int64]) -> None:
        """Restored cases have no last forecast. Those of the batch need one now, and the others soon."""
        if self._restored:  # by now the caller has let go of the records, which can be hundreds of megabytes
            self._restored = False
            return_freed_memory()
        if len(self._to_recall):
            share = RECALLED_WHEN_BUSY + len(slots) // 2 if len(slots) else RECALLED_WHEN_IDLE
            slots, self._to_recall = np.append(slots, self._to_recall[:share]), self._to_recall[share:]
        table = self.store.table
        if self.state.has_restored and len(
            slots := slots[~table["has_forecast"][slots] & (table["length"][slots] > 0)]
        ):
            self._runner.recall(slots := np.unique(slots))
            self.state.timers.touch(slots)

    def _pass_time(self, now: int, rows: int, step: Step) -> None:
        step.now = self._samples.now = now
        due, to_review, expired = self.state.timers.passed(now)
        self._alerts.after_time(due, to_review, now, rows)
        if len(expired):
            still_open = self.store.table["closed_at"][expired] == NO_TIME
            self._forget(expired[~still_open], "closed", step)
            self._forget(expired[still_open], "forget_after", step)

    def _stay_within_limits(self, step: Step) -> None:
        if (excess := len(self.store) - self.options.max_cases) > 0:
            # A hundredth more than needed, since choosing them looks at every case.
            self._forget(self.state.least_needed(excess + self.options.max_cases // 100), "max_cases", step)
        if step.evicted:
            step.tombstones_dropped = self.state.tombstones.trim()
        if self.store.activities.crowded or self.store.attributes.texts.crowded:
            self.store.collect_texts(self.last_forecasts.uncommitted_attributes())

    def _forget(self, slots: NDArray[np.int64], reason: str, step: Step) -> None:
        if len(slots):
            step.evicted[reason] += len(slots)
            if not self.options.frozen:
                step.observations.append(("forgotten cases", self._samples.cases(slots)))
            self.state.forget(slots)


def _rules(options: EngineOptions) -> NDArray[Any]:
    durations = microseconds(options.reopen_window), microseconds(options.forget_after)
    deadline = NO_TIME if options.deadline is None else microseconds(options.deadline)
    reviews = REVIEWS if options.alerts and options.has_deadlines else 0
    return np.array([(*durations, deadline, options.changes_only, reviews, NO_TIME, NEVER)], RULES)


def _head_options(options: EngineOptions) -> HeadOptions:
    same = ("top_k", "horizon", "remaining", "overdue_rate", "min_silence", "ends_declared", "queries")
    given = {name: getattr(options, name) for name in same}
    return HeadOptions(deadlines=options.has_deadlines, outcomes=dict(options.outcomes), **given)
