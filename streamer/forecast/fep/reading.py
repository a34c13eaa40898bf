"""Attending over the shelves on a CPU."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor

from streamer.attention.match import BIN_HEADS, HEADS, LABEL_HEADS, Attended, fused_match
from streamer.forecast.fep.briefing import Briefing
from streamer.forecast.fep.traits import PERIODS
from streamer.forecast.waits import BINS

NO_EVIDENCE = -20.0  # the log weight of an empty shelf
_QUERIES_PER_THREAD = 64


def nothing_found(queries: int, activities: int, device: torch.device) -> Attended:
    evidence = torch.zeros(queries, 2, HEADS, device=device)
    evidence[:, 0] = NO_EVIDENCE
    sizes = (queries, LABEL_HEADS, activities), (queries, BIN_HEADS, BINS)
    labels, bins = (torch.zeros(size, device=device) for size in sizes)
    return Attended(labels, bins, evidence)


def read_on_cpu(weights: Tensor, briefing: Briefing, activities: int) -> Attended:
    attended = nothing_found(len(weights), activities, weights.device)
    asking, results = weights.numpy(), [result.numpy() for result in attended]
    threads = min(torch.get_num_threads(), 1 + len(weights) // _QUERIES_PER_THREAD)

    def read_share(thread: int) -> None:
        for shelf, rows in zip(briefing.shelves, briefing.members, strict=True):
            share = rows[len(rows) * thread // threads : len(rows) * (thread + 1) // threads]
            if len(shelf) and len(share):
                fused_match(share, briefing.points, asking, shelf.keys, PERIODS, *results)

    others = [_pool().submit(read_share, thread) for thread in range(1, threads)]
    read_share(0)
    for other in others:
        other.result()
    return attended


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="fep")
