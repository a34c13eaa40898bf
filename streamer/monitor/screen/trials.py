"""Trials: did an activity occur in a band of lags after another? The screen's compiled loops.

An event opens a trial in each band, unless its case already has one open there for that activity. A trial
counts once its band has passed, so the end of a case need not be known.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from streamer.attention.simd import prefetch
from streamer.compiled import compiled, inlined
from streamer.events.batch import SECOND

BANDS = 9
UPPER = 60 * SECOND * 4 ** np.arange(BANDS)
LOWER = np.append(0, UPPER[1:] // 16)
LANES = 64  # targets share a lane of the running counts when their codes are equal modulo this
_HOUR = 3600 * SECOND
_OLD = 54  # hours
_FIRST_LONG_BAND = 6
SLOT = np.where(np.arange(BANDS) < _FIRST_LONG_BAND, _HOUR, 24 * _HOUR)  # of the coarse calendar
_MEMORY = 1 - 1 / 256  # of the running residuals, per trial
_LOOK_EVERY = 16
_SUSPECT_Z, _SUSPECT_DIFFERENCE = 3.3, 0.04
_AT_ONCE = 16  # trials whose memory is fetched together, since waiting for it is most of their cost

EVENT = np.dtype(
    [
        ("time", np.int64),
        ("born", np.int64),  # the time of the case's first event
        ("case", np.uint32),
        ("following", np.int32),  # the case's next event, or 0
        ("same_bucket", np.int32),  # the last earlier event whose case has the same hash bucket, or -1
        ("activity", np.int16),
        ("opener", np.int16),  # the case's first activity
        ("previous", np.int16),  # the activity before this one, or -1
        ("covered", np.uint16),  # a bit for each band in which an earlier event's trial is open
    ],
    align=True,
)
STRATUM = np.dtype([("key", np.int64), ("time", np.int64), ("counts", np.uint16, (2, LANES))])
SERIES = np.dtype([("trials", np.int64), ("sums", np.float32, (3, LANES))])  # residuals, squares, weights


@inlined
def _strata_of(event: np.void, band: int) -> tuple[int, int]:
    """Keys shared by trials that should turn out alike: by the case's path and age, and the calendar.

    The coarse key knows the hour and the weekend. The fine one knows the weekday, and more exact ages.
    """
    hours = (event["time"] - event["born"]) / _HOUR
    if hours < _OLD:
        age = 4 * ((hours >= 1) + (hours >= 3) + (hours >= 9) + (hours >= 27))
    else:  # when arrivals slow down, every case in flight grows older at once
        age = min(20 + int(20 * np.log(np.float32(hours / _OLD))), 255)
    hour, weekday = event["time"] // _HOUR % 24, (event["time"] // (24 * _HOUR) + 3) % 7
    coarse, fine = hour + 24 * (weekday >= 5), hour // 3 + 8 * weekday
    if band >= _FIRST_LONG_BAND:
        coarse = fine = weekday
    path = (
        ((np.int64(event["opener"]) * 8192 + event["previous"] + 1) * 4096 + event["activity"]) * 16
        + band
        + 1
    )
    return (path * 256 + age // 4) * 64 + coarse, (path * 256 + age) * 64 + fine


@compiled
def advance(
    events: np.ndarray,
    start: int,
    stop: int,
    clock: int,
    buckets: np.ndarray,
    cursors: np.ndarray,
    strata: np.ndarray,
    series: np.ndarray,
    renewed: np.ndarray,
    lanes_hit: np.ndarray,
    suspects: np.ndarray,
) -> int:
    """Take in events[start:stop] and score the trials that have passed by `clock`.

    Writes (source, band, lane) to `suspects` where recent trials stray from their strata; returns how many.
    Each trial's bit for each lane that it hit goes to `lanes_hit` [BANDS, events].
    """
    scratch = np.empty((_AT_ONCE, LANES), np.uint16), np.empty((_AT_ONCE, 2), np.int64)
    memory, counts = (events, buckets, cursors, lanes_hit), (strata, series, renewed, suspects)
    return _advance(memory, start, stop, clock, counts, scratch)


@inlined
def _advance(memory: Any, start: int, stop: int, clock: int, counts: Any, scratch: Any) -> int:
    """Apart from what allocates, so that numba counts no references to the arrays."""
    (events, buckets, cursors, lanes_hit), (strata, series, renewed, suspects) = memory, counts
    (hits, closed), found = scratch, 0
    for row in range(start, stop):
        _link(events, row, buckets)
    for band in range(BANDS):
        count = _AT_ONCE
        while count == _AT_ONCE:
            count = 0
            for row in range(cursors[band], stop):
                if count == _AT_ONCE or events[row]["time"] + UPPER[band] >= clock:
                    break
                cursors[band] += 1
                coming = events[min(row + _AT_ONCE, stop - 1)]
                prefetch(events, coming.following)
                if not events[row]["covered"] >> band & 1:
                    closed[count, 0], closed[count, 1] = row, _strata_of(events[row], band)[0]
                    prefetch(strata, _place_of(closed[count, 1], strata))
                    lanes_hit[band, row] = _close_trial(events, row, band, hits[count])
                    count += 1
            for trial in range(count):
                event = events[closed[trial, 0]]
                own = series[event.activity, band]
                stratum = strata[_place_of(closed[trial, 1], strata)]
                _claim(stratum, closed[trial, 1], event, renewed)
                _score(hits[trial], stratum.counts, own.sums)
                own.trials += 1
                if own.trials % _LOOK_EVERY == 0:
                    found = _add_suspects(own.sums, event.activity, band, suspects, found)
    return found


@inlined
def _add_suspects(sums: np.ndarray, source: int, band: int, suspects: np.ndarray, found: int) -> int:
    for lane in range(LANES):
        excess = abs(sums[0, lane])
        if excess <= max(_SUSPECT_DIFFERENCE * sums[2, lane], 1.0):
            continue
        if excess > _SUSPECT_Z * np.sqrt(sums[1, lane]) and found < len(suspects):
            suspects[found, 0], suspects[found, 1], suspects[found, 2] = source, band, lane
            found += 1
    return found


@inlined
def _link(events: np.ndarray, row: int, buckets: np.ndarray) -> None:
    """Join an event to its case. One that is earlier than the case's last counts as simultaneous with it."""
    event = events[row]
    bucket = event["case"] % len(buckets)
    last = event["same_bucket"] = buckets[bucket]
    buckets[bucket] = row
    while last >= 0 and events[last]["case"] != event["case"]:
        last = events[last]["same_bucket"]
    event["following"] = event["covered"] = 0
    if last >= 0:
        before = events[last]
        before["following"] = row
        event["time"] = max(event["time"], before["time"])
        event["born"], event["opener"], event["previous"] = (
            before["born"],
            before["opener"],
            before["activity"],
        )


