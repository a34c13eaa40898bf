"""`streamer serve` with default settings: its rate on a backlog, and its latency under an open-loop load.

The rate stands beside an earlier version's, and the latency beside that of a loop that only copies.

    STREAMER_DATA=... python -m benchmarks.serve [--baseline FOLDER|COMMIT] [--quix] [-- SERVE FLAGS]
"""

from __future__ import annotations

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, closing, contextmanager
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil

from benchmarks.load import Load
from benchmarks.tables import print_table
from streamer.forecast.fep.model import fit
from streamer.kafka.clients import Connection, open_client
from streamer.kafka.publishing import send_events
from tests.support.cluster import (
    LIBRARIES,
    ServeProcess,
    any_broker,
    create,
    frame_of,
    new_name,
    real_log,
    save_model,
    wait_for,
)

ROOT = Path(__file__).parents[1]
PARTITIONS = 6
TURN_SECONDS = {
    100: 3.0,
    5000: 1.5,
}  # by events a second. Turns are short, as a shared machine's speed drifts
QUIX = "quixstreams==3.28.1"  # it pins older versions of our dependencies, so it gets a folder of its own


class Rates(NamedTuple):
    cold: float  # from the first forecast to the last, with a model that starts empty
    settled: float  # over the second half
    cpu: float  # seconds an event from the first forecast to the last, with the monitor's and the writer's


