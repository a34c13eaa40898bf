"""When the events of one activity occurred, and how many have been followed so far, in bounded space.

Cohort `i` is the events after `times[i - 1]`, up to `times[i]`. Older cohorts are ever larger.
"""

from typing import Any

import numpy as np

from streamer.compiled import compiled, inlined
from streamer.forecast.waits import BINS, EDGES

BANDS = BINS // 2 + 1  # ties, then the wait bins in pairs
_THINNED, _MOST = 96, 193
COHORTS = np.dtype(
    [
        ("length", "<i8"),
        ("times", "<f8", _MOST),
        ("counts", "<f8", _MOST),  # of all events up to each time
        ("followed", "<f4", (_MOST, BANDS)),  # each cohort's transitions, by their wait
    ],
    align=True,
)
_LOG_EDGES = np.log(np.concatenate([[1e-6], EDGES[2::2], [1e12]]))
RECENT_EVENTS = 64.0  # an event counts a quarter towards the recent mix once so many newer ones have come


@inlined
def band_of(bin: Any) -> Any:
    return (bin + 1) // 2


@inlined
def place_among(ordered: Any, length: int, value: float) -> int:
    """How many of the first `length` values are below this one."""
    low = 0
    while length > 1:
        half = length >> 1
        low += half * (ordered[np.uint64(low + half - 1)] < value)
        length -= half
    return low + (length > 0 and ordered[low] < value)


@inlined
def total(cohorts: Any) -> float:
    return _count_before(cohorts, cohorts.length)


@inlined
def count_by(cohorts: Any, time: float) -> float:
    """The events up to and at this time."""
    times, i = cohorts.times, place_among(cohorts.times, cohorts.length, time)
    if i == cohorts.length or (i == 0 and time < times[0]):
        return _count_before(cohorts, i)
    later = (times[i] - time) / (times[i] - times[i - 1]) if time < times[i] else 0.0
    return float(cohorts.counts[i] - later * (cohorts.counts[i] - _count_before(cohorts, i)))


@inlined
def age_of(cohorts: Any, time: float) -> float:
    """The events after this time. Half of those at the same time count, so a burst is not all new."""
    i = place_among(cohorts.times, cohorts.length, time)
    if i < cohorts.length and cohorts.times[i] == time:
        return total(cohorts) - (float(cohorts.counts[i]) + _count_before(cohorts, i)) / 2
    return total(cohorts) - count_by(cohorts, time)


@inlined
def add_event(cohorts: Any, time: float) -> None:
    if cohorts.length == _MOST:
        _thin(cohorts)
    i = place_among(cohorts.times, cohorts.length, time)
    if i == cohorts.length or cohorts.times[i] > time:
        _split(cohorts, i, time)
    for later in range(i, cohorts.length):
        cohorts.counts[later] += 1


@inlined
def add_transition(cohorts: Any, time: float, bin: int) -> None:
    if not cohorts.length:  # its first event came before this context began
        add_event(cohorts, time)
    cohorts.followed[place_among(cohorts.times, cohorts.length - 1, time), band_of(bin)] += 1


@compiled
def bands_reached(cohorts: Any, now: float) -> Any:
    """How many bands of waiting each cohort has lived through."""
    reached = np.empty(cohorts.length)
    for cohort in range(cohorts.length):
        age = np.log(min(max(now - cohorts.times[cohort], 1e-6), 1e12))
        i = min(max(place_among(_LOG_EDGES, BANDS, age), 1), BANDS - 1)
        reached[cohort] = i + (age - _LOG_EDGES[i - 1]) / (_LOG_EDGES[i] - _LOG_EDGES[i - 1])
    return reached


@compiled
def still_waiting(cohorts: Any) -> Any:
    """[cohorts, BANDS]: the events that no transition of that band or a shorter one has followed."""
    waiting = np.empty((cohorts.length, BANDS))
    for cohort in range(cohorts.length):
        left = cohorts.counts[cohort] - _count_before(cohorts, cohort)
        for band in range(BANDS):
            left -= cohorts.followed[cohort, band]
            waiting[cohort, band] = max(left, 0.0)
    return waiting


