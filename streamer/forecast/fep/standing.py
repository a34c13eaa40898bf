"""What attention may weigh a shelved transition by, whatever the query."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.forecast.fep.cohorts import BANDS

STANDING = 8  # the part of a key's vector that its place on the shelf gives
SHORT_MEMORY, LONG_MEMORY = 8.0, 512.0  # in events
_RECENCY, _LOG_RECENCY, _STEEP_RECENCY, _STALENESS = range(4)


def write_standing(
    standing: NDArray[np.float32],
    bands: NDArray[np.int32],
    label: NDArray[np.int32],
    newest_first: NDArray[np.int64],
    youngest_first: NDArray[np.int64],
    fair: NDArray[np.float64],
    unexposed: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Fill [STANDING, keys], and give the successors' weighted counts by the short and the long memory.

    A key's standing is how recent it is, and the log factor that would give the shelf the `fair` mix of
    waits. `unexposed` is the share of events that have not had time to show a wait as long as the key's.
    """
    successors, by_rank = np.zeros((2, label.max() + 1)), _by_rank(len(label).bit_length())
    _write(standing, successors, bands, label, newest_first, youngest_first, fair, by_rank)
    # A young stream has had little time to show its longest waits, and what is unexplained may be those.
    squares = np.square(unexposed, dtype=np.float32)
    squares *= (1 - fair[1].sum()) / (squares.sum() / len(squares) + 0.01)
    standing[6, : len(label)], standing[7, : len(label)] = unexposed, np.log1p(squares)
    return successors


@cache
def _by_rank(bits: int) -> NDArray[np.float32]:
    rank = np.arange(1 << bits)
    recency = 1 / (1 + rank / SHORT_MEMORY)
    return np.array([recency, np.log(recency), recency**1.5, -np.sqrt(rank / 256)], np.float32)


@compiled
def _write(
    standing: Any,
    successors: Any,
    bands: Any,
    label: Any,
    newest_first: Any,
    youngest_first: Any,
    fair: Any,
    by_rank: Any,
) -> None:
    factor, logs = np.zeros((2, BANDS)), np.zeros((2, BANDS))
    for rank, key in enumerate(newest_first):
        factor[0, bands[key]] += by_rank[_RECENCY, rank]
        factor[1, bands[key]] += 1
    for memory in range(2):
        followed = shelved = 0.0
        for band in range(BANDS):
            followed, shelved = followed + fair[memory, band], shelved + factor[memory, band]
        for band in range(BANDS):
            due = fair[memory, band] / max(followed, 1e-9)
            factor[memory, band] = (due + 1e-3) / (factor[memory, band] / shelved + 1e-3)
            logs[memory, band] = np.log(factor[memory, band])
    for rank, key in enumerate(newest_first):
        standing[0, key], standing[1, key] = 1, by_rank[_LOG_RECENCY, rank]
        standing[2, key] = by_rank[_STALENESS, rank]
        standing[3, youngest_first[rank]] = by_rank[_LOG_RECENCY, rank] / 2
        standing[4, key], standing[5, key] = logs[0, bands[key]], logs[1, bands[key]]
        successors[0, label[key]] += by_rank[_STEEP_RECENCY, rank] * factor[0, bands[key]]
        successors[1, label[key]] += factor[1, bands[key]]
