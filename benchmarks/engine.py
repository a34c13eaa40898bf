"""The engine beside the first release, what a user would assemble and its floor, and on awkward inputs.

python -m benchmarks.engine [release] [host] [attributes] [baselines] [replay] [shapes] [--dtpp FOLDER]
                            [--baseline FOLDER|COMMIT]

FOLDER keeps the DTPP that is trained on bpi2012, for the next run. Times are CPU time on one core.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.profiler import ProfilerActivity, profile, record_function

import streamer
from benchmarks.baselines import Recompute
from benchmarks.fitted_log import Log
from benchmarks.million_cases import with_attributes
from benchmarks.serve import ROOT, checkout_of
from benchmarks.tables import parser_of, print_table, real_data, timed
from streamer.attention import cpu
from streamer.engine.core import EngineCore
from streamer.engine.options import EngineOptions
from streamer.engine.running import run_through, warm_up
from streamer.events.batch import Events
from streamer.events.fields import Fields
from streamer.forecast.fep import cpu as fep_cpu
from streamer.forecast.fep.model import pretrained
from streamer.forecast.sequences import Sequences
from streamer.forecast.vocabulary import Vocabulary
from tests.support.cluster import frame_of

AS_REPLAY = EngineOptions(durable=False, scoring=False, device="cpu")
# The last two were never profiled. One has very long cases, and the other 624 activities.
RELEASE_LOGS = "eval/bpi2012", "pretrain/bpi2019_variants", "pretrain/lastfm_listens", "pretrain/bpi2011"
FLOOR = {"aten::addmm", "aten::addmm_", "aten::mm", "aten::bmm", "attention"}
_RECOMPUTE_RATES = {}


def seconds(work, runs=3):
    """The median time of `work()`, which prepares a run and returns the function to time."""
    return statistics.median(timed(work())[2] for _ in range(runs))


def once(function, *arguments, **options):
    return timed(partial(function, *arguments, **options))[2]


@contextmanager
def as_commands_do():
    """`serve` and `replay` give the engine one of two cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def engine_run(models, events, **options):
    core = EngineCore(models, replace(AS_REPLAY, **options))
    return lambda: sum(1 for _ in run_through(core, events))


def engine_rate(models, events, **options):
    with as_commands_do():
        return len(events) / once(engine_run(models, events, **options))


def floor_rate(models, events, **options):
    """The rate if the engine did nothing but its networks: matrix products and attention."""
    run = engine_run(models, events, **options)
    with as_commands_do(), ExitStack() as stack:
        for home, name in ((cpu, "attend"), (fep_cpu, "encode"), (fep_cpu, "decode")):
            stack.enter_context(patch.object(home, name, record_function("attention")(getattr(home, name))))
        with profile(activities=[ProfilerActivity.CPU]) as trace:
            run()
    return (
        len(events)
        * 1e6
        / sum(each.self_cpu_time_total for each in trace.key_averages() if each.key in FLOOR)
    )


def recompute_rates(model, log):
    if model.id not in _RECOMPUTE_RATES:
        with as_commands_do():
            _RECOMPUTE_RATES[model.id] = measure_recompute(model, log)
    return _RECOMPUTE_RATES[model.id]


def measure_recompute(model, log):
    """One event at a time, and in batches of the best size, on events drawn evenly from the log."""
    baseline = Recompute(model)
    cases, names = Sequences.of_log(log.events, baseline.vocabulary), np.array(baseline.vocabulary.names)
    drawn = np.random.default_rng(0).permutation(len(cases.time))[:4096]
    prefixes = [slice(cases.offsets[cases.run[event]], event + 1) for event in drawn[:500]]
    histories = [(names[cases.activity[prefix]].tolist(), cases.time[prefix].tolist()) for prefix in prefixes]
    with threadpool_limits(1):  # quickest for single events
        single = len(histories) / seconds(lambda: lambda: [baseline.forecast(*each) for each in histories])

    def batched(size):
        return lambda: [baseline.forecast_batch(cases, batch) for batch in drawn.reshape(-1, size)]

    return single, len(drawn) / min(seconds(partial(batched, size)) for size in (64, 256, 1024, 4096))


