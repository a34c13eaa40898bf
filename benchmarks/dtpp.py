"""DTPP beside its paper, and on real process logs. Needs STREAMER_DATA.

python -m benchmarks.dtpp [paper] [processes] [largest]
"""

import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import polars as pl

from streamer.cli.main import main
from streamer.events.batch import SECOND, Events
from streamer.events.log import read_events
from streamer.forecast import ngram
from streamer.forecast.dtpp.training import Recipe, fit
from streamer.text import HOUR
from streamer.workflows.evaluation.paths import DELETION_COSTS
from streamer.workflows.evaluation.scoring import score
from streamer.workflows.evaluation.split import newest
from streamer.workflows.evaluation.truth import Truth

HORIZON = 20


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def read_split(path, split):
    """The files' unit of time is read as an hour."""
    frame = pl.read_parquet(path).filter(split=split).sort("time", maintain_order=True)
    times = (frame["time"] * HOUR * SECOND).round().cast(pl.Int64)
    return Events.of(frame["case_id"].to_numpy(), frame["activity"].to_numpy(), times.to_numpy())


def timed(function, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments)
    return result, f"{time.perf_counter() - wall:.0f} s ({time.process_time() - cpu:.0f} s of CPU)"


def transport_distance(model, events):
    """Of each sequence's last HORIZON events, forecast from those before, in the files' unit of time."""
    truth, asked = Truth.of(events), np.zeros(len(events), bool)
    asked[truth.row[truth.to_come == HORIZON]] = True
    return score([model], events, asked, horizon=HORIZON).path_scores(HOUR)[0].mean()


def paper(data):
    heading("data", "time model", "error given the time", "live error", "RMSE", "distance", "training")
    for name, time_model in (("taxi", "auto"), ("taxi", "markov"), ("taobao", "auto")):
        train, dev, test = (read_split(data / f"tpp/{name}.parquet", s) for s in ("train", "dev", "test"))
        model, took = timed(fit, train, Recipe(time_model), dev)
        live = score([model], test).summary()
        errors = (f"{1 - right:.2%}" for right in (model.given_time(test).correct.mean(), live["accuracy"]))
        # Taobao's test file holds no long waits, so only its activities are judged.
        times = ("-", "-")
        if name == "taxi":
            times = f"{live['rmse'] / HOUR:.3f}", f"{transport_distance(model, test):.1f}"
        row(name, model.time_model, *errors, *times, took)
    print(
        f"\nDistance: optimal transport over {HORIZON} events, averaged over costs {DELETION_COSTS.tolist()}."
    )


def processes(data):
    heading("log", "n-gram", "DTPP", "accuracy given the time", "time model", "training")
    scores = []
    for path in sorted(data.glob("eval/*.parquet")):
        events = read_events(path)
        test = newest(events)
        model, took = timed(fit, events[~test])
        summaries = [score([each], events, test).summary() for each in (ngram.fit(events[~test]), model)]
        scores.append([(each["accuracy"], each["nmae"]) for each in summaries])
        given_time = model.given_time(events[test]).correct.mean()
        row(path.stem, *pairs(scores[-1]), f"{given_time:.1%}", model.time_model, took)
    row("mean", *pairs(np.mean(scores, 0)), "", "", "")


def largest(_data):
    """`evaluate --report` on a log past its sample size, with as many activities as it allows."""
    heading("events", "activities", "evaluate --report")
    random, cases, length, activities = np.random.default_rng(0), 100_000, 20, 2000
    steps = random.integers(activities, size=(cases, 1)) + random.integers(1, 4, (cases, length)).cumsum(1)
    times = random.uniform(1e9, 1.1e9, (cases, 1)) + random.lognormal(8, 2, (cases, length)).cumsum(1)
    columns = {"case_id": np.repeat(np.arange(cases), length), "activity": steps.ravel() % activities}
    with tempfile.TemporaryDirectory() as folder:
        log, page = f"{folder}/log.parquet", f"{folder}/report.html"
        pl.DataFrame(columns | {"timestamp": times.ravel()}).write_parquet(log)
        with redirect_stdout(None):
            status, took = timed(main, ["evaluate", log, "--report", page])
    row(f"{cases * length:,}", f"{activities:,}", took if status == 0 else "failed")


def pairs(scores):
    return [f"{accuracy:.1%} / {nmae:.3f}" for accuracy, nmae in scores]


if __name__ == "__main__":
    if not os.environ.get("STREAMER_DATA"):
        print("Skipped: set STREAMER_DATA to the folder of real event logs.")
        sys.exit()
    tables = {"paper": paper, "processes": processes, "largest": largest}
    for name in sys.argv[1:] or tables:
        tables[name](Path(os.environ["STREAMER_DATA"]))
