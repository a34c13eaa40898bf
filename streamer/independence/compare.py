"""The newest trials against the earlier ones, stratum by stratum (Cochran-Mantel-Haenszel)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamer.compiled import compiled
from streamer.events.batch import SECOND
from streamer.independence.histories import MANY_CASES, Floats, Integers
from streamer.independence.trials import SLOT, UPPER
from streamer.text import DAY

LEAST_WINDOW, MOST_WINDOW, MOST_TRIALS = 32, 1536, 4096
FLAG_Z, FLAG_DIFFERENCE = 6.0, 0.10
_CLUSTERED_Z, _FINE_Z = 4.5, 4.0
_LARGE_DIFFERENCE, _THIN = 0.2, 5.0
_LAST_SHORT_BAND = 4
_MANY_BANDS = 12  # over so many times its band, a window averages out what the calendar does
_DAY = int(DAY) * SECOND
_TABLE = 16_381  # a prime


@dataclass(frozen=True)
class Shift:
    """The window of newest trials that differs most from the trials before it."""

    window: int
    difference: float  # in the share of trials that hit
    strength: float  # 1 or more is flagged


class Trials(NamedTuple):
    """Newest first."""

    time: Integers
    case: Integers
    coarse: Integers
    fine: Integers
    hits: Integers


def compare(trials: Trials, band: int) -> Shift:
    """The coarse strata find a shift, and the fine ones must bear it out. `hits` are 0 or 1.

    Outcomes also vary within an hour or a day, as before an office closes. So both sides are given the
    same part of each slot of the calendar: the slot in progress is split at the present time of day, a
    window starts where a slot does, and the oldest slot, which may be incomplete, is left out.
    """
    slot = trials.time // SLOT[band]
    if UPPER[band] * _MANY_BANDS > SLOT[band]:
        trials = Trials(*(column[: np.count_nonzero(slot > slot[-1])] for column in trials))
    time, case, coarse, fine, hit = trials
    if (longest := min(MOST_WINDOW, len(hit) - LEAST_WINDOW)) < LEAST_WINDOW:
        return Shift(0, 0.0, 0.0)
    to_come = time % _DAY > time[0] % _DAY
    windows = _Windows(2 * coarse + to_come, hit, longest)
    strength = np.minimum(np.abs(windows.z) / FLAG_Z, np.abs(windows.difference) / FLAG_DIFFERENCE)
    strength *= (slot[:longest] != slot[1 : longest + 1]) | (
        time[0] - time[:longest] >= _MANY_BANDS * UPPER[band]
    )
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
        before_start = time % _DAY < time[last] % _DAY  # a fine slot is longer, so the window may cut one
        least = _borne_out(_Windows(4 * fine + 2 * before_start + to_come, hit, last + 1), difference, band)
    return Shift(last + 1, difference, float(least))


def _borne_out(fine: _Windows, difference: float, band: int) -> float:
    """1 or more if the fine strata show the shift too.

    The weekday matters little within hours, so a large shift in a short band need only not be contradicted.
    """
    z, shown = np.sign(difference) * fine.z[-1], np.sign(difference) * fine.difference[-1]
    contradicted = fine.weight[-1] >= _THIN and shown < 0.75 * abs(difference)
    if band <= _LAST_SHORT_BAND and abs(difference) >= _LARGE_DIFFERENCE and not contradicted:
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