def backlog_rates(replica: ServeProcess, events: int) -> Rates:
    process = psutil.Process(replica.process.pid)

    def reached(count: int) -> np.ndarray:
        while (done := replica.metric("forecasts_total")) < count:
            time.sleep(min(max((count - done) / 200_000, 0.05), 1))
        cpu = sum(sum(each.cpu_times()[:2]) for each in (process, *process.children()))
        return np.array([done, time.monotonic(), cpu])

    first, half, last = map(reached, (1, events // 2, events))
    (done, seconds, cpu), (later_done, later_seconds, _) = last - first, last - half
    return Rates(done / seconds, later_done / later_seconds, cpu / done)


@contextmanager
def caught_up(
    brokers: str, log: pl.DataFrame, folder: Path, *flags: str, checkout: Path = ROOT
) -> Iterator[tuple[str, ServeProcess, Rates]]:
    """A new service that has just worked off the log: its name, its process and its rates on that backlog."""
    name = new_name()
    with closing(open_client(Connection(brokers, "librdkafka")).writer()) as writer:
        send_events(writer, create(brokers, f"{name}-in", PARTITIONS), log)
    with chdir(checkout):  # `python -m` looks there first
        replica = ServeProcess(brokers, name, folder / f"{name}.log", *flags)
    with closing(replica):
        yield name, replica, backlog_rates(replica, len(log))


@contextmanager
def copy_loop(brokers: str, library: str, *flags: str) -> Iterator[str]:
    name = new_name()
    for topic in (f"{name}-in", f"{name}-out"):
        create(brokers, topic, PARTITIONS)
    command = [sys.executable, "-m", "benchmarks.copy_loop", brokers, library, name, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as process:
        try:
            process.stdout.readline()
            yield name
        finally:
            process.kill()


def checkout_of(version: str) -> Path:
    """A folder as it is, or a commit unpacked where its compiled code will last."""
    if Path(version).is_dir():
        return Path(version).resolve()
    folder = ROOT / ".tools" / f"streamer-{version}"
    if not folder.exists():
        archive = subprocess.run(["git", "archive", version], cwd=ROOT, check=True, stdout=subprocess.PIPE)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
    return folder


def warm_up(brokers: str, log: pl.DataFrame, folder: Path, checkouts: list[Path]) -> None:
    """A new JVM compiles itself, as does a new checkout. Neither is what a service in use spends time on."""
    with copy_loop(brokers, "librdkafka") as name, closing(Load(brokers, name, PARTITIONS, log)) as load:
        load.latencies(900, 12)
    for checkout in checkouts:
        with caught_up(brokers, log[:8000], folder, checkout=checkout):
            pass


def latency_rows(
    brokers: str, library: str, served: str, log: pl.DataFrame, given: argparse.Namespace
) -> list:
    with ExitStack() as stack:
        names = {"copying loop": stack.enter_context(copy_loop(brokers, library)), "`serve`": served}
        if given.offsets_last:
            names["copying loop, offsets last"] = stack.enter_context(
                copy_loop(brokers, library, "--offsets-last")
            )
        loads = {
            what: stack.enter_context(closing(Load(brokers, name, PARTITIONS, log)))
            for what, name in names.items()
        }
        rows = []
        for rate, seconds in TURN_SECONDS.items():
            turns = [[load.latencies(rate, seconds) for load in loads.values()] for _ in range(given.turns)]
            levels = [np.quantile(np.concatenate(took), [0.5, 0.99]) for took in zip(*turns, strict=True)]
            rows += [
                {"client": library, "events a second": f"{rate:,}", "": what}
                | {"p50 / p99 (ms)": "{:.1f} / {:.1f}".format(*level)}
                | {"times the loop's": "{:.2f} / {:.2f}".format(*level / levels[0])}
                for what, level in zip(loads, levels, strict=True)
            ]
        return rows


def rate_row(library: str, version: str, rates: Rates, baseline: Rates) -> dict:
    return {
        "client": library,
        "version": version,
        "events a second, cold start included": f"{rates.cold:,.0f}",
        "times the baseline's": f"{rates.cold / baseline.cold:.2f}",
        "in the second half": f"{rates.settled:,.0f}",
        "CPU an event (µs)": f"{rates.cpu * 1e6:.0f}",
    }


def quix_rate(brokers: str, topic: str, model: Path, folder: Path) -> float:
    target = ROOT / ".tools" / QUIX.replace("==", "-")
    if not target.exists():
        subprocess.run(
            [sys.executable, "-m", "uv", "pip", "install", "-q", "--target", target, QUIX], check=True
        )
    command = [sys.executable, "-m", "benchmarks.quix_app", brokers, topic, model, folder / "quix"]
    environment = os.environ | {"PYTHONPATH": str(target), "OMP_NUM_THREADS": "1"}  # quickest for lone events
    return float(
        subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout.split()[-1]
    )


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--client", choices=LIBRARIES, action="append")
    parser.add_argument("--baseline", default="7a7618f", help="a checkout, a commit, or 'none'")
    parser.add_argument("--turns", type=int, default=12, help="of each load; 0 leaves out latency")
    parser.add_argument("--runs", type=int, default=3, help="of each backlog, of which the median is taken")
    parser.add_argument("--events", type=int, help="of the log, instead of all")
    parser.add_argument("--offsets-last", action="store_true", help="add a loop that sends its offsets last")
    parser.add_argument("--quix", action="store_true", help="add the same model in a Quix Streams app")
    parser.add_argument("flags", nargs="*")
    return parser.parse_args()


def main() -> None:
    given, (title, events), rates, latencies = arguments(), real_log(), [], []
    log = frame_of(events)[: given.events]
    baselines = [] if given.baseline == "none" else [checkout_of(given.baseline)]
    print(f"{title}: {len(log):,} events on {PARTITIONS} partitions\n", flush=True)
    with tempfile.TemporaryDirectory() as temporary, any_broker() as brokers:
        folder = Path(temporary)
        warm_up(brokers, log, folder, [*baselines, ROOT])
        for library in given.client or LIBRARIES:
            flags = ["--kafka-client", library, *given.flags]
            runs: dict[Path, list[Rates]] = {checkout: [] for checkout in (*baselines, ROOT)}
            for run, checkout in product(range(given.runs), runs):
                with caught_up(brokers, log, folder, *flags, checkout=checkout) as (name, replica, measured):
                    runs[checkout].append(measured)
                    if given.turns and (run + 1, checkout) == (given.runs, ROOT):
                        wait_for(lambda: replica.is_ready() and not replica.metric("monitor_lag"))
                        latencies += latency_rows(brokers, library, name, log, given)
            medians = [Rates(*np.median(each, axis=0)) for each in runs.values()]
            versions = [*(Path(given.baseline).name for _ in baselines), "this one"]
            rates += [rate_row(library, *each, medians[0]) for each in zip(versions, medians, strict=True)]
        for table in filter(None, (rates, latencies)):
            print_table(table)
        if given.quix:
            model = save_model(folder / "model", fit(events).folder)
            rate = quix_rate(brokers, f"{name}-in", model, folder)
            print(f"The same model in Quix Streams: {rate:,.0f} events a second")


if __name__ == "__main__":
    main()
