"""The local-independence test's level, power and speed, and the graph search's accuracy and speed.

python -m benchmarks.independence [level|hidden|cases|speed|graphs|logs]... [--runs N] [--seed N]
"""

import time
from functools import partial
from statistics import median

import numpy as np
import polars as pl

import streamer
from benchmarks.processes import coincidences, random_graph, structure, workflow
from benchmarks.tables import parser_of, real_data
from streamer.independence.graph import Search, search_graph
from streamer.independence.histories import Histories
from streamer.independence.local import local_test

SUPPORT = 10.0


def rejections(rows, runs, seed):
    print(
        "| Process | Given | Order | Truth | Runs | Rejected at 5% | at 1% |\n|---|---|---|---|---|---|---|"
    )
    for name, simulate, given, truth, support, orders in rows:
        p_values = np.empty((runs, len(orders)))
        for run in range(runs):
            histories = Histories.of(simulate(np.random.default_rng([seed, run, *name.encode()])))
            p_values[run] = [
                local_test(histories, ["a"], "b", given, support=support, order=order).p_value
                for order in orders
            ]
        for order, column in zip(orders, p_values.T, strict=True):
            shares = f"{(column < 0.05).mean():.1%} | {(column < 0.01).mean():.1%}"
            print(f"| {name} | {' '.join(given)} | {order} | {truth} | {runs} | {shares} |", flush=True)


def level(runs, seed):
    def row(name, arrows, given, truth, length):
        simulate = partial(structure, arrows=arrows, length=length)
        return f"{name}, length {length}", simulate, given, truth, SUPPORT, [2]

    rows = [
        row("L1 a→c→b", "ac cb", ["c"], "independent", 500),
        row("L2 a→c→h→b", "ac ch hb", ["c"], "independent", 500),
        row("L3 a→h→c→b", "ah hc cb", ["c"], "independent", 500),
        row("P1 a→b", "ab", [], "dependent", 500),
        row("P2 a→h→b", "ah hb", [], "dependent", 2000),
    ]
    rejections(rows, runs or 1000, seed)


def hidden(runs, seed):
    name, simulate = "a→c→h→b, h answering to pairs of c, length 2000", partial(coincidences, length=2000)
    rejections([(name, simulate, ["c"], "independent", SUPPORT, [1, 2])], runs or 1000, seed)


def cases(runs, seed):
    short = partial(structure, arrows="ac cb", length=10, cases=100)
    rows = [
        ("L1 as 100 cases of length 10", short, ["c"], "independent", SUPPORT, [2]),
        ("500 orders of 3 events", partial(workflow, cases=500), ["c"], "independent", None, [2]),
    ]
    rejections(rows, runs or 1000, seed)


def timed(work):
    """The result, and the seconds of wall clock and of CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def speed(runs, seed):
    print("| `local_independence` on a frame | Events | Wall, ms | CPU, ms |\n|---|---|---|---|")
    for length in (470, 4700):
        events = structure(np.random.default_rng(seed), "ac cb", length)
        times = pl.Series(events.time).cast(pl.Datetime("us", "UTC"))
        log = pl.DataFrame({"case_id": "one", "activity": events.activity.tolist(), "timestamp": times})
        for order in (1, 2):
            test = partial(streamer.local_independence, log, "a", "b", ["c"], support=SUPPORT, order=order)
            _, wall, cpu = zip(*(timed(test) for _ in range(runs or 31)), strict=True)
            print(
                f"| L1, order {order} | {len(log):,} | {median(wall) * 1e3:.1f} | {median(cpu) * 1e3:.1f} |"
            )


def graphs(runs, seed):
    found = right = true = 0
    for run in range(runs := runs or 20):
        events, edges = random_graph(np.random.default_rng([seed, run]), 2000)
        learned = {(edge.source, edge.target) for edge in search_graph(Histories.of(events), Search()).edges}
        found, right, true = found + len(learned), right + len(learned & edges), true + len(edges)
    print("| Random 7-node graphs, length 2000 | Edges | Precision | Recall | F1 |\n|---|---|---|---|---|")
    print(
        f"| {runs} | {true} | {right / found:.3f} | {right / true:.3f} | {2 * right / (found + true):.3f} |"
    )


def logs(_runs, _seed):
    print("| `learn_graph` | Activities | Edges | Wall, s | CPU, s |\n|---|---|---|---|---|")
    for name in ("sepsis", "bpi2012"):
        path = real_data() / "eval" / f"{name}.parquet"
        graph, wall, cpu = timed(partial(streamer.learn_graph, path))
        print(f"| {name} | {len(graph.nodes)} | {len(graph.edges)} | {wall:.1f} | {cpu:.1f} |", flush=True)


def run_parts(description, parts):
    parser = parser_of(description, {part.__name__: part for part in parts})
    parser.add_argument("--runs", type=int, help="of each row")
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    for part in arguments.parts:
        part(arguments.runs, arguments.seed)
        print()


if __name__ == "__main__":
    run_parts(__doc__, [level, hidden, cases, speed, graphs, logs])