def set_ups(log):
    """Each with the models that a baseline would run. The learner's has a full context, as it soon does."""
    yield "DTPP, frozen", [log.dtpp], {"frozen": True}, [log.dtpp]
    yield "DTPP, with calibration and endings learning", [log.dtpp], {}, [log.dtpp]
    yield "FEP, frozen", [log.fep], {"frozen": True}, [log.fep]
    yield "FEP, learning from a history", [log.fep], {}, [log.fep]
    yield "FEP, learning from empty (the default)", [pretrained()], {}, [log.fep]
    yield "blend, frozen", [log.fep, log.dtpp], {"frozen": True}, [log.fep, log.dtpp]


def baseline_rates(models, log):
    return 1 / sum(1 / np.array(recompute_rates(model, log)) for model in models)


def release(log):
    """Each version in a process of its own, by turns. It takes two runs more than the other parts."""
    checkouts = checkout_of(log.baseline), ROOT
    for path in (real_data() / f"{name}.parquet" for name in RELEASE_LOGS):
        runs = [[worker_costs(checkout, path) for checkout in checkouts] for _ in range(log.runs + 2)]
        (before, lone_before), (now, lone) = np.median(runs, axis=0)
        yield {
            "default engine, from empty": path.stem,
            "events/s": f"{1e6 / now:,.0f}",
            "the baseline's": f"{1e6 / before:,.0f} ({before / now:.2f}x)",
            "a lone event, µs": f"{lone:,.0f}",
            "the baseline's, µs": f"{lone_before:,.0f} ({lone_before / lone:.1f}x)",
        }


def worker_costs(checkout, path):
    line = [sys.executable, ROOT / "benchmarks" / "engine_worker.py", path]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(line, env=environment, cwd=checkout, check=True, stdout=subprocess.PIPE)
    return list(map(float, done.stdout.split()))


def host(log):
    """What a GPU would leave to the CPU: all but the network's two compiled calls."""
    events, spent = repeated(log.events, 700_000), Counter()

    def timing(name, function):
        def call(*arguments):
            result, _, seconds = timed(partial(function, *arguments))
            spent[name] += seconds * 1e6 / len(events)
            return result

        return call

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        frame_of(events).write_parquet(path := Path(scratch, "log.parquet"))
        before = worker_costs(checkout_of(log.baseline), path)[0]
        for home, name in ((fep_cpu, "encode"), (fep_cpu, "decode"), (EngineCore, "learn")):
            stack.enter_context(patch.object(home, name, timing(name, getattr(home, name))))
        whole = 1e6 / engine_rate([pretrained()], events)
    left = whole - spent["encode"] - spent["decode"]
    parts = {"the engine": whole, "without its network": left, "and without learning": left - spent["learn"]}
    yield {"the baseline, µs an event": f"{before:.1f}"} | {
        name: f"{cost:.1f} ({cost / before:.0%})" for name, cost in parts.items()
    }


def attributes(log):
    """Each event states all of them, at random."""
    ten = Fields(tuple("abcdefg"), tuple("xyz"))
    warm_up([pretrained()], replace(AS_REPLAY, fields=ten))
    events = with_attributes(log.events, ten, np.random.default_rng(0))
    set_ups = (log.events, {}), (events, {"fields": ten})
    runs = [
        [engine_rate([pretrained()], each, **options) for each, options in set_ups] for _ in range(log.runs)
    ]
    plain, rate = np.median(runs, axis=0)
    yield {
        "bpi2012, events/s": f"{plain:,.0f}",
        "with 7 labels and 3 numbers": f"{rate:,.0f} ({rate / plain:.0%})",
    }


def baselines(log):
    for name, models, options, stand_ins in set_ups(log):
        runs = [
            [each(models, log.events, **options) for each in (engine_rate, floor_rate)]
            for _ in range(log.runs)
        ]
        (rate, floor), (single, batched) = np.median(runs, axis=0), baseline_rates(stand_ins, log)
        yield {
            "bpi2012": name,
            "engine, events/s": f"{rate:,.0f}",
            "recompute": f"{single:,.0f} ({rate / single:.0f}x)",
            "batched recompute": f"{batched:,.0f} ({rate / batched:.1f}x)",
            "time over the floor": f"{floor / rate:.1f}x",
        }


