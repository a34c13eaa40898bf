"""What a case's history looks like at one event, in terms that mean the same in any process."""

from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled, inlined

if TYPE_CHECKING:  # importing it would make every change to events recompile FEP's loops
    from streamer.forecast.sequences import Sequences

SECOND = 1_000_000


class Feature(IntEnum):
    """Durations and counts are logarithms. From PREVIOUS on, features are tags: equal or not."""

    GAP = 0
    AGE = 1
    EARLIER_GAP = 2
    TYPICAL_GAP = 3
    SINCE_SAME = 4  # the time since this activity last occurred in the case
    ECHO_GAP = 5  # the wait that followed it then
    POSITION = 6
    OCCURRENCES = 7
    STREAK = 8
    STEPS_SINCE_SAME = 9
    VARIETY = 10
    HOUR = 11
    HOUR_OF_WEEK = 12
    DAY_OF_MONTH = 13
    DAY = 14
    PREVIOUS = 15
    PREVIOUS_2 = 16
    PREVIOUS_3 = 17
    PREVIOUS_5 = 18
    OTHER = 19  # the latest activity that differs from this one
    OTHER_2 = 20
    FIRST = 21
    COUNTS = 22
    SEEN = 23
    ECHO = 24  # the activity that followed this one last time
    CASE = 25


FEATURES = len(Feature)
SETS = 4  # the activities seen, seen twice, among the last 4 and among the last 10
TIE, ABSENT = -12.0, -16.0  # stand-ins for the logarithm of no time, and of no such event
_MONTH = 30.436875
_LOGS = np.log(np.arange(256).clip(1))
_PERIOD = {Feature.HOUR: 24, Feature.HOUR_OF_WEEK: 168, Feature.DAY_OF_MONTH: _MONTH}

# Each feature with the difference beyond which two histories are simply unlike: for some, fine and coarse.
_COMPARED = [
    *((Feature.GAP, reach) for reach in (1, 8)),
    *((Feature.AGE, reach) for reach in (1, 6)),
    (Feature.EARLIER_GAP, 5),
    (Feature.TYPICAL_GAP, 3),
    (Feature.SINCE_SAME, 5),
    (Feature.ECHO_GAP, 4),
    *((feature, 1.5) for feature in (Feature.POSITION, Feature.OCCURRENCES, Feature.STREAK)),
    *((Feature.HOUR, reach) for reach in (2, 12)),
    (Feature.HOUR_OF_WEEK, 36),
    (Feature.DAY_OF_MONTH, 7),
    *((Feature.DAY, reach) for reach in (1, 60)),
    *((feature, 1) for feature in Feature if feature >= Feature.PREVIOUS),
]
_COLUMNS = np.array([feature for feature, _ in _COMPARED])
_REACH = np.array([reach for _, reach in _COMPARED], np.float32)
PERIODS = np.array([_PERIOD.get(feature, 1e12) / reach for feature, reach in _COMPARED], np.float32)
COORDINATES = len(_COMPARED)
HISTORY_DISTANCES = COORDINATES + SETS

# An attribute is its value's 32 bits, and above them whether this event changed it.
UNCHANGED, CHANGED, FIRST_STATED = range(3)
VALUE_BITS, MISSING_NUMBER = 0xFFFF_FFFF, 0x7FC0_0000  # a missing label is 0


class Features(NamedTuple):
    """One row per event."""

    values: NDArray[np.float32]  # [events, FEATURES], which the Transformer reads
    coordinates: NDArray[np.float32]  # [events, COORDINATES]: the compared features, in units of their reach
    sets: NDArray[np.int64]  # [events, SETS]
    attributes: NDArray[np.int64]  # [events, labels + numbers]


def describe(sequences: "Sequences", events: NDArray[np.int64]) -> Features:
    """The features at `events`, which must ascend. Each depends on its run up to that event alone."""
    runs = sequences.offsets, sequences.activity, sequences.time, sequences.skipped, sequences.started
    return _describe(*runs, sequences.labels, sequences.numbers, events)


def axis_of(feature: Feature, width: float) -> tuple[int, float]:
    """The coordinate that holds a feature, and the factor that turns it into classes of this width."""
    axis = _COLUMNS.tolist().index(feature)
    return axis, _REACH[axis] / np.float32(width)


@inlined
def _log_time(microseconds: int) -> float:
    return max(np.log(microseconds / SECOND), TIE + 1) if microseconds > 0 else TIE


@inlined
def _log_count(count: int) -> float:
    return float(_LOGS[count] if count < len(_LOGS) else np.log(count))


@inlined
def _within(amount: float, period: float) -> float:
    """As `%`, which takes ten times as long."""
    return float(amount - np.floor(amount / period) * period)


@inlined
def _mix(tag: int, code: int) -> int:
    """Tags stay below 2**24, where float32 holds them exactly."""
    return (tag * 1_000_003 + (code + 7) * (code + 11) * 2_654_435_761) % 16_777_213


