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
_BAND_ENDS = np.arange(1.0, BANDS + 1)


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
        times = np.sort(times)
        knots = np.sort(np.concatenate([self.times, times]))
        counts = self.count_by(knots) + times.searchsorted(knots, "right")
        self.times, self.counts, self.followed = _regrouped(knots, counts, self.times, self.followed)

    def add_transitions(self, times: NDArray[np.float64], bins: NDArray[Any]) -> None:
        if len(times) and not len(self.times):  # their first events came before this context began
            self.add_events(times)
        _count_in(self.followed, self.times[:-1].searchsorted(times), band_of(bins))

    def waits(self, now: float, memories: tuple[float, ...]) -> NDArray[np.float64]:
        """Kaplan-Meier's chance of each band, [memories, BANDS], which allows for the events still waiting.

        An event counts half once a memory's worth of newer ones have come. The rest were never followed.
        """
        reached = np.interp(np.log(np.maximum(now - self.times, 1e-6)), _LOG_EDGES, _BAND_ENDS)
        return np.array([_kaplan_meier(self.counts, self.followed, reached, memory) for memory in memories])


@compiled
def _regrouped(knots: Any, counts: Any, old_knots: Any, followed: Any) -> tuple[Any, Any, Any]:
    """The distinct knots, thinned if they are many, and the old cohorts' transitions summed under them."""
    distinct = 1
    for i in range(1, len(knots)):
        distinct += knots[i] > knots[i - 1]
    kept, mark, old = 0, _KEPT - 1, 0
    merged = np.zeros((min(distinct, 2 * _KEPT), BANDS))
    total = counts[-1]
    due = total + 1 - total ** _SPACING[mark]
    for i in range(len(knots)):
        last = i + 1 == len(knots)
        if not last and (knots[i] == knots[i + 1] or (distinct > 2 * _KEPT and counts[i] < due)):
            continue
        while distinct > 2 * _KEPT and mark > 0 and counts[i] >= due:
            mark -= 1
            due = total + 1 - total ** _SPACING[mark]
        knots[kept], counts[kept] = knots[i], counts[i]
        while old < len(old_knots) and old_knots[old] <= knots[i]:
            for band in range(BANDS):
                merged[kept, band] += followed[old, band]
            old += 1
        kept += 1
    return knots[:kept], counts[:kept], merged[:kept]


@compiled
def _count_in(table: Any, rows: Any, columns: Any) -> None:
    for i in range(len(rows)):
        table[rows[i], columns[i]] += 1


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