def repeated(events, size):
    """The log again and again, one copy after another, under new case ids."""
    span, copies = np.ptp(events.time) + 1, range(-(-size // len(events)))
    ids = events.case_id
    return Events.concat(
        [replace(events, case_id=ids + f"/{i}", time=events.time + i * span) for i in copies]
    )[:size]


def command_seconds(*arguments):
    """The CPU time of the command's own process, and the time by the clock."""
    script = (
        "import sys, time; from streamer.cli.main import program; "
        "status = program(); print(time.process_time()); sys.exit(status)"
    )
    line = [sys.executable, "-c", script, *map(str, arguments)]
    done, wall, _ = timed(partial(subprocess.run, line, check=True, capture_output=True))
    return float(done.stdout), wall


def replay(log):
    names = (
        "`replay`",
        "by the clock",
        "with `--no-alerts`, by the clock",
        "`Engine.forecast`",
        "`Engine.process`",
    )
    with tempfile.TemporaryDirectory() as scratch:
        for size in (70_000, 700_000):
            events, path = repeated(log.events, size), Path(scratch, "log.parquet")
            (frame := frame_of(events)).write_parquet(path)
            line = "replay", path, "--out", Path(scratch, "out.jsonl")
            runs = []
            for _ in range(log.runs):
                own, wall = command_seconds(*line)
                with as_commands_do():
                    python = [
                        once(getattr(streamer.Engine(), name), frame) for name in ("forecast", "process")
                    ]
                quiet = command_seconds(*line, "--no-alerts")[1]
                runs.append([size / engine_rate([pretrained()], events), own, wall, quiet, *python])
            engine, *costs = np.median(runs, axis=0)
            yield {"events": f"{size:,}", "engine, events/s": f"{size / engine:,.0f}"} | {
                name: f"{size / cost:,.0f} ({engine / cost:.0%})"
                for name, cost in zip(names, costs, strict=True)
            }


def reshaped(log, size, length, active):
    """The log's activities, cut into cases of one length, `active` of which take turns. A wait is 30 s."""
    vocabulary = Vocabulary()
    cases = Sequences.of_log(log.events, vocabulary)
    wave, within = np.divmod(np.arange(size), length * active)
    position, turn = np.divmod(within, active)
    case = wave * active + turn
    activity = np.array(vocabulary.names, object)[
        cases.activity[(case * length + position) % len(cases.time)]
    ]
    return Events.of(case.astype(str), activity, cases.time[0] + np.arange(size) * (30_000_000 // active))


def shapes(log):
    inputs = {
        "1 active case of 20 events": (60_000, 20, 1, {}),
        "1,000 active cases of 20": (2_000_000, 20, 1000, {}),
        "100,000 active cases of 20": (2_000_000, 20, 100_000, {}),
        "the same with `--cache-size 2GiB`": (2_000_000, 20, 100_000, {"cache_bytes": 2 << 30}),
        "100,000 active cases of 3": (300_000, 3, 100_000, {}),
        "12 active cases of 20": (60_000, 20, 12, {}),
        "12 active cases of 500": (60_000, 500, 12, {}),
        "12 active cases of 5,000": (60_000, 5000, 12, {}),
        "1,000 active cases of 20, cache of 4 MiB": (
            60_000,
            20,
            1000,
            {"cache_bytes": 4 << 20, "max_batch": 500},
        ),
        "the same in a cache that fits": (60_000, 20, 1000, {"max_batch": 500}),
        "one event a batch": (1000, 20, 10, {"max_batch": 1}),
        "1,000 active cases of 20, `--horizon 10`": (20_000, 20, 1000, {"horizon": 10}),
    }
    for name, (*shape, options) in inputs.items():
        events = reshaped(log, *shape)
        costs = {
            f"{m.kind.upper()}, frozen": 1e6 / engine_rate([m], events, frozen=True, **options)
            for m in (log.dtpp, log.fep)
        }
        costs["FEP, learning from empty"] = 1e6 / engine_rate([pretrained()], events, **options)
        yield {"µs an event": name} | {kind: f"{cost:,.1f}" for kind, cost in costs.items()}


def main():
    parser = parser_of(
        __doc__, {part.__name__: part for part in (release, host, attributes, baselines, replay, shapes)}
    )
    parser.add_argument("--dtpp", type=Path)
    parser.add_argument("--baseline", default="7a7618f", help="a checkout, or a commit")
    parser.add_argument("--runs", type=int, default=3, help="of which the median is taken")
    given = parser.parse_args()
    log = Log(real_data() / "eval" / "bpi2012.parquet", given.dtpp)
    log.baseline, log.runs = given.baseline, given.runs
    fitted = {baselines, shapes}.intersection(given.parts)
    warm_up([log.fep, log.dtpp] if fitted else [pretrained()], AS_REPLAY)
    threadpool_limits(1, "blas")  # as the command line does
    for part in given.parts:
        print_table(part(log))


if __name__ == "__main__":
    main()
