"""Recency features: what attention may weigh a remembered transition by, whatever the query."""

from typing import Any

import numpy as np

from streamer.attention.simd import LANES, load, log, store
from streamer.compiled import compiled, inlined
from streamer.forecast.fep import cohorts as waiting
from streamer.forecast.fep.cohorts import BANDS, RECENT_EVENTS, band_of

(
    _CONSTANT,
    _BY_TIME,  # the log of a weight that falls as 1 / rank
    _STALENESS,
    _BY_EXPOSURE,  # likewise, ranked among the events that have had time to show a wait as long
    _SHORT_FACTOR,  # the log of the factor that gives the bank Kaplan-Meier's mix of waits
    _LONG_FACTOR,
    _UNEXPOSED,  # the share of events that have not had time to show a wait as long
    _UNEXPLAINED,
    _BY_CASE,  # ranked by when the case began
    _RECENT_WEIGHT,
) = range(RECENCY := 10)
# Three ways to weigh a bank's transitions so that slow outcomes have their due, and the last one summed up.
SHORT_RUN, LONG_RUN, RECENT, RECENT_SUMMED = range(4)
_SHORT_MEMORY, _LONG_MEMORY = 8.0, 512.0  # in events

_LAGS, _NEWEST = np.array([(1, 2, 3), (5, 8, 12), (20, 30, 45), (70, 110, 170)]), 384
PERSISTENCE = 2 * len(_LAGS)


@compiled
def ranks(values: Any) -> Any:
    """From 0 for the smallest. For a bank's few hundred values, counting is quicker than sorting."""
    result, equals = np.empty(len(values), np.int64), np.zeros(len(values), np.int64)
    last = len(values) - 1
    for i in range(0, len(values), 4):  # so that each value is loaded once for four comparisons
        own = values[i], values[min(i + 1, last)], values[min(i + 2, last)], values[min(i + 3, last)]
        a = b = c = d = 0
        for j in range(len(values)):
            a, b = a + (values[j] < own[0]), b + (values[j] < own[1])
            c, d = c + (values[j] < own[2]), d + (values[j] < own[3])
        for k in range(min(4, len(values) - i)):
            below = (a, b, c, d)[k]
            result[i + k] = below + equals[below]
            equals[below] += 1
    return result


