"""Memory and durable state: a million open cases, their restore, and a long stream whose cases end.

python -m benchmarks.memory [open] [flat] [--model DIR] [--cases N] [--events N]

Each measurement has a process of its own. A file stands for the compacted topic, so no broker is timed.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from streamer.engine.core import EngineCore
from streamer.engine.encode import encode_records
from streamer.engine.options import EngineOptions
from streamer.events.batch import SECOND, Events
from streamer.events.simulate import ACTIVITIES, order_to_cash
from streamer.workflows.engines import load_models, run_through, warm_up

EVENTS_PER_CASE, CHUNK = 10, 50_000
START, WEEK = 1_600_000_000 * SECOND, 7 * 86_400 * SECOND


def rounds(cases: int, first: int, last: int) -> Iterator[Events]:
    """Every case gets its next event before any gets the one after, which is the worst order for a cache."""
    for number in range(first, last):
        random = np.random.default_rng(number)
        order = random.permutation(cases)
        for start in range(0, cases, CHUNK):
            chosen = order[start : start + CHUNK]
            ids = [f"{case:08x}-7c1e-4b52-9a0d-5f3e8b6c2d41" for case in chosen.tolist()]
            times = START + (number * cases + start + np.arange(len(chosen))) * 10_000
            activities = np.array(ACTIVITIES, object)[
                (number + random.integers(0, 3, len(ids))) % len(ACTIVITIES)
            ]
            event_ids = random.integers(1, 2**63, len(ids))
            yield Events.of(ids, activities, times, event_id=event_ids, partition=chosen % 4)


def steady_stream(events: int) -> Iterator[Events]:
    """The same few weeks of orders again and again under new ids, so that as many cases end as begin."""
    orders, waiting = order_to_cash(CHUNK // 10, days=28), []
    for number in range(-(-events // len(orders))):
        shifted = orders.time - orders.time[0] + START - 500 * WEEK + number * 4 * WEEK
        merged = Events.concat(
            [*waiting, replace(orders, case_id=orders.case_id + f"/{number}", time=shifted)]
        )
        merged = merged[merged.time.argsort(kind="stable")]
        cut = merged.time.searchsorted(shifted[0] + 4 * WEEK)
        waiting = [merged[cut:]]
        yield merged[:cut]


def start_engine(models: list[str]) -> EngineCore:
    loaded = load_models(models)
    warm_up(loaded, EngineOptions())
    return EngineCore(loaded, EngineOptions())


def serve(core: EngineCore, chunks: Iterable[Events], topic: Path) -> int:
    """Returns the bytes of state written."""
    written = 0
    for turn in (turn for events in chunks for turn in run_through(core, events)):
        encode_records(turn.step)
        for partition, key, value in core.changes():
            file = topic / f"{partition}-{key.hex()}"
            written += len(key) + len(value or b"")
            if value is None:
                file.unlink()
            else:
                file.write_bytes(value)
    return written


def size_of(topic: Path) -> str:
    return f"{sum(file.stat().st_size for file in topic.iterdir()) / 1e6:,.1f} MB"


def peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:,.0f} MB"


def fill(models: list[str], cases: int, topic: Path) -> None:
    core = start_engine(models)
    written = serve(core, rounds(cases, 0, EVENTS_PER_CASE), topic)
    print(f"| open cases of {EVENTS_PER_CASE} events, {core.outlook.id} | {core.open_cases:,} |")
    print(f"| peak resident memory | {peak()} |")
    print(f"| state written per event | {written / cases / EVENTS_PER_CASE:.0f} bytes |")
    print(f"| compacted state | {size_of(topic)} in {len(list(topic.iterdir())):,} records |", flush=True)


def restore(models: list[str], cases: int, topic: Path) -> None:
    core = start_engine(models)
    records: dict[int, dict[bytes, bytes]] = {}
    for file in topic.iterdir():
        partition, key = file.name.split("-")
        records.setdefault(int(partition), {})[bytes.fromhex(key)] = file.read_bytes()
    started = time.process_time()
    for partition in list(records):
        core.restore(partition, records.pop(partition))
    print(f"| restoring {core.open_cases:,} cases, CPU time | {time.process_time() - started:.1f} s |")
    serve(core, [next(rounds(cases, EVENTS_PER_CASE, EVENTS_PER_CASE + 1))], topic)
    cache = f"{core.cache_use().bytes / 1e6:,.0f} MB of cache"
    print(f"| peak after restoring and filling {cache}, {core.outlook.id} | {peak()} |", flush=True)


def flat(models: list[str], events: int, topic: Path) -> None:
    core, done = start_engine(models), 0
    for chunk in steady_stream(events):
        serve(core, [chunk], topic)
        before, done = done, done + len(chunk)
        if done * 5 // events > before * 5 // events:
            resident = psutil.Process().memory_info().rss / 1e6
            print(f"| {done:,} | {len(core.store):,} | {resident:,.0f} MB | {size_of(topic)} |", flush=True)


def apart(measurement, *arguments) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(measurement, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["open", "flat"])
    parser.add_argument(
        "--model", action="append", default=[], help="fills the state; the default model restores it"
    )
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--events", type=int, default=5_500_000)
    arguments = parser.parse_args()
    if "open" in arguments.parts:
        with tempfile.TemporaryDirectory() as topic:
            print("| measure | value |\n|---|---|", flush=True)
            apart(fill, arguments.model, arguments.cases, Path(topic))
            apart(restore, [], arguments.cases, Path(topic))
    if "flat" in arguments.parts:
        with tempfile.TemporaryDirectory() as topic:
            print(
                "\n| events | cases kept | resident memory | compacted state |\n|---|---|---|---|", flush=True
            )
            apart(flat, arguments.model, arguments.events, Path(topic))


if __name__ == "__main__":
    main()