@compiled
def _describe(
    offsets: Any, activity: Any, time: Any, skipped: Any, started: Any, labels: Any, numbers: Any, events: Any
) -> Features:
    values, sets = np.zeros((len(events), FEATURES), np.float32), np.zeros((len(events), SETS), np.int64)
    coordinates = np.empty((len(events), COORDINATES), np.float32)
    attributes = np.empty((len(events), labels.shape[1] + numbers.shape[1]), np.int64)
    runs, features = (
        (offsets, activity, time, skipped, started),
        Features(values, coordinates, sets, attributes),
    )
    _describe_each(runs, labels, numbers, events, features)
    return features


@inlined
def _describe_each(runs: Any, labels: Any, numbers: Any, events: Any, features: Features) -> None:
    """Apart from what allocates, so that numba counts no references to each row."""
    (offsets, activity, time, skipped, started), (values, coordinates, sets, attributes) = runs, features
    run = 0
    for row, event in enumerate(events):
        while offsets[run + 1] <= event:
            run += 1
        start, out = offsets[run], values[row]
        same = _describe_order(activity, start, event, out, sets[row])
        steps, now = event - start, time[event]
        out[Feature.GAP.value] = _log_time(now - time[event - 1]) if steps else ABSENT
        out[Feature.AGE.value] = _log_time(now - started[run])
        out[Feature.EARLIER_GAP.value] = _log_time(time[event - 1] - time[event - 2]) if steps > 1 else ABSENT
        recent = min(steps, 8)
        out[Feature.TYPICAL_GAP.value] = (
            _log_time((now - time[event - recent]) // recent) if steps else ABSENT
        )
        out[Feature.SINCE_SAME.value] = _log_time(now - time[same]) if same >= 0 else ABSENT
        out[Feature.ECHO_GAP.value] = _log_time(time[same + 1] - time[same]) if same >= 0 else ABSENT
        out[Feature.POSITION.value] = _log_count(1 + steps + skipped[run])
        hours = now / (3600 * SECOND)
        out[Feature.HOUR.value] = _within(hours, 24)
        out[Feature.HOUR_OF_WEEK.value] = _within(hours + 72, 168)  # 1970 began on a Thursday
        out[Feature.DAY_OF_MONTH.value] = _within(hours / 24, _MONTH)
        out[Feature.DAY.value] = hours / 24 - 18_000
        out[Feature.CASE.value] = started[run] % 16_777_213
        for axis in range(COORDINATES):
            coordinates[row, axis] = out[_COLUMNS[axis]] / _REACH[axis]
        for field in range(attributes.shape[1]):
            value, change = _bits(labels, numbers, event, field), FIRST_STATED
            if steps:
                change = UNCHANGED if value == _bits(labels, numbers, event - 1, field) else CHANGED
            attributes[row, field] = value | change << 32


@inlined
def _bits(labels: Any, numbers: Any, event: int, field: int) -> int:
    if field < labels.shape[1]:
        return int(np.int64(labels[event, field]))
    number = numbers[event, field - labels.shape[1]]
    return MISSING_NUMBER if np.isnan(number) else int(np.int64(np.float32(number + 0.0).view(np.uint32)))


@inlined
def _describe_order(activity: Any, start: int, event: int, out: Any, sets: Any) -> int:
    """Fill in what the order of activities tells. Returns this activity's previous occurrence, or -1."""
    current = latest_other = activity[event]
    same, occurrences, streak, variety, others = -1, 0, 0, 0, 0
    seen = twice = lately = counts = suffix = other_suffix = 0
    for earlier in range(start, event + 1):  # without branches, since a window can be long
        code = activity[np.uint64(earlier)]
        bit = 1 << (code & 63)
        variety += seen & bit == 0
        twice |= seen & bit
        seen |= bit
        counts += ((code + 7) * (code + 11) * 2_654_435_761 >> 7) ** 2 >> 11 & 0xFFFFFF
        occurrences += code == current
        same = earlier if code == current and earlier < event else same
    for back in range(event - start + 1):
        if back >= 10 and others == 2:
            break
        code = activity[event - back]
        streak += code == current and streak == back
        if code != latest_other and others < 2:
            other_suffix, latest_other = _mix(other_suffix, code), code
            out[Feature.OTHER.value + others] = out[Feature.OTHER_2.value] = other_suffix
            others += 1
        if 0 < back <= 5:
            suffix = _mix(suffix, code)
            for feature in range(Feature.PREVIOUS.value + min(back - 1, 3), Feature.PREVIOUS_5.value + 1):
                out[feature] = suffix
        if back < 10:
            lately |= 1 << (code & 63)
            sets[2 + (back >= 4)] = sets[3] = lately
    sets[0], sets[1] = seen, twice
    out[Feature.OCCURRENCES.value], out[Feature.STREAK.value] = _log_count(occurrences), _log_count(streak)
    out[Feature.STEPS_SINCE_SAME.value] = _log_count(event - same) if same >= 0 else 5
    out[Feature.VARIETY.value] = _log_count(variety)
    out[Feature.FIRST.value], out[Feature.COUNTS.value] = activity[start], counts % 16_777_213
    out[Feature.SEEN.value] = seen % 16_777_213
    out[Feature.ECHO.value] = activity[same + 1] if same >= 0 else -1
    return same