@compiled
def kaplan_meier(cohorts: Any, reached: Any, waiting: Any, memory: float) -> Any:
    """The chance of each band of wait, allowing for the events still waiting. The rest are never followed.

    An event counts half once a memory's worth of newer ones have come.
    """
    events, at_risk, in_all = np.zeros(BANDS), np.zeros(BANDS), total(cohorts)
    for cohort in range(cohorts.length):
        size, lived = cohorts.counts[cohort] - _count_before(cohorts, cohort), reached[cohort]
        weight = 1 / (memory + in_all - cohorts.counts[cohort] + size / 2)
        for band in range(BANDS):
            events[band] += weight * cohorts.followed[cohort, band]
        for band in range(BANDS):
            at_risk[band] += weight * waiting[cohort, band] * min(max(lived - band, 0.0), 1.0)
    chances, surviving = np.zeros(BANDS), 1.0
    for band in range(BANDS):
        if events[band] > 0:
            chances[band] = surviving * events[band] / (events[band] + at_risk[band])
            surviving -= chances[band]
    return chances


@compiled
def recent_waits(cohorts: Any, reached: Any, waiting: Any, chances: Any) -> tuple[Any, Any]:
    """The recent events by band of wait: those that have been followed, and those expected to be.

    An event that still waits is shared out over the longer waits by their long-run `chances`, as in Efron's
    redistribution to the right. So the mix follows a drift at once, and holds steady between batches.
    """
    followed, handed_on, beyond = np.zeros(BANDS), np.zeros(BANDS + 1), np.ones(BANDS + 1)
    expected = np.zeros(BANDS)
    for band in range(BANDS):
        beyond[band + 1] = max(beyond[band] - chances[band], 0.0)
    for cohort in range(cohorts.length):
        size = cohorts.counts[cohort] - _count_before(cohorts, cohort)
        newer = RECENT_EVENTS + total(cohorts) - cohorts.counts[cohort]
        weight = 1 / (newer * (newer + size))
        for band in range(BANDS):
            followed[band] += weight * cohorts.followed[cohort, band]
        band = min(int(reached[cohort]), BANDS - 1)
        in_band = chances[band] * (band + 1 - reached[cohort])
        each = weight * waiting[cohort, BANDS - 1] / (in_band + beyond[band + 1] + 1e-3)
        expected[band] += each * in_band
        handed_on[band + 1] += each
    for band in range(1, BANDS):
        handed_on[band] += handed_on[band - 1]
        expected[band] += handed_on[band] * chances[band]
    return followed, expected


@inlined
def _count_before(cohorts: Any, cohort: int) -> float:
    return float(cohorts.counts[cohort - 1]) if cohort else 0.0


@inlined
def _split(cohorts: Any, i: int, time: float) -> None:
    """Begin a cohort that ends at `time`, with its share of the one that it falls in."""
    before, share = _count_before(cohorts, i), 0.0
    size = cohorts.counts[i] - before if i < cohorts.length else 0.0
    if i and size > 1:  # a single event lies at its cohort's end
        share = (time - cohorts.times[i - 1]) / (cohorts.times[i] - cohorts.times[i - 1]) * (1 - 1 / size)
    for later in range(cohorts.length, i, -1):
        cohorts.times[later], cohorts.counts[later] = cohorts.times[later - 1], cohorts.counts[later - 1]
        for band in range(BANDS):
            cohorts.followed[later, band] = cohorts.followed[later - 1, band]
    cohorts.times[i], cohorts.counts[i] = time, before + share * size
    for band in range(BANDS):
        cohorts.followed[i, band] *= share
        if share:
            cohorts.followed[i + 1, band] -= cohorts.followed[i, band]
    cohorts.length += 1


@inlined
def _thin(cohorts: Any) -> None:
    """Merge neighbours, so that the cohorts' ages in events grow geometrically."""
    events, kept, mark, merging = total(cohorts), 0, _THINNED - 1, False
    due = 1.0
    for i in range(cohorts.length):
        for band in range(BANDS):
            earlier = cohorts.followed[kept, band] if merging else np.float32(0)
            cohorts.followed[kept, band] = earlier + cohorts.followed[i, band]
        merging = cohorts.counts[i] < due and i + 1 < cohorts.length
        if not merging:
            while mark > 0 and cohorts.counts[i] >= due:
                mark -= 1
                due = events + 1 - events ** (mark / (_THINNED - 1))
            cohorts.times[kept], cohorts.counts[kept] = cohorts.times[i], cohorts.counts[i]
            kept += 1
    cohorts.length = kept
