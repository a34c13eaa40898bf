"""`streamer.Engine`: the service's engine inside your own program."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamer.engine.core import EngineCore
from streamer.engine.frames import forecast_frame
from streamer.engine.running import Turn, check_activities, load_models, run_through
from streamer.errors import StreamerError
from streamer.events.batch import NO_TIME, Events
from streamer.events.decode import Decoder
from streamer.events.log import read_events
from streamer.events.reasons import shown
from streamer.events.records.payloads import without_collections
from streamer.events.values import as_text
from streamer.forecast.folder import stored_settings
from streamer.forecast.protocol import Model
from streamer.monitor.runner import MonitorRunner
from streamer.settings.base import from_keywords
from streamer.settings.fitted import as_fitted
from streamer.settings.pipeline import PipelineSettings
from streamer.state.history import LEAST_TO_JUDGE, History, end_of
from streamer.state.tombstones import case_hash

Record = dict[str, Any]
Moment = datetime | str
ModelOrFolder = Model | str | Path

_RECORDS = msgspec.json.Decoder()
_MOST_UNMONITORED = 1_000_000  # events that wait for the monitor from one `forecast` to the next
_NO_EVENTS = Events.of([], [], [])
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Engine:
    """Keeps each case's history, and gives the records that `serve` would publish.

    With no model, the pretrained FEP learns the process from the events; several models are blended.
    The options are the flags of `streamer replay`, as in `horizon=5` or `deadline="30d"`.

    >>> from streamer.forecast.ngram import NGram
    >>> engine = Engine(NGram(), end_activity="Pay")
    >>> order = [("Order", "2024-03-01T09:00:00Z"), ("Pay", "2024-03-01T10:00:00Z")]
    >>> _ = engine.process({"case_id": "A", "activity": name, "timestamp": time} for name, time in order)
    >>> [forecast] = engine.process([{"case_id": "B", "activity": "Order", "timestamp": "2024-03-02"}])
    >>> forecast["next"][0]["activity"], forecast["wait"]["p50"]
    ('Pay', 3600.0)
    """

    def __init__(self, *models: ModelOrFolder | list[ModelOrFolder] | None, **options: Any) -> None:
        given: list[Any] = [*models, options.pop("model", [])]
        settings = from_keywords(PipelineSettings, options)
        listed = [model for each in given for model in (each if isinstance(each, list | tuple) else [each])]
        listed = [model for model in listed if model is not None]
        for model in listed:
            if not (isinstance(model, str | Path) or hasattr(model, "start")):
                raise StreamerError(
                    f"A model is a folder or what load_model gives, not {type(model).__name__}."
                )
        settings = as_fitted(settings, stored_settings(listed))
        self._core = EngineCore(load_models(listed), settings.engine_options(durable=False, scoring=False))
        self._monitor = None if settings.no_alerts else MonitorRunner(settings.monitor_options())
        self._input = settings.input_options()
        self._decoder = Decoder(self._input)
        self._offset, self._log_end = 0, NO_TIME
        self._lock = threading.Lock()
        self.rejected: list[tuple[int, str, str]] = []
        """With `skip_bad_rows`: index, reason and message of each dictionary that the last call left out."""
        self._alerts: list[list[Record]] = []  # of each batch of the last `forecast`
        self._unmonitored: deque[tuple[Events, int | None, list[Record]]] = deque()
        self._waiting = 0  # events in those

    @property
    def open_cases(self) -> int:
        return self._core.open_cases

    @property
    def alerts(self) -> list[Record]:
        """The alerts that the last call of `forecast` raised."""
        with self._lock:
            self._catch_up()
            return list(chain(*self._alerts))

    def process(self, events: Any) -> list[Record]:
        """One forecast for each accepted event, and any alerts.

        `events` is dictionaries, taken in their order; or a frame or a file's path, taken in time order.
        If one of them cannot be used, a `StreamerError` says which, and none is taken.
        """
        with self._lock:
            batch, wall = self._read(events)
            self._catch_up()
            return _records(run_through(self._core, batch, self._monitor, wall=wall))

    def forecast(self, events: Any) -> pl.DataFrame:
        """As `process`, but a frame with a row for each forecast. Any alerts are left in `alerts`."""
        with self._lock:
            batch, wall = self._read(events)
            if self._waiting > _MOST_UNMONITORED:
                self._catch_up()
            self._waiting += len(batch)
            batches, self._alerts = [], []
            for turn in run_through(self._core, batch, wall=wall):
                step = turn.step
                batches.append(step.forecasts)
                self._alerts.append(step.alerts)
                if self._monitor:
                    self._unmonitored.append((turn.events[step.accepted], step.now, step.alerts))
            return forecast_frame(self._core.shape, batches)

    def load_history(self, events: Any) -> list[Record]:
        """Take in the past: one forecast for each case still open, as of its end, and no alerts."""
        with self._lock:
            batch, _ = self._read(events)
            batch = batch[batch.time.argsort(kind="stable")]
            self._catch_up()
            records = _records(run_through(self._core, batch, self._monitor, History.of_log(batch)))
            if len(batch):
                self._core.learn(step := self._core.step(_NO_EVENTS, end_of(batch.time)))
                records += step.alerts  # about cases from earlier calls
            return records

    def advance(self, now: Moment) -> list[Record]:
        """Say that no event came until `now` (UTC unless it has a zone). Gives the alerts that fall due."""
        with self._lock:
            self._catch_up()
            step = self._core.step(_NO_EVENTS, _microseconds(now))
            self._core.learn(step)
            monitored = self._monitor.observe(_NO_EVENTS, step.now).result() if self._monitor else []
            return step.alerts + monitored

    def cases(self, now: Moment | None = None) -> pl.DataFrame:
        """A row for each open case, allowing for its silence until `now`, which is event time by default."""
        with self._lock:
            return self._core.queries.all(self._time(now))

    def explain(self, case_id: str | int, now: Moment | None = None) -> Record:
        """Why an open case has its forecast: what followed in like situations, and which facts matter."""
        with self._lock:
            case = self._core.case(_case_id(case_id), self._time(now))
        if case is None:
            raise StreamerError(f"There is no open case {shown(case_id)}.")
        return case["explanation"]

    def erase(self, case_ids: Iterable[str | int] | str | int) -> int:
        """Remove these cases, and skip their past events if those come again. Returns how many were held."""
        listed = case_ids if isinstance(case_ids, Iterable) and not isinstance(case_ids, str) else [case_ids]
        hashes = {case_hash(_case_id(each)) for each in listed}
        with self._lock:
            return self._core.erase(hashes, [0])

    def _time(self, now: Moment | None) -> int:
        """Event time may still await confirmation of a log's last pause, which a question need not."""
        return max(self._core.clock.now, self._log_end) if now is None else _microseconds(now)

    def _catch_up(self) -> None:
        """The monitor can cost as much as the models, so `forecast` leaves it until alerts are wanted."""
        while self._monitor and self._unmonitored:
            events, now, alerts = self._unmonitored.popleft()
            alerts += self._monitor.observe(events, now).result()
        self._waiting = 0

    def _read(self, source: Any) -> tuple[Events, int | None]:
        """The events and, if they may be live ones, the wall clock."""
        events, wall = self._decode(source)
        if len(events) >= LEAST_TO_JUDGE:
            end = end_of(events.time)
            self._log_end = max(self._log_end, end if wall is None else min(end, wall))
        return events, wall

    def _decode(self, source: Any) -> tuple[Events, int | None]:
        self.rejected = []
        is_frame = hasattr(source, "collect_schema") or hasattr(source, "iloc")
        if is_frame or isinstance(source, str | os.PathLike):
            events = read_events(source, self._input)
            check_activities(self._core, events)
            return events, None
        if not isinstance(source, Iterable):
            raise StreamerError(f"Events are dictionaries, a frame or a path, not {type(source).__name__}.")
        objects = [source] if isinstance(source, Mapping) else list(source)
        decoded = self._decoder.decode_objects(objects, wall := time.time_ns() // 1000)
        if decoded.rejected and not self._input.skip_bad_rows:
            index, _, message = decoded.rejected[0]
            raise StreamerError(f"Event {index} cannot be used, so none was taken: {message}")
        self.rejected, first = decoded.rejected, self._offset
        self._offset += len(objects)
        events = replace(decoded.events, offset=np.add(decoded.events.offset, first))
        return events, None if self._input.allow_future else wall


def _records(turns: Iterable[Turn]) -> list[Record]:
    return [
        record
        for turn in turns
        for record in without_collections(_RECORDS.decode_lines, turn.output().lines())
    ]


def _case_id(value: Any) -> str:
    """As an event's id is read, so that the 4.0 of a frame with gaps names the case 4."""
    if (text := as_text(value)) is None:
        raise StreamerError(f"A case id is text or a number, not {shown(value)}.")
    return text


def _microseconds(moment: Moment) -> int:
    try:
        parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        return (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    except (ValueError, AttributeError):
        raise StreamerError(f"A time is a datetime or ISO 8601 text, not {shown(moment)}.") from None
