"""When the events of one activity occurred, and how many have been followed so far, in bounded space."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.forecast import waits

BANDS = waits.BINS // 2 + 1  # ties, then the wait bins in pairs
_KEPT = 96
_SPACING = np.linspace(0, 1, _KEPT)
_LOG_EDGES = np.log(np.concatenate([[1e-6], waits.EDGES[2::2], [1e12]]))


def band_of(bins: NDArray[Any]) -> NDArray[Any]:
    return (bins + 1) // 2


class Cohorts:
    """Cohort `i` is the events after `times[i - 1]`, up to `times[i]`. Older cohorts are ever larger."""

    def __init__(self) -> None:
        self.times = np.empty(0)
        self.counts = np.empty(0)  # of all events up to each time
        self.followed = np.empty((0, BANDS))  # each cohort's transitions, by their wait

    def count_by(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.interp(times, self.times, self.counts, left=0) if len(self.times) else np.zeros(len(times))

    def add_events(self, times: NDArray[np.float64]) -> None:
        knots = np.union1d(self.times, times)
        counts = self.count_by(knots) + np.sort(times).searchsorted(knots, "right")
        if len(knots) > 2 * _KEPT:
            kept = np.unique(counts.searchsorted(counts[-1] + 1 - counts[-1] ** _SPACING))
            knots, counts = knots[kept], counts[kept]
        self.followed = _merged(self.followed, knots.searchsorted(self.times), len(knots))
        self.times, self.counts = knots, counts

    def add_transitions(self, times: NDArray[np.float64], bins: NDArray[Any]) -> None:
        if len(times) and not len(self.times):  # their first events came before this context began
            self.add_events(times)
        np.add.at(self.followed.reshape(-1), self.times[:-1].searchsorted(times) * BANDS + band_of(bins), 1.0)

    def waits(self, now: float, memory: float) -> NDArray[np.float64]:
        """Kaplan-Meier's chance of each band, which allows for the events that are still waiting.

        An event counts half once `memory` newer ones have come. What is missing from 1 was never followed.
        """
        reached = np.interp(np.log(np.maximum(now - self.times, 1e-6)), _LOG_EDGES, np.arange(1.0, BANDS + 1))
        return _kaplan_meier(self.counts, self.followed, reached, memory)


@compiled
def _merged(rows: Any, places: Any, count: int) -> Any:
    merged = np.zeros((count, BANDS))
    for row, place in enumerate(places):
        for band in range(BANDS):
            merged[place, band] += rows[row, band]
    return merged


@compiled
def _kaplan_meier(counts: Any, followed: Any, reached: Any, memory: float) -> Any:
    events, at_risk = np.zeros(BANDS), np.zeros(BANDS)
    for cohort in range(len(counts)):
        waiting = counts[cohort] - (counts[cohort - 1] if cohort else 0.0)
        weight = 1 / (memory + counts[-1] - counts[cohort] + waiting / 2)
        for band in range(BANDS):
            waiting -= followed[cohort, band]
            events[band] += weight * followed[cohort, band]
            at_risk[band] += weight * max(waiting, 0) * min(max(reached[cohort] - band, 0), 1)
    chances, surviving = np.zeros(BANDS), 1.0
    for band in range(BANDS):
        if events[band] > 0:
            chances[band] = surviving * events[band] / (events[band] + at_risk[band])
            surviving -= chances[band]
    return chances