@inlined
def _close_trial(events: np.ndarray, row: int, band: int, hits: np.ndarray) -> int:
    """Set `hits` to the number of distinct activities in the band, by lane. Gives a bit for each lane hit."""
    seen, lanes = np.uint64(0), 0
    for lane in range(LANES):
        hits[lane] = 0
    opened, later = events[row], events[row]["following"]
    while later and events[later]["time"] - opened["time"] <= UPPER[band]:
        activity = events[later]["activity"]
        if activity == opened["activity"]:
            events[later]["covered"] |= 1 << band
        elif events[later]["time"] - opened["time"] > LOWER[band]:
            # A second hash tells apart most of the activities that share a lane.
            bit = np.uint64(1) << np.uint64((activity + 7 * (activity // LANES)) % 64)
            if not seen & bit or not hits[activity % LANES]:
                hits[activity % LANES] += 1
            seen |= bit
            lanes |= 1 << activity % LANES
        later = events[later]["following"]
    return lanes


@inlined
def _place_of(key: int, strata: np.ndarray) -> int:
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return int(np.int64(mixed % np.uint64(len(strata))))


@inlined
def _claim(stratum: np.void, key: int, event: np.void, renewed: np.ndarray) -> None:
    """Clear the counts of another key, and those from before a lane's reference was renewed."""
    counts = stratum["counts"]
    if stratum["key"] != key:
        stratum["key"] = key
        for lane in range(LANES):
            counts[0, lane] = counts[1, lane] = 0
    elif stratum["time"] < renewed[LANES]:
        whole = stratum["time"] < renewed[event["activity"] % LANES] <= event["time"]
        for lane in range(LANES):
            if whole or stratum["time"] < renewed[lane] <= event["time"]:
                counts[0, lane] = counts[1, lane] = 0
    stratum["time"] = event["time"]


@inlined
def _score(hits: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> None:
    """Add the trial's residual against its stratum to the running sums, then the trial to the stratum."""
    one, memory = np.float32(1), np.float32(_MEMORY)
    for lane in range(LANES):
        trials = np.float32(counts[1, lane])
        share = one / (trials + one)
        residual = (np.float32(hits[lane]) * trials - np.float32(counts[0, lane])) * share
        sums[0, lane] = memory * sums[0, lane] + residual
        sums[1, lane] = memory * memory * sums[1, lane] + residual * residual
        sums[2, lane] = memory * sums[2, lane] + trials * share
    for lane in range(LANES):
        halve = np.uint16(counts[1, lane] >= 1000)
        counts[0, lane] = (counts[0, lane] >> halve) + hits[lane]
        counts[1, lane] = (counts[1, lane] >> halve) + np.uint16(1)


@compiled
def outcomes(
    events: np.ndarray, lanes_hit: np.ndarray, rows: np.ndarray, band: int, lane: int, shared: bool
) -> np.ndarray:
    """For the events at `rows`: the time, case, two strata and hits of the trials that they opened.

    Bit k of the hits is set when the activity with the code `k * LANES + lane` occurred. Only if the lane is
    `shared` by several must the case be read again to tell which.
    """
    trials, count = np.empty((5, len(rows)), np.int64), 0
    for index, row in enumerate(rows):
        coming = rows[min(index + _AT_ONCE, len(rows) - 1)]
        prefetch(events, coming)
        prefetch(lanes_hit, coming)
        opened, later, hits = events[row], 0, lanes_hit[row] >> lane & 1
        if opened.covered >> band & 1:
            continue
        if shared and hits:
            later, hits = opened.following, 0
        while later and events[later]["time"] - opened["time"] <= UPPER[band]:
            activity = events[later]["activity"]
            if activity % LANES == lane and events[later]["time"] - opened["time"] > LOWER[band]:
                hits |= 1 << (activity // LANES)
            later = events[later]["following"]
        trials[0, count], trials[1, count] = opened["time"], opened["case"]
        trials[2, count], trials[3, count] = _strata_of(opened, band)
        trials[4, count] = hits
        count += 1
    return trials[:, :count]
