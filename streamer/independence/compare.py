"""The newest trials against the earlier ones, stratum by stratum (Cochran-Mantel-Haenszel)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamer.compiled import compiled
from streamer.independence.histories import MANY_CASES, Floats, Integers

LEAST_WINDOW, MOST_WINDOW, MOST_TRIALS = 32, 1536, 4096
FLAG_Z, FLAG_DIFFERENCE = 6.0, 0.10
_CLUSTERED_Z, _FINE_Z = 4.5, 4.0
_LARGE_DIFFERENCE, _THIN = 0.22, 5.0
_TABLE = 16_381  # a prime


@dataclass(frozen=True)
class Shift:
    """The window of newest trials that differs most from the trials before it."""

    window: int
    difference: float  # in the share of trials that hit
    strength: float  # 1 or more is flagged


def compare(case: Integers, coarse: Integers, fine: Integers, hit: np.ndarray, short: bool) -> Shift:
    """Trials come newest first. The coarse strata find a shift, and the fine ones must bear it out."""
    windows = _Windows(coarse, hit, min(MOST_WINDOW, len(hit) - LEAST_WINDOW))
    strength = np.minimum(np.abs(windows.z) / FLAG_Z, np.abs(windows.difference) / FLAG_DIFFERENCE)
    strength[: LEAST_WINDOW - 1] = 0
    last = int(np.where(strength >= 1, np.abs(windows.z), strength).argmax())
    z, difference, least = windows.z[last], float(windows.difference[last]), strength[last]
    if least >= 1:
        scores = windows.scores(last + 1)
        clustered = _clustered_variance(case, scores, last + 1)
        # The second bound guards rare targets, whose few hits make z far from normal.
        least = min(
            abs(z) / np.sqrt(max(1.0, clustered / (scores @ scores))) / FLAG_Z,
            abs(scores.sum()) / np.sqrt(clustered) / _CLUSTERED_Z,
        )
    if least >= 1:
        least = _borne_out(_Windows(fine, hit, last + 1), difference, short)
    return Shift(last + 1, difference, float(least))


def _borne_out(fine: _Windows, difference: float, short: bool) -> float:
    """1 or more if the fine strata show the shift too.

    The weekday matters little within hours, so a large shift in a `short` band need only not be contradicted.
    """
    z, shown = np.sign(difference) * fine.z[-1], np.sign(difference) * fine.difference[-1]
    contradicted = fine.weight[-1] >= _THIN and shown < 0.75 * abs(difference)
    if short and abs(difference) >= _LARGE_DIFFERENCE and not contradicted:
        return 1.0
    return min(z / _FINE_Z, shown / FLAG_DIFFERENCE)


class _Windows:
    """The statistics of every window of up to `longest` newest trials, all at once by cumulative sums."""

    def __init__(self, stratum: Integers, hit: np.ndarray, longest: int) -> None:
        self._group, self._hit = _numbered(stratum), hit
        self._sizes = np.bincount(self._group)
        self._rates = np.bincount(self._group, hit) / self._sizes
        group = self._group[:longest]
        order = np.argsort(group.astype(np.uint16), kind="stable")
        counts = np.bincount(group)
        rank = np.empty(longest)  # among the newest of its stratum, from 0
        rank[order] = np.arange(longest) - (np.cumsum(counts) - counts)[group[order]]
        size, rate = self._sizes[group], self._rates[group]
        # What each trial adds to the sum of live x reference / total over the strata, on joining the window.
        added = (size - 2 * rank - 1) / size
        excess, self.weight = np.cumsum(hit[:longest] - rate), np.cumsum(added)
        variance = np.cumsum(added * rate * (1 - rate) * size / np.maximum(size - 1, 1))
        self.difference = excess / np.maximum(self.weight, 1.0)
        self.z = excess / np.sqrt(np.maximum(variance, 1.0))

    def scores(self, window: int) -> Floats:
        """Each trial's part in the window's excess of hits."""
        live = np.arange(len(self._hit)) < window
        share = np.bincount(self._group, live) / self._sizes
        return (live - share[self._group]) * (self._hit - self._rates[self._group])


def _clustered_variance(case: Integers, scores: Floats, window: int) -> float:
    """Trials of one case go together. Where cases are too few for that, neighbours in time do."""
    cluster = _numbered(case)
    if cluster[:window].max() + 1 < MANY_CASES:
        cluster = np.arange(len(case)) // 4
    return float((np.bincount(cluster, scores) ** 2).sum())


@compiled
def _numbered(keys: Integers) -> Integers:
    """Numbers from 0 for at most MOST_TRIALS keys, in order of first appearance."""
    first = np.full(_TABLE, -1, np.int16)
    numbers, count = np.empty(len(keys), np.int64), 0
    for row in range(len(keys)):
        place = keys[row] % _TABLE
        while first[place] >= 0 and keys[first[place]] != keys[row]:
            place = (place + 1) % _TABLE
        if first[place] < 0:
            first[place], numbers[row] = row, count
            count += 1
        numbers[row] = numbers[first[place]]
    return numbers
