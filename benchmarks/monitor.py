"""The dependence monitor on real logs: how quiet it is, how sharp, and what it costs.

python -m benchmarks.monitor [quiet|sharp|simulated|cost|replay]... [--runs N] [--seed N]
"""

import subprocess
import sys
import time
import tracemalloc
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.changes import dealt, planted
from benchmarks.independence import run_parts, timed
from benchmarks.tables import evaluation_logs
from streamer.events.log import read_events
from streamer.events.simulate import order_to_cash
from streamer.independence.monitor import Monitor

BATCH = 4096
IN_TIME = 200  # planted events by which a change must be named


def alerts_of(events, monitor=None):
    monitor = monitor or Monitor()
    return [
        alert for at in range(0, len(events), BATCH) for alert in monitor.process(events[at : at + BATCH])
    ]


def quiet(runs, seed):
    runs, ways = runs or 10, [{}, {"crowding": 3}, {"whole_weeks": True}]
    print(f"| Replays of {runs} with any alert | Starts dealt afresh | Arrivals tripled | Whole weeks |")
    print("|---|---|---|---|")
    for path in evaluation_logs():
        events = read_events(path)
        noisy = [
            sum(
                bool(alerts_of(dealt(events, np.random.default_rng([seed, run]), **way)))
                for run in range(runs)
            )
            for way in ways
        ]
        print(f"| {path.stem} | {' | '.join(map(str, noisy))} |", flush=True)


def detection(events, rng, removed, common_target):
    """(planted events until the pair was named, other pairs named), or None if too few were planted."""
    change = planted(dealt(events, rng), rng, removed=removed, common_target=common_target)
    if len(change.times) < IN_TIME:
        return None
    alerts, pair = alerts_of(change.events), (change.source, change.target)
    moments = [
        np.datetime64(alert["timestamp"].removesuffix("Z"), "us").astype(np.int64)
        for alert in alerts
        if (alert["source"], alert["target"]) == pair
        and (alert["kind"] == "dependence_vanished" or not removed)
    ]
    delays = [
        int(np.searchsorted(change.times, moment, "right")) for moment in moments if moment > change.moment
    ]
    return min(delays, default=np.inf), len({(alert["source"], alert["target"]) for alert in alerts} - {pair})


def sharp(runs, seed):
    print(f"| Change | Log | Runs | Named by the {IN_TIME}th | Median delay | Other pairs a run |")
    print("|---|---|---|---|---|---|")
    logs = {path.stem: read_events(path) for path in evaluation_logs()}
    for removed in (False, True):
        results = {}
        for name, events in logs.items():
            # Every other run aims at one of the five commonest activities, where a change stands out least.
            tries = [
                detection(events, np.random.default_rng([seed, run, len(events)]), removed, run % 2 == 1)
                for run in range(runs or 10)
            ]
            results[name] = [result for result in tries if result]
        results["all"] = [result for each in results.values() for result in each]
        for name, each in results.items():
            if each:
                delays, others = zip(*each, strict=True)
                named = sum(delay <= IN_TIME for delay in delays)
                scores = f"{len(each)} | {named} | {median(delays):.0f} | {mean(others):.2f}"
                print(f"| {'removed' if removed else 'planted'} | {name} | {scores} |", flush=True)


def simulated(runs, seed):
    """An unchanging process with strict office hours, from its first case to its last."""
    print("| Orders | Over days | Runs | With any alert |\n|---|---|---|---|")
    for cases, days in ((2000, 100), (5000, 49), (20_000, 10)):
        noisy = sum(bool(alerts_of(order_to_cash(cases, seed + run, days=days))) for run in range(runs or 10))
        print(f"| {cases:,} | {days} | {runs or 10} | {noisy} |", flush=True)


def cost(_runs, seed):
    """On the logs as they are, whose real changes keep the second stage busy, and on a long simulated one."""
    print("| Log | Events | CPU µs an event | Tests | Alerts | Snapshot, MB |\n|---|---|---|---|---|---|")
    logs = {path.stem: read_events(path) for path in evaluation_logs()} | {
        "simulated": order_to_cash(100_000, seed)
    }
    alerts_of(planted(order_to_cash(3000, seed), np.random.default_rng(seed)).events)  # compiles
    for name, events in logs.items():
        monitor = Monitor()
        alerts, _, cpu = timed(lambda events=events, monitor=monitor: alerts_of(events, monitor))
        work = f"{cpu / len(events) * 1e6:.1f} | {monitor.status().tests} | {len(alerts)}"
        print(f"| {name} | {len(events):,} | {work} | {len(monitor.snapshot()) / 1e6:.2f} |", flush=True)
    print("\n| Simulated events | Peak memory, MB |\n|---|---|")
    for size in (300_000, len(logs["simulated"])):
        tracemalloc.start()
        alerts_of(logs["simulated"][:size])
        print(f"| {size:,} | {tracemalloc.get_traced_memory()[1] / 1e6:.0f} |")
        tracemalloc.stop()


def replay_seconds(path, *flags):
    with TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "streamer",
            "replay",
            path,
            "--out",
            Path(folder, "out.jsonl"),
            *flags,
        ]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start


def replay(runs, _seed):
    print("| `streamer replay` | `--no-alerts`, s | With alerts, s | Speed kept |\n|---|---|---|---|")
    for path in evaluation_logs():
        if path.stem in ("bpi2012", "hospital_billing"):
            pairs = [(replay_seconds(path, "--no-alerts"), replay_seconds(path)) for _ in range(runs or 3)]
            without, beside = map(median, zip(*pairs, strict=True))
            print(f"| {path.stem} | {without:.1f} | {beside:.1f} | {without / beside:.0%} |", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, [quiet, sharp, simulated, cost, replay])
