"""The newest trials against the earlier ones, stratum by stratum (Cochran-Mantel-Haenszel)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamer.independence.histories import MANY_CASES, Floats, Integers

LEAST_WINDOW, MOST_WINDOW, MOST_TRIALS = 32, 1536, 6144
FLAG_Z, FLAG_CLUSTERED_Z, FLAG_DIFFERENCE = 6.0, 4.5, 0.10


@dataclass(frozen=True)
class Shift:
    """The window of newest trials that differs most from the trials before it."""

    window: int
    difference: float  # in the share of trials that hit
    strength: float  # 1 or more is flagged


def compare(case: Integers, stratum: Integers, hit: np.ndarray) -> Shift:
    """Trials come newest first. Every length of window is tried at once, by cumulative sums."""
    longest = min(MOST_WINDOW, len(hit) - LEAST_WINDOW)
    if longest < LEAST_WINDOW:
        return Shift(0, 0.0, 0.0)
    _, group, sizes = np.unique(stratum, return_inverse=True, return_counts=True)
    rate = (np.bincount(group, hit) / sizes)[group]
    order = np.argsort(group[:longest].astype(np.uint16), kind="stable")
    rank = np.empty(longest)  # among the newest of its stratum, from 0
    rank[order] = np.arange(longest) - np.searchsorted(group[order], group[order])
    size, newest_rate = sizes[group[:longest]], rate[:longest]
    # What each trial adds to the sum of live x reference / total over the strata, on joining the window.
    added = (size - 2 * rank - 1) / size
    excess, weight = np.cumsum(hit[:longest] - newest_rate), np.cumsum(added)
    variance = np.cumsum(added * newest_rate * (1 - newest_rate) * size / np.maximum(size - 1, 1))
    difference = excess / np.maximum(weight, 1.0)
    z = np.abs(excess) / np.sqrt(np.maximum(variance, 1.0))
    strength = np.minimum(z / FLAG_Z, np.abs(difference) / FLAG_DIFFERENCE)
    strength[: LEAST_WINDOW - 1] = 0
    best = int(np.where(strength >= 1, z, 0).argmax() if strength.max() >= 1 else strength.argmax())
    if strength[best] < 1:
        return Shift(best + 1, float(difference[best]), float(strength[best]))
    live = np.arange(len(hit)) <= best
    scores = (live - (np.bincount(group, live) / sizes)[group]) * (hit - rate)
    clustered = _clustered_variance(case, scores, best + 1)
    design_effect = max(1.0, clustered / (scores @ scores))
    # The second bound guards rare targets, whose few hits make z far from normal.
    guarded = min(
        z[best] / np.sqrt(design_effect) / FLAG_Z, abs(excess[best]) / np.sqrt(clustered) / FLAG_CLUSTERED_Z
    )
    return Shift(best + 1, float(difference[best]), float(min(strength[best], guarded)))


def _clustered_variance(case: Integers, scores: Floats, window: int) -> float:
    """Trials of one case go together. Where cases are too few for that, neighbours in time do."""
    cluster = np.unique(case, return_inverse=True)[1]
    if len(np.unique(cluster[:window])) < MANY_CASES:
        cluster = np.arange(len(case)) // 4
    return float((np.bincount(cluster, scores) ** 2).sum())
