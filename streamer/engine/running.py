"""Starting an engine, and the loop that takes it through events that are all at hand."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamer.engine.cases import CaseQuery
from streamer.engine.clock import Progress
from streamer.engine.core import EngineCore
from streamer.engine.options import EngineOptions
from streamer.engine.records import StepOutput
from streamer.engine.step import Step
from streamer.errors import StreamerError
from streamer.events.batch import SECOND, Events, Kind
from streamer.events.simulate import order_to_cash
from streamer.forecast.folder import load_model, model_paths
from streamer.forecast.protocol import Model
from streamer.state.history import History

if TYPE_CHECKING:
    from streamer.monitor.runner import MonitorRunner


@dataclass(frozen=True, slots=True)
class Turn:
    events: Events
    step: Step
    monitored: Future[list[dict[str, Any]]] | None

    @property
    def is_monitored(self) -> bool:
        return self.monitored is None or self.monitored.done()

    @property
    def process_alerts(self) -> list[dict[str, Any]]:
        return self.monitored.result() if self.monitored else []

    def output(self, with_alerts: bool = True) -> StepOutput:
        step = self.step
        if not with_alerts:
            return StepOutput(step.forecasts, [], [])
        last = [len(step.forecasts)] * len(self.process_alerts)
        return StepOutput(step.forecasts, step.alerts + self.process_alerts, step.alert_places + last)


def load_models(models: Iterable[Model | str | Path]) -> list[Model]:
    """Folders are loaded, a model given twice counts once, and none at all means the pretrained FEP."""
    loaded: list[Model] = []
    for model in models:
        loaded += map(load_model, model_paths(model)) if isinstance(model, str | Path) else [model]
    if not loaded:
        from streamer.forecast.fep.model import pretrained  # not every engine needs its loops

        return [pretrained()]
    return list({model.id: model for model in loaded}.values())


def run_through(
    core: EngineCore,
    events: Events,
    monitor: MonitorRunner | None = None,
    history: History | None = None,
    wall: int | None = None,
) -> Iterator[Turn]:
    """Forecast and learn, batch by batch. Event time does not pass the `wall` clock, if that is given."""
    done, progress = 0, Progress(wall)
    while done < len(events):
        rows = slice(done, done + core.batch_limit)
        batch = events if rows.stop - done >= len(events) and not done else events[rows]
        done += len(batch)
        step = core.step(batch, progress, history[rows] if history else None)
        core.learn(step)
        accepted = batch if len(step.accepted) == len(batch) else batch[step.accepted]
        yield Turn(batch, step, monitor.observe(accepted, step.now, history is not None) if monitor else None)


def check_activities(core: EngineCore, events: Events) -> None:
    """Refuse a log with so many activities that another column must have been taken for them."""
    count = len(set(events.activity[events.kind != Kind.CLOSE].tolist()))
    if count > core.options.max_activities:
        raise StreamerError(
            f"There are {count:,} distinct activities, and the limit is {core.options.max_activities:,}. "
            "Check that --activity-field names the right column, or raise --max-activities."
        )


def warm_up(models: list[Model], options: EngineOptions) -> None:
    """Run a throw-away engine, so that no real batch waits for a loop to be compiled."""
    core = EngineCore(models, replace(options, cache_bytes=16 << 20, durable=True, max_activities=50_000))
    events, (labels, numbers, carried) = order_to_cash(150, days=90), map(len, options.fields)
    values = np.arange(len(events))[:, None] % 3 + 1
    events = replace(
        events,
        deadline=events.time + 86_400 * SECOND,
        labels=values.repeat(labels, axis=1).astype(np.uint32),
        numbers=values.repeat(numbers, axis=1).astype(np.float32),
        carried=values.repeat(carried, axis=1).astype(str).astype(object),
    )
    for turn in run_through(core, events[:-2]):
        turn.output().lines()
    core.snapshot()
    # Events with ids are stored in another way, which has loops of its own.
    state = {key: value for _, key, value in core.changes() if value}
    for last in (events[-2:-1], replace(events[-1:], event_id=np.ones(1, np.uint64)), events[-1:]):
        core.restore(0, state)
        core.learn(core.step(last, Progress()))
    if options.queries:
        for case_id in core.top_cases(CaseQuery(limit=1)).rows["case_id"]:
            core.case(case_id)


def capture_graphs(core: EngineCore) -> None:
    """On a GPU. A CUDA graph is tied to its engine's memory, so the throw-away engine cannot do this."""
    for forecaster in core.pipeline.forecasters:
        if capture := getattr(forecaster, "capture_graphs", None):
            capture(len(core.vocabulary))
