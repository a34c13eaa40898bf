"""The remembered transitions that begin with one activity."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.attention.match import BLOCK, Keys, Points
from streamer.compiled import compiled
from streamer.forecast import waits
from streamer.forecast.fep.cohorts import Cohorts, band_of
from streamer.forecast.fep.relevance import PERSISTENCE, persistence_of, relevance_of
from streamer.forecast.fep.standing import LONG_MEMORY, SHORT_MEMORY, STANDING, write_standing
from streamer.forecast.fep.traits import COORDINATES, SETS
from streamer.forecast.fep.transitions import KEY_WIDTH, NO_TRANSITIONS, TRANSITION, Transitions

_MOST_BATCHES = 64  # whose events may wait to be counted
_MOST_PAUSES = 8
_RAW = f"V{TRANSITION.itemsize}"  # NumPy copies these many times faster than fields


class Shelf:
    """Keeps every recent transition and a thinning sample of older ones.

    Slow transitions are seen late, so neither the latest to begin nor the latest to finish are a fair
    sample. A transition's age here is the number of this activity's events, still waiting or not, that
    came after it and early enough to have shown a wait as long. Every wait has each age equally often.
    """

    def __init__(self) -> None:
        self.cohorts = Cohorts()
        self.offered = 0
        self.facts = np.empty(0, TRANSITION)
        self.source = np.empty(0, object)
        self.keys = Keys(
            0,
            np.empty((COORDINATES, 0), np.float32),
            np.empty((SETS, 0), np.int64),
            np.empty((KEY_WIDTH + STANDING, 0), np.float32),
            np.empty(0, np.int32),
            np.empty(0, np.int32),
        )
        self.relevance = relevance_of(self.keys)
        self.persistence = np.zeros(PERSISTENCE, np.float32)
        self.successors = np.zeros((2, 1))  # weighted counts, by the short and the long memory
        self.wait_shape = waits.EVEN_SHAPE
        self.followed = [0.0, 0.0]  # the chance that another event comes, by the short and the long memory
        self.wait_counts = np.zeros(waits.BINS, np.int64)
        self.version = self._drift_measured = self._surveyed = self._gathered = 0
        self._new_events: list[NDArray[np.float64]] = []
        self._new: list[Transitions] = []

    def __len__(self) -> int:
        return self.keys.size

    def note_events(self, times: NDArray[np.float64]) -> None:
        self._new_events.append(times)

    def offer(self, transitions: Transitions) -> None:
        self._new.append(transitions)
        self._gathered += len(transitions.facts)

    @property
    def due(self) -> bool:
        """Settling costs as much for one transition as for hundreds, so a large shelf lets a few gather."""
        patience = max(len(self) // 16, min(self.offered // 128, len(self) // 2))
        return self._gathered > patience or len(self._new_events) > _MOST_BATCHES

    def settle(self, now: float, limit: int) -> None:
        """Take in what has gathered, and keep the `limit` transitions that best earn a place."""
        if self._new_events:
            self.cohorts.add_events(np.concatenate(self._new_events))
        if self._new or len(self) > limit:
            new = Transitions.concat(self._new or [NO_TRANSITIONS])
            new.facts["serial"] = self.offered + np.arange(len(new.facts))
            self.offered += len(new.facts)
            self.cohorts.add_transitions(new.facts["time"], waits.bin_of(new.facts["wait"]))
            self.shelve(new, now, limit)
        self._new_events, self._new, self._gathered = [], [], 0

    def shelve(self, new: Transitions, now: float, limit: int) -> None:
        """For transitions that have their serials, and that the cohorts have counted."""
        self.version += 1
        held = len(self)
        facts = np.concatenate([self.facts.view(_RAW), new.facts.view(_RAW)]).view(TRANSITION)
        exposed = self.cohorts.count_by(now - facts["wait"])
        between = np.maximum(exposed - self.cohorts.count_by(facts["time"]), 0)
        age = between + (self.offered - facts["serial"]) / 1024  # arrival breaks ties
        order = _survivors(facts, age, limit)
        self._rearrange(order, held, new)
        self.facts = facts = facts.take(order)
        newest_first = (now - facts["time"] + (self.offered - facts["serial"]) * 1e-7).argsort()
        fair = self.cohorts.waits(now, (SHORT_MEMORY, LONG_MEMORY))
        self.followed = fair.sum(axis=1).tolist()
        self.successors = write_standing(
            self.keys.vectors[KEY_WIDTH:],
            band_of(self.keys.bin[: len(self)]),
            self.keys.label[: len(self)],
            newest_first,
            age[order].argsort(),
            fair,
            1 - exposed[order] / self.cohorts.counts[-1],
        )
        self.wait_counts = np.bincount(self.keys.bin[: len(self)], minlength=waits.BINS)
        self.wait_shape = waits.shape_of(self.facts["wait"])
        pause = len(self) if len(self) == limit else len(self) // 2
        if self.offered - self._drift_measured >= pause:
            self.persistence, self._drift_measured = persistence_of(self.keys, newest_first), self.offered
            # Which likenesses matter changes far more slowly than the outcomes do.
            if self.offered - self._surveyed >= min(self.offered // 8, _MOST_PAUSES * pause):
                self.relevance, self._surveyed = relevance_of(self.keys), self.offered

    def _rearrange(self, order: NDArray[np.int64], held: int, new: Transitions) -> None:
        """Put transition `order[i]` in column `i`, counting the `held` ones first and then the new."""
        size, room = len(order), len(self.source)
        columns = [*self.keys.columns, self.source]
        if size + BLOCK > room:
            # Rows a power of two apart would evict one another from the CPU's caches.
            growth = (size * 5 // 4 // BLOCK + 2) * BLOCK + BLOCK // 2 - room
            columns = [np.concatenate([c, np.zeros((*c.shape[:-1], growth), c.dtype)], -1) for c in columns]
        if size < held:
            moved = np.flatnonzero((order < held) & (order >= size))
            for column in columns:
                column[..., moved] = column[..., order[moved]]
        self.keys, self.source = Keys(size, *columns[:-1]), columns[-1]
        places = (order >= held).nonzero()[0]
        taken = order[places] - held
        _copy_in(self.keys, places, taken, new.points, new.vectors)
        self.keys.label[places], self.source[places] = new.facts["next"][taken], new.source[taken]
        self.keys.bin[places] = waits.bin_of(new.facts["wait"][taken])


def _survivors(facts: NDArray[np.void], age: NDArray[np.float64], limit: int) -> NDArray[np.int64]:
    """Which transition each column gets. Survivors keep theirs, so that only newcomers are copied."""
    order = np.arange(min(len(facts), limit))
    if len(facts) > limit:
        survives = np.ones(len(facts), bool)
        survives[_dispensability(facts, age, facts["next"].max() + 1).argpartition(limit)[limit:]] = False
        order[~survives[:limit]] = limit + survives[limit:].nonzero()[0]
    return order


@compiled
def _dispensability(facts: Any, age: Any, activities: int) -> Any:
    """Age times a lot that each transition draws once, so that survival falls as 1 / age.

    The newest transition to each successor goes last, however rare the successor.
    """
    newest, result = np.zeros(activities, np.int64), np.zeros(len(facts))
    for fact in facts:
        newest[fact.next] = max(newest[fact.next], fact.serial)
    for i, fact in enumerate(facts):
        lot = (fact.serial + 1) * 0.6180339887498949
        result[i] = age[i] * (lot - np.floor(lot)) * (1e-9 if newest[fact.next] == fact.serial else 1.0)
    return result


@compiled
def _copy_in(keys: Keys, places: Any, rows: Any, points: Points, vectors: Any) -> None:
    for i, row in enumerate(rows):
        for axis in range(COORDINATES):
            keys.coordinates[axis, places[i]] = points.coordinates[row, axis]
        for axis in range(SETS):
            keys.sets[axis, places[i]] = points.sets[row, axis]
        for axis in range(KEY_WIDTH):
            keys.vectors[axis, places[i]] = vectors[row, axis]