@compiled
def write_recency(
    bank: Any, cohorts: Any, transitions: Any, bins: Any, ages: Any, now: float, features: Any, weights: Any
) -> Any:
    """Fill the bank's columns of `features` [RECENCY, keys] and `weights` [4, keys]. Gives ranks by time."""
    size, events = len(transitions), waiting.total(cohorts)
    exposed, orders = np.empty(size), np.empty((3, size))
    for key, each in enumerate(transitions):
        exposed[key], arrived = waiting.count_by(cohorts, now - each.wait), bank.offered - each.serial
        orders[0, key] = now - each.time + arrived * 1e-7  # arrival breaks ties
        orders[1, key] = max(exposed[key] - waiting.count_by(cohorts, each.time), 0.0) + arrived / 1024
        orders[2, key] = now - each.started + arrived * 1e-7
    by_time, by_exposure, by_case = ranks(orders[0]), ranks(orders[1]), ranks(orders[2])

    falling, logs = np.empty(size, np.float32), np.ones((3, size + LANES), np.float32)
    for rank in range(size):
        falling[rank] = logs[0, rank] = 1 / (1 + rank / _SHORT_MEMORY)
    log_falling = logs[0]
    _take_logs(log_falling, size)
    # An old transition stands for those of its age that the bank has dropped.
    stands_for, held, squares = np.empty(size), np.zeros((3, BANDS)), 0.0
    for key in range(size):
        stands_for[key] = max(ages[key] / bank.horizon, 1.0) / (RECENT_EVENTS + ages[key]) ** 2
        held[SHORT_RUN, band_of(bins[key])] += falling[by_time[key]]
        held[LONG_RUN, band_of(bins[key])] += 1
        held[RECENT, band_of(bins[key])] += stands_for[key]
        squares += (1 - exposed[key] / events) ** 2

    reached, left = waiting.bands_reached(cohorts, now), waiting.still_waiting(cohorts)
    short = waiting.kaplan_meier(cohorts, reached, left, _SHORT_MEMORY)
    long = waiting.kaplan_meier(cohorts, reached, left, _LONG_MEMORY)
    followed, expected = waiting.recent_waits(cohorts, reached, left, long)
    short_factor, long_factor = _factors(short, held[SHORT_RUN]), _factors(long, held[LONG_RUN])
    recent = 1e-30
    for band in range(BANDS):
        recent += (followed[band] + expected[band]) * (held[LONG_RUN, band] > 0)
    bank.followed[0], bank.followed[1] = _sum(short), _sum(long)
    bank.waiting = _sum(expected) / (_sum(followed) + _sum(expected) + 1e-30)
    # A young stream has had little time to show its longest waits, and what is unexplained may be those.
    unexplained, summed = (1 - _sum(long)) / (squares / size + 0.01), 0.0
    for key in range(size):
        at, band, rank = bank.start + key, band_of(bins[key]), by_time[key]
        share = followed[band] * stands_for[key] / held[RECENT, band] + expected[band] / held[LONG_RUN, band]
        share, unexposed = share / recent, 1 - exposed[key] / events
        summed += share
        weights[SHORT_RUN, at] = falling[rank] * np.sqrt(falling[rank]) * short_factor[0, band]
        weights[LONG_RUN, at] = long_factor[0, band]
        weights[RECENT, at], weights[RECENT_SUMMED, at] = share, summed
        features[_CONSTANT, at] = 1
        features[_BY_TIME, at] = log_falling[rank]
        features[_STALENESS, at] = -np.sqrt(rank / 256)
        features[_BY_EXPOSURE, at] = log_falling[by_exposure[key]] / 2
        features[_SHORT_FACTOR, at], features[_LONG_FACTOR, at] = short_factor[1, band], long_factor[1, band]
        features[_UNEXPOSED, at] = unexposed
        features[_BY_CASE, at] = log_falling[by_case[key]]
        logs[1, key], logs[2, key] = 1 + unexplained * unexposed**2, share * size + 0.01
    for row, feature in ((1, _UNEXPLAINED), (2, _RECENT_WEIGHT)):
        _take_logs(logs[row], size)
        for key in range(size):
            features[feature, bank.start + key] = logs[row, key]
    return by_time


@inlined
def _take_logs(values: Any, count: int) -> None:
    for at in range(0, count, LANES):
        store(values, at, log(load(values, at)))


@compiled
def write_persistence(bank: Any, labels: Any, bins: Any, by_time: Any, activities: int) -> None:
    """How outcomes correlate with those a few transitions earlier, which shows drift."""
    size = len(labels)
    counts, centred = np.zeros(activities), np.zeros(bank.waits.shape[1])
    label, wait, by_chance, variance = np.empty(size, np.int32), np.empty(size), 0.0, 0.0
    for key in range(size):
        counts[labels[key]] += 1 / size
    below = 0.0
    for bin in range(len(centred)):
        centred[bin] = below + bank.waits[0, bin] / 2 - 0.5
        below += bank.waits[0, bin]
    for key in range(size):
        label[by_time[key]], wait[by_time[key]] = labels[key], centred[bins[key]]
        by_chance += counts[labels[key]] / size
        variance += centred[bins[key]] ** 2 / size
    for group in range(len(_LAGS)):
        pairs, same, product = 0, 0, 0.0
        for lag in _LAGS[group]:
            for newer in range(min(size - lag, _NEWEST)):
                pairs, same = pairs + 1, same + (label[newer] == label[newer + lag])
                product += wait[newer] * wait[newer + lag]
        alike = (same - pairs * by_chance) / (1.02 - by_chance)
        bank.persistence[group] = np.arcsinh(10 * alike / (pairs + 60))
        bank.persistence[len(_LAGS) + group] = np.arcsinh(10 * product / (variance + 0.005) / (pairs + 60))


@compiled
def _factors(chances: Any, held: Any) -> Any:
    """For each band, the factor that turns what is held into its due share, and that factor's log."""
    factors, due, in_all = np.empty((2, BANDS)), max(_sum(chances), 1e-9), _sum(held)
    for band in range(BANDS):
        factors[0, band] = (chances[band] / due + 1e-3) / (held[band] / in_all + 1e-3)
        factors[1, band] = np.log(factors[0, band])
    return factors


@inlined
def _sum(by_band: Any) -> float:
    result = 0.0
    for band in range(BANDS):
        result += by_band[band]
    return result
