"""A whole log through the engine and into a file."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import BinaryIO

from streamer.engine.frames import forecast_frame
from streamer.engine.output import TABLES, is_partial_file, write_frames
from streamer.engine.records import StepOutput, encode_lines
from streamer.engine.running import Turn
from streamer.engine.step import Forecasts
from streamer.processes import worker_process
from streamer.progress import progress

MOST_AHEAD = 100_000  # events; the monitor's tests come in bursts, which the engine need not wait for
ROWS_A_FRAME = 50_000
WORTH_A_PROCESS = 100_000  # events; the engine then runs for longer than a process takes to start
MOST_UNWRITTEN = 256  # batches


def write_turns(
    turns: Iterable[Turn],
    total: int,
    file: BinaryIO,
    suffix: str,
    alerts: BinaryIO | None,
    stop: threading.Event,
) -> Counter[str]:
    """Write as the file's `suffix` asks, with the alerts apart if they have a file. Counts the records."""
    counts = Counter[str]()

    def counted() -> Iterator[Turn]:
        for turn in _monitored(turns, total, stop):
            _count(turn, counts)
            if alerts:
                alerts.write(encode_lines(turn.step.alerts + turn.process_alerts))
            yield turn

    if suffix in TABLES:
        groups = _grouped(turn.step.forecasts for turn in counted())
        write_frames((forecast_frame(group[0].shape, group) for group in groups), file, suffix)
    elif total >= WORTH_A_PROCESS and is_partial_file(file):
        _write_apart((turn.output(with_alerts=not alerts) for turn in counted()), Path(file.name))
    else:
        file.writelines(turn.output(with_alerts=not alerts).lines() for turn in counted())
    return +counts


def _write_apart(outputs: Iterable[StepOutput], path: Path) -> None:
    """JSON takes a quarter as long as the engine, so another process writes it meanwhile."""
    process, writing = worker_process(), deque[Future[None]]()
    try:
        for output in outputs:
            writing.append(process.submit(output.append_to, path))
            while writing and (writing[0].done() or len(writing) > MOST_UNWRITTEN):
                writing.popleft().result()
        for each in writing:
            each.result()
    finally:
        process.shutdown(cancel_futures=True)


def _monitored(turns: Iterable[Turn], total: int, stop: threading.Event) -> Iterator[Turn]:
    """Each turn once the monitor has answered for it."""
    waiting, done = deque[tuple[int, Turn]](), 0
    with progress("Forecasting") as advance:
        for turn in turns:
            advance(done := done + len(turn.events), total)
            waiting.append((done, turn))
            while waiting and (waiting[0][1].is_monitored or done - waiting[0][0] > MOST_AHEAD):
                yield waiting.popleft()[1]
            if stop.is_set():
                break
        yield from (turn for _, turn in waiting)


def _grouped(batches: Iterable[Forecasts]) -> Iterator[list[Forecasts]]:
    group, rows = [], 0
    for batch in batches:
        group.append(batch)
        if (rows := rows + len(batch)) >= ROWS_A_FRAME:
            yield group
            group, rows = [], 0
    if group:
        yield group


def _count(turn: Turn, counts: Counter[str]) -> None:
    step = turn.step
    counts["forecasts"] += len(step.forecasts)
    counts["unsupported"] += 0 if step.forecasts.support else len(step.forecasts)
    counts.update(f"{alert['kind']} alerts" for alert in (*step.alerts, *turn.process_alerts))
    counts.update({f"rows skipped as {reason}": count for reason, count in step.skipped.items()})
    counts["cases forgotten at --max-cases"] += step.evicted["max_cases"]
    counts["events dated too far from the rest to learn from"] += step.stray_times
