"""What a case's history looks like at one event, in terms that mean the same in any process."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.attention.match import Points
from streamer.compiled import compiled
from streamer.events.batch import SECOND
from streamer.forecast.sequences import Sequences


class Trait(IntEnum):
    """Durations and counts are logarithms. From PREVIOUS on, traits are tags: equal or not."""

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


TRAITS = len(Trait)
SETS = 4  # the activities seen, seen twice, among the last 4 and among the last 10
TIE, ABSENT = -12.0, -16.0  # stand-ins for the logarithm of no time, and of no such event
_MONTH = 30.436875
_PERIOD = {Trait.HOUR: 24, Trait.HOUR_OF_WEEK: 168, Trait.DAY_OF_MONTH: _MONTH}

# Each trait with the difference beyond which two histories are simply unlike: for some, a fine and a coarse.
_COMPARED = [
    *((Trait.GAP, reach) for reach in (1, 8)),
    *((Trait.AGE, reach) for reach in (1, 6)),
    (Trait.EARLIER_GAP, 5),
    (Trait.TYPICAL_GAP, 3),
    (Trait.SINCE_SAME, 5),
    (Trait.ECHO_GAP, 4),
    *((trait, 1.5) for trait in (Trait.POSITION, Trait.OCCURRENCES, Trait.STREAK)),
    *((Trait.HOUR, reach) for reach in (2, 12)),
    (Trait.HOUR_OF_WEEK, 36),
    (Trait.DAY_OF_MONTH, 7),
    *((Trait.DAY, reach) for reach in (1, 60)),
    *((trait, 1) for trait in Trait if trait >= Trait.PREVIOUS),
]
_COLUMNS = np.array([trait for trait, _ in _COMPARED])
_REACH = np.array([reach for _, reach in _COMPARED], np.float32)
PERIODS = np.array([_PERIOD.get(trait, 1e12) / reach for trait, reach in _COMPARED], np.float32)
COORDINATES = len(_COMPARED)
DISTANCES = COORDINATES + SETS

# The traits that `Habits` reads, with the width of their classes. It also pairs the second with the next two.
_CUES = [
    (Trait.CASE, np.inf),  # one class for all
    (Trait.PREVIOUS, 1),
    (Trait.GAP, 3),
    (Trait.OCCURRENCES, 0.5),
    *((trait, 1) for trait in Trait if Trait.PREVIOUS < trait < Trait.CASE),
    *((Trait.GAP, 1.5), (Trait.AGE, 1), (Trait.AGE, 3)),
    *((trait, 3) for trait in (Trait.EARLIER_GAP, Trait.SINCE_SAME, Trait.ECHO_GAP)),
    *((Trait.POSITION, 0.3), (Trait.STREAK, 0.35)),
    *((Trait.HOUR, 2), (Trait.HOUR, 6), (Trait.HOUR_OF_WEEK, 24), (Trait.HOUR_OF_WEEK, 8)),
]
CUE_AXES = np.array([_COLUMNS.tolist().index(trait) for trait, _ in _CUES])
CUE_SCALES = _REACH[CUE_AXES] / np.array([width for _, width in _CUES], np.float32)


@dataclass(frozen=True)
class Traits:
    values: NDArray[np.float32]  # [events, TRAITS]
    sets: NDArray[np.int64]  # [events, SETS]

    @property
    def points(self) -> Points:
        return Points(self.values.take(_COLUMNS, 1) / _REACH, self.sets)


def describe(sequences: Sequences, events: NDArray[np.int64]) -> Traits:
    """The traits at `events`, which must ascend. Each depends on its run up to that event alone."""
    runs = sequences.offsets, sequences.activity, sequences.time, sequences.skipped, sequences.started
    return Traits(*_describe(*runs, events))


@compiled
def visits(offsets: Any, activity: Any, events: Any, activities: int) -> NDArray[np.float32]:
    """[events, 2, activities]: how often each activity has occurred in the run, and 1 / steps since."""
    out = np.zeros((len(events), 2, activities), np.float32)
    for row, event in enumerate(events):
        for i in range(offsets[np.searchsorted(offsets, event, "right") - 1], event + 1):
            out[row, 0, activity[i]] += 1
            out[row, 1, activity[i]] = 1 / (event + 1 - i)
    return out


@compiled
def _log_time(microseconds: int) -> float:
    return max(np.log(microseconds / SECOND), TIE + 1) if microseconds > 0 else TIE


@compiled
def _mix(tag: int, code: int) -> int:
    """Tags stay below 2**24, where float32 holds them exactly."""
    return (tag * 1_000_003 + (code + 7) * (code + 11) * 2_654_435_761) % 16_777_213


@compiled
def _describe(
    offsets: Any, activity: Any, time: Any, skipped: Any, started: Any, events: Any
) -> tuple[Any, Any]:
    values, sets = np.zeros((len(events), TRAITS), np.float32), np.zeros((len(events), SETS), np.int64)
    run = 0
    for row, event in enumerate(events):
        while offsets[run + 1] <= event:
            run += 1
        start, out = offsets[run], values[row]
        same = _describe_order(activity, start, event, out, sets[row])
        steps, now = event - start, time[event]
        out[Trait.GAP.value] = _log_time(now - time[event - 1]) if steps else ABSENT
        out[Trait.AGE.value] = _log_time(now - started[run])
        out[Trait.EARLIER_GAP.value] = _log_time(time[event - 1] - time[event - 2]) if steps > 1 else ABSENT
        recent = min(steps, 8)
        out[Trait.TYPICAL_GAP.value] = _log_time((now - time[event - recent]) // recent) if steps else ABSENT
        out[Trait.SINCE_SAME.value] = _log_time(now - time[same]) if same >= 0 else ABSENT
        out[Trait.ECHO_GAP.value] = _log_time(time[same + 1] - time[same]) if same >= 0 else ABSENT
        out[Trait.POSITION.value] = np.log(1 + steps + skipped[run])
        hours = now / (3600 * SECOND)
        out[Trait.HOUR.value] = hours % 24
        out[Trait.HOUR_OF_WEEK.value] = (hours + 72) % 168  # 1970 began on a Thursday
        out[Trait.DAY_OF_MONTH.value] = hours / 24 % _MONTH
        out[Trait.DAY.value] = hours / 24 - 18_000
        out[Trait.CASE.value] = started[run] % 16_777_213
    return values, sets


@compiled
def _describe_order(activity: Any, start: int, event: int, out: Any, sets: Any) -> int:
    """Fill in what the order of activities tells. Returns this activity's previous occurrence, or -1."""
    current = latest_other = activity[event]
    same, occurrences, streak, variety, others = -1, 0, 0, 0, 0
    seen = twice = counts = suffix = other_suffix = 0
    for back in range(event - start + 1):
        code = activity[event - back]
        bit = 1 << (code & 63)
        variety += seen & bit == 0
        twice |= seen & bit
        seen |= bit
        counts += ((code + 7) * (code + 11) * 2_654_435_761 >> 7) ** 2 >> 11 & 0xFFFFFF
        if code == current:
            occurrences += 1
            streak += streak == back
            same = event - back if occurrences == 2 else same
        if code != latest_other and others < 2:
            other_suffix, latest_other = _mix(other_suffix, code), code
            out[Trait.OTHER.value + others : Trait.OTHER_2.value + 1] = other_suffix
            others += 1
        if 0 < back <= 5:
            suffix = _mix(suffix, code)
            out[Trait.PREVIOUS.value + min(back - 1, 3) : Trait.PREVIOUS_5.value + 1] = suffix
        if back < 10:
            sets[2 + (back >= 4) :] = seen
    sets[0], sets[1] = seen, twice
    out[Trait.OCCURRENCES.value], out[Trait.STREAK.value] = np.log(occurrences), np.log(streak)
    out[Trait.STEPS_SINCE_SAME.value] = np.log(event - same) if same >= 0 else 5
    out[Trait.VARIETY.value] = np.log(variety)
    out[Trait.FIRST.value], out[Trait.COUNTS.value] = activity[start], counts % 16_777_213
    out[Trait.SEEN.value] = seen % 16_777_213
    out[Trait.ECHO.value] = activity[same + 1] if same >= 0 else -1
    return same
