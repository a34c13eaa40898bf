"""The remembered transitions that begin with one activity."""

import numpy as np
from numpy.typing import NDArray

from streamer.attention.match import BLOCK, Keys
from streamer.forecast import waits
from streamer.forecast.fep.cohorts import BANDS, Cohorts, band_of
from streamer.forecast.fep.relevance import PERSISTENCE, persistence_of, relevance_of
from streamer.forecast.fep.traits import COORDINATES, SETS
from streamer.forecast.fep.transitions import KEY_WIDTH, NO_TRANSITIONS, TRANSITION, Transitions

STANDING = 8  # the part of a key's vector that its place on the shelf gives
_MOST_GATHERED = 16
_SHORT_MEMORY, _LONG_MEMORY = 8.0, 512.0  # in events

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
        self.version = self._surveyed = 0
        self._new_events: list[NDArray[np.float64]] = []
        self._new: list[Transitions] = []

    def __len__(self) -> int:
        return self.keys.size

    def note_events(self, times: NDArray[np.float64]) -> None:
        self._new_events.append(times)

    def offer(self, transitions: Transitions) -> None:
        self._new.append(transitions)

    @property
    def due(self) -> bool:
        """Settling costs as much for one transition as for hundreds, so a large shelf lets a few gather."""
        gathered = sum(len(each.facts) for each in self._new)
        return gathered > min(len(self) // 16, _MOST_GATHERED) or len(self._new_events) > 4 * _MOST_GATHERED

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
        self._new_events, self._new = [], []

    def shelve(self, new: Transitions, now: float, limit: int) -> None:
        """For transitions that have their serials, and that the cohorts have counted."""
        self.version += 1
        held = len(self)
        facts = np.concatenate([self.facts.view(_RAW), new.facts.view(_RAW)]).view(TRANSITION)
        age = self._age(facts, now)
        order = np.arange(min(len(facts), limit))
        if len(facts) > limit:
            # Survivors keep their columns, so that only newcomers are copied.
            survives = np.zeros(len(facts), bool)
            survives[np.argpartition(_dispensability(facts, age), limit)[:limit]] = True
            order[~survives[:limit]] = limit + np.flatnonzero(survives[limit:])
        self._rearrange(order, held, new)
        self.facts = facts.take(order)
        self.keys.label[: len(self)] = self.facts["next"]
        self._stand(age[order], now)
        self.wait_counts = np.bincount(self.keys.bin[: len(self)], minlength=waits.BINS)
        self.wait_shape = waits.shape_of(self.facts["wait"])
        if self.offered - self._surveyed >= (len(self) if len(self) == limit else len(self) // 4):
            recency = self.keys.vectors[KEY_WIDTH + 1, : len(self)]
            self.persistence = persistence_of(self.keys, np.argsort(-recency))
            self.relevance, self._surveyed = relevance_of(self.keys), self.offered

    def _age(self, facts: NDArray[np.void], now: float) -> NDArray[np.float64]:
        between = self.cohorts.count_by(now - facts["wait"]) - self.cohorts.count_by(facts["time"])
        return np.maximum(between, 0) + (self.offered - facts["serial"]) / 1024  # arrival breaks ties

    def _rearrange(self, order: NDArray[np.int64], held: int, new: Transitions) -> None:
        """Put transition `order[i]` in column `i`, counting the `held` ones first and then the new."""
        size, room = len(order), len(self.source)
        columns = [*self.keys.columns, self.source]
        if size + BLOCK > room:
            # Rows a power of two apart would evict one another from the CPU's caches.
            growth = (size * 5 // 4 // BLOCK + 2) * BLOCK + BLOCK // 2 - room
            columns = [np.concatenate([c, np.zeros((*c.shape[:-1], growth), c.dtype)], -1) for c in columns]
        moved = np.flatnonzero((order < held) & (order >= size))
        for column in columns if len(moved) else ():
            column[..., moved] = column[..., order[moved]]
        self.keys, self.source = Keys(size, *columns[:-1]), columns[-1]
        places = np.flatnonzero(order >= held)
        taken = order[places] - held
        self.keys.coordinates[:, places] = new.points.coordinates[taken].T
        self.keys.sets[:, places] = new.points.sets[taken].T
        self.keys.vectors[:KEY_WIDTH, places] = new.vectors[taken].T
        self.keys.bin[places] = waits.bin_of(new.facts["wait"][taken])
        self.source[places] = new.source[taken]

    def _stand(self, age: NDArray[np.float64], now: float) -> None:
        """Write what attention may weigh a key by, whatever the query.

        That is how recent it is, and the log factor that would give the shelf the same mix of waits as
        Kaplan-Meier finds, counting the cases that still wait.
        """
        standing, bands = self.keys.vectors[KEY_WIDTH:, : len(self)], band_of(self.keys.bin[: len(self)])
        newer = _ranks(now - self.facts["time"] + (self.offered - self.facts["serial"]) * 1e-7)
        recency = 1 / (1 + newer / _SHORT_MEMORY)
        standing[0], standing[1], standing[2] = 1, np.log(recency), -np.sqrt(newer / 256)
        standing[3] = -np.log1p(_ranks(age) / _SHORT_MEMORY) / 2
        for i, (memory, weights) in enumerate([(_SHORT_MEMORY, recency), (_LONG_MEMORY, None)]):
            fair, shelved = self.cohorts.waits(now, memory), np.bincount(bands, weights, BANDS)
            self.followed[i] = fair.sum()
            factor = (fair / max(self.followed[i], 1e-9) + 1e-3) / (shelved / shelved.sum() + 1e-3)
            standing[4 + i] = np.log(factor)[bands]
        label, fairness = self.keys.label[: len(self)], np.exp(standing[4:6])
        self.successors = np.array([np.bincount(label, w) for w in (recency**1.5 * fairness[0], fairness[1])])
        # A young stream has had little time to show its longest waits, and what is unexplained may be those.
        unexposed = 1 - self.cohorts.count_by(now - self.facts["wait"]) / self.cohorts.counts[-1]
        standing[6] = unexposed
        standing[7] = np.log1p((1 - self.followed[1]) * unexposed**2 / (np.mean(unexposed**2) + 0.01))


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float32]:
    ranks = np.empty(len(values), np.float32)
    ranks[np.argsort(values)] = np.arange(len(values))
    return ranks


def _dispensability(facts: NDArray[np.void], age: NDArray[np.float64]) -> NDArray[np.float64]:
    """Age times a lot that each transition draws once, so that survival falls as 1 / age.

    The newest transition to each successor goes last, however rare the successor.
    """
    lot = (facts["serial"] + 1) * 0.6180339887498949 % 1
    newest = np.zeros(facts["next"].max() + 1, np.int64)
    np.maximum.at(newest, facts["next"], facts["serial"])
    return age * lot * np.where(newest[facts["next"]] == facts["serial"], 1e-9, 1)
