"""Everything that FEP has observed of a process: a bounded shelf per activity, and a few tallies."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.events.batch import SECOND
from streamer.forecast import waits
from streamer.forecast.fep.habits import ROWS, Habits
from streamer.forecast.fep.shelf import Shelf
from streamer.forecast.fep.traits import describe
from streamer.forecast.fep.transitions import TRANSITION, Transitions
from streamer.forecast.sequences import Sequences

SHELF_LIMIT = 1024
TOTAL_LIMIT = 65_536
_RECENT = 300  # transitions over which the recent tally fades to 1/e
COUNT, RECENT, REPEATS = range(3)


@dataclass(frozen=True)
class Lesson:
    """What a stretch of the stream showed."""

    event_activity: NDArray[np.int32]  # every new event, whether or not another has followed it
    event_time: NDArray[np.float64]
    activity: NDArray[np.int32]  # the one that each transition begins with
    repeat: NDArray[np.bool_]  # whether it leads to an activity that its case had had
    transitions: Transitions

    @classmethod
    def of(
        cls,
        sequences: Sequences,
        events: NDArray[np.int64],
        observed: NDArray[np.int64],
        vectors: NDArray[np.float32],
        source: NDArray[Any],
    ) -> "Lesson":
        """`observed` are the events that complete a transition."""
        activity, time = sequences.activity, sequences.time
        facts = np.zeros(len(observed), TRANSITION)
        facts["time"], facts["next"] = time[observed - 1] / SECOND, activity[observed]
        facts["wait"] = sequences.gap_before(observed)
        transitions = Transitions(facts, describe(sequences, observed - 1).points, vectors, source)
        repeat = _repeats(activity, observed, sequences.position[observed])
        return cls(activity[events], time[events] / SECOND, activity[observed - 1], repeat, transitions)


def groups(codes: NDArray[np.int32]) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """Each code with the rows that hold it."""
    order = np.argsort(codes, kind="stable")
    counts = np.bincount(codes)
    bounds = [0, *counts.cumsum().tolist()]
    for code in counts.nonzero()[0].tolist():
        yield code, order[bounds[code] : bounds[code + 1]]


class Context:
    """A query attends to the shelf of its own latest activity, so its cost never grows with the stream."""

    def __init__(
        self, shelf_limit: int = SHELF_LIMIT, total_limit: int = TOTAL_LIMIT, habit_rows: int = ROWS
    ) -> None:
        self._limits = shelf_limit, total_limit, habit_rows
        self.habits = Habits(habit_rows)
        self.shelf_limit, self._total_limit = shelf_limit, total_limit
        self.shelves: defaultdict[int, Shelf] = defaultdict(Shelf)
        self.tallies = np.zeros((3, 1))  # COUNT, RECENT and REPEATS of each activity as a successor
        self.wait_counts = np.zeros(waits.BINS)
        self.now = 0.0

    @property
    def support(self) -> int:
        return int(self.wait_counts.sum())

    @property
    def activities(self) -> int:
        return self.tallies.shape[1]

    def emptied(self) -> "Context":
        return Context(*self._limits)

    def widen(self, activities: int) -> None:
        if activities > self.activities:
            self.tallies = np.pad(self.tallies, ((0, 0), (0, activities - self.activities)))

    def learn(self, lesson: Lesson, live: bool = True, only: NDArray[np.int32] | None = None) -> None:
        """`live` is false for a stored history. With `only`, other activities are merely tallied."""
        if not len(lesson.event_time):
            return
        # A high rank, not the maximum: one event from the far future must not age everything else.
        self.now = float(np.sort(lesson.event_time)[-1 - len(lesson.event_time) // 500])
        touched = set()
        for code, rows in groups(lesson.event_activity):
            if only is None or code in only:
                self.shelves[code].note_events(lesson.event_time[rows])
                touched.add(code)
        for code, rows in groups(lesson.activity):
            if only is None or code in only:
                self.shelves[code].offer(lesson.transitions.take(rows))
                touched.add(code)
        if len(lesson.activity):
            self._tally(lesson)
            self._form_habits(lesson, live, only)
        self._settle([self.shelves[code] for code in touched if self.shelves[code].due])

    def settle(self) -> None:
        """Put everything that has been learned on the shelves."""
        self._settle(list(self.shelves.values()))

    def _settle(self, shelves: list[Shelf]) -> None:
        for shelf in shelves:
            shelf.settle(self.now, self.shelf_limit)
        # With very many activities, the fullest shelves give way.
        if shelves and self.shelf_limit > 1 and sum(map(len, self.shelves.values())) > self._total_limit:
            self.shelf_limit = self.shelf_limit * 3 // 4
            self.settle()

    def _form_habits(self, lesson: Lesson, live: bool, only: NDArray[np.int32] | None) -> None:
        facts = lesson.transitions.facts
        # A history's last transitions to finish are its slowest, so it is taken case by case instead.
        order = np.argsort(facts["time"] + facts["wait"], kind="stable") if live else np.arange(len(facts))
        order = order if only is None else order[np.isin(lesson.activity[order], only)]
        if len(order):
            self.habits.learn(
                lesson.activity[order], lesson.transitions.points.take(order), facts.take(order)
            )

    def _tally(self, lesson: Lesson) -> None:
        facts = lesson.transitions.facts
        self.widen(facts["next"].max() + 1)
        self.wait_counts += np.bincount(waits.bin_of(facts["wait"]), minlength=waits.BINS)
        fade = np.empty(len(facts))
        fade[np.argsort(facts["time"] + facts["wait"], kind="stable")] = np.arange(len(facts))[::-1]
        self.tallies[RECENT] *= np.exp(-len(facts) / _RECENT)
        for tally, weights in zip(self.tallies, (None, np.exp(-fade / _RECENT), lesson.repeat), strict=True):
            tally += np.bincount(facts["next"], weights, len(tally))


@compiled
def _repeats(activity: Any, events: Any, positions: Any) -> NDArray[np.bool_]:
    repeat = np.zeros(len(events), np.bool_)
    for row, event in enumerate(events):
        for earlier in range(event - positions[row], event):
            repeat[row] |= activity[earlier] == activity[event]
    return repeat
