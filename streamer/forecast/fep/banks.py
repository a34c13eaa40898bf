"""Memory banks: for each activity, a bounded sample of the transitions that began with it.

A bank keeps every recent transition, and older ones with a chance that falls as 1 / age. Age counts from the
event that a transition began with, so a batch of slow ones that all finish at once cannot flush the rest.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.attention.match import Keys
from streamer.attention.simd import LANES, aligned
from streamer.compiled import compiled, inlined
from streamer.forecast import waits
from streamer.forecast.fep.attributes import FieldState, coordinate_of
from streamer.forecast.fep.cohorts import COHORTS, age_of
from streamer.forecast.fep.features import COORDINATES, HISTORY_DISTANCES, SETS, Features
from streamer.forecast.fep.recency import (
    PERSISTENCE,
    RECENCY,
    RECENT,
    ranks,
    write_persistence,
    write_recency,
)
from streamer.forecast.waits import BINS, shape_of_ordered

KEY_WIDTH = 8  # the part of a key's vector that the Transformer gives
ATTRIBUTE_AXES = 8  # of all that the fields offer, a bank compares those that matter most to it
DISTANCES = HISTORY_DISTANCES + ATTRIBUTE_AXES
STATISTICS = 7  # of each distance; `relevance.py` says which
BANK = np.dtype(
    [
        ("start", "<i8"),  # its first column
        ("room", "<i8"),
        ("size", "<i8"),  # the transitions that queries see
        ("held", "<i8"),  # those, and after them the ones that wait for the next rebuild
        ("offered", "<i8"),
        ("new_events", "<i8"),  # since the last rebuild
        ("surveyed", "<i8"),  # what had been offered when relevance was last measured
        ("version", "<i8"),
        ("horizon", "<f8"),  # the age up to which it has dropped nothing
        ("axes", "<i8", ATTRIBUTE_AXES),  # as `coordinate_of` numbers them; -1 for none
        ("followed", "<f4", 2),  # the chance that another event comes, in the short and the long run
        ("waiting", "<f4"),  # the share of recent transitions that have yet to finish
        ("persistence", "<f4", PERSISTENCE),
        ("relevance", "<f4", (DISTANCES, STATISTICS)),
        ("waits", "<f4", (2, BINS)),  # shares of the transitions held, and of the recent mix
    ],
    align=True,
)
TRANSITION = np.dtype(
    [
        ("time", "<f8"),  # of the event that it begins with, in seconds
        ("started", "<f8"),  # of its case's first event
        ("wait", "<f8"),
        ("serial", "<i8"),  # how many transitions the bank had been offered before
        ("history", "<i8"),  # where its case's events so far lie in the context's `Histories`
        ("length", "<i8"),
    ]
)
_LEAST_ROOM = 2 * LANES


class Banks(NamedTuple):
    """All banks share the arrays that have a column per transition, and each has a stretch of them."""

    table: NDArray[np.void]  # [activities] of BANK
    cohorts: NDArray[np.void]  # [activities] of COHORTS
    wait_shapes: NDArray[np.float64]  # [activities, BINS, points]
    keys: Keys
    weights: NDArray[np.float32]  # [4, columns], as `recency.py` names them
    transitions: NDArray[np.void]  # [columns] of TRANSITION
    attributes: NDArray[np.int64]  # [fields, columns]

    def widened(self, activities: int) -> "Banks":
        more = np.zeros(activities - len(self.table), BANK)
        more["axes"], more["horizon"] = -1, np.inf
        return self._replace(
            table=np.concatenate([self.table, more], dtype=BANK),
            cohorts=np.concatenate([self.cohorts, np.zeros(len(more), COHORTS)], dtype=COHORTS),
            wait_shapes=np.concatenate([self.wait_shapes, np.tile(waits.EVEN_SHAPE, (len(more), 1, 1))]),
        )

    def with_room(self, activity: int, room: int) -> "Banks":
        """Move a bank to a longer stretch, after all others."""
        banks, bank = self, self.table[activity]
        start, room = int((self.table["start"] + self.table["room"]).max()), -(-room // LANES) * LANES
        if start + room + LANES > len(self.transitions):
            # An odd number of cache lines a row, or the rows would evict one another.
            banks = self._lengthened(2 * (start + room) + LANES)
        for array in banks._columns:
            array[..., start : start + bank["held"]] = array[..., bank["start"] :][..., : bank["held"]]
        bank["start"], bank["room"] = start, room
        bank["version"] += 1
        return banks

    def held_columns(self) -> NDArray[np.int64]:
        """Bank after bank."""
        start, held = self.table["start"], self.table["held"]
        return np.repeat(start - held.cumsum() + held, held) + np.arange(held.sum())

    @property
    def _columns(self) -> list[NDArray[Any]]:
        return [*self.keys, self.weights, self.transitions, self.attributes]

    def _lengthened(self, columns: int) -> "Banks":
        *keys, weights, transitions, attributes = (
            aligned(np.concatenate([a, np.zeros((*a.shape[:-1], columns - a.shape[-1]), a.dtype)], -1))
            for a in self._columns
        )
        return Banks(
            self.table, self.cohorts, self.wait_shapes, Keys(*keys), weights, transitions, attributes
        )


def new_banks(fields: int) -> Banks:
    keys = Keys(
        np.zeros((COORDINATES, LANES), np.float32),
        np.zeros((SETS, LANES), np.int64),
        np.zeros((ATTRIBUTE_AXES if fields else 0, LANES), np.float32),
        np.zeros((KEY_WIDTH + RECENCY, LANES), np.float32),
        np.zeros(LANES, np.int32),
        np.zeros(LANES, np.int32),
    )
    return Banks(
        np.zeros(0, BANK),
        np.zeros(0, COHORTS),
        np.zeros((0, *waits.EVEN_SHAPE.shape)),
        keys,
        np.zeros((4, LANES), np.float32),
        np.zeros(LANES, TRANSITION),
        np.zeros((fields, LANES), np.int64),
    )


@inlined
def room_wanted(needed: int, limit: int) -> int:
    """A full bank has room for half as many again, which wait there for its next rebuild."""
    return min(max(3 * needed, _LEAST_ROOM), limit + limit // 2 + 1)


@inlined
def append(
    banks: Banks, activity: int, fields: FieldState, features: Features, vectors: Any, row: int
) -> int:
    """Put a transition's key after those that a bank holds, and give its column."""
    bank, keys = banks.table[activity], banks.keys
    column = bank.start + bank.held
    bank.held += 1
    for axis in range(COORDINATES):
        keys.coordinates[axis, column] = features.coordinates[row, axis]
    for axis in range(SETS):
        keys.sets[axis, column] = features.sets[row, axis]
    for axis in range(KEY_WIDTH):
        keys.vectors[axis, column] = vectors[row, axis]
    for field in range(len(banks.attributes)):
        banks.attributes[field, column] = features.attributes[row, field]
    for place in range(len(keys.attributes)):
        axis = bank.axes[place]
        keys.attributes[place, column] = (
            coordinate_of(fields, features.attributes, row, axis) if axis >= 0 else 0
        )
    return int(column)


@inlined
def is_due(bank: Any) -> bool:
    """A rebuild costs as much for one new transition as for a hundred, so a large bank lets some gather."""
    patience = max(bank.size // 12, min(bank.offered // 20, bank.size // 2))
    return bool(bank.held - bank.size > patience or (bank.size and bank.new_events > 4 * patience + 16))


@compiled
def rebuild(banks: Banks, activity: int, now: float, limit: int, by_case: bool) -> None:
    """Keep the `limit` transitions that best earn a place, and weigh them as of `now`.

    `by_case` is for whole cases that are offered one after another. Their latest transitions are those of
    the slowest cases, so the latest cases' are kept as well.
    """
    bank, cohorts, start = banks.table[activity], banks.cohorts[activity], banks.table[activity].start
    ages = np.empty(bank.held)
    for key in range(bank.held):
        ages[key] = age_of(cohorts, banks.transitions[start + key].time)
    if bank.held > limit:
        _prune(banks, bank, ages, limit, by_case)
    size = bank.size = bank.held
    bank.new_events = 0
    bank.version += 1
    if not size:
        return
    transitions = banks.transitions[start : start + size]
    labels, bins = banks.keys.label[start : start + size], banks.keys.bin[start : start + size]
    features = banks.keys.vectors[KEY_WIDTH:]
    by_time = write_recency(bank, cohorts, transitions, bins, ages, now, features, banks.weights)
    for bin in range(BINS):
        bank.waits[0, bin] = bank.waits[1, bin] = 0
    seconds, ordered = np.empty(size), np.empty(size)
    for key in range(size):
        bank.waits[0, bins[key]] += 1 / size
        bank.waits[1, bins[key]] += banks.weights[RECENT, start + key]
        seconds[key] = transitions[key].wait
    write_persistence(bank, labels, bins, by_time, len(banks.table))
    for key, rank in enumerate(ranks(seconds)):
        ordered[rank] = seconds[key]
    shape_of_ordered(ordered, banks.wait_shapes[activity])


@compiled
def _prune(banks: Banks, bank: Any, ages: Any, limit: int, by_case: bool) -> None:
    """Drop by age times a lot that each transition draws once. Each successor's newest goes last."""
    transitions, labels = banks.transitions[bank.start :], banks.keys.label[bank.start :]
    newest, dispensable = np.zeros(len(banks.table), np.int64), np.empty(bank.held)
    for key in range(bank.held):
        newest[labels[key]] = max(newest[labels[key]], transitions[key].serial)
    for key in range(bank.held):
        serial = transitions[key].serial
        age = min(ages[key], bank.offered - serial) if by_case else ages[key]
        lot = (serial + 1) * 0.6180339887498949 % 1
        dispensable[key] = (age + 1) * lot * (1e-9 if newest[labels[key]] == serial else 1.0)
    order, free = ranks(dispensable), 0
    for key in range(bank.held):
        if order[key] == limit:
            bank.horizon = max(dispensable[key], 1.0)
        if key >= limit and order[key] < limit:  # survivors stay where they are, so only newcomers move
            while order[free] < limit:
                free += 1
            _move(banks, bank.start + key, bank.start + free)
            ages[free] = ages[key]
            free += 1
    bank.held = limit


@inlined
def _move(banks: Banks, source: int, target: int) -> None:
    keys = banks.keys
    for floats in (keys.coordinates, keys.attributes, keys.vectors[:KEY_WIDTH]):
        for axis in range(len(floats)):
            floats[axis, target] = floats[axis, source]
    for integers in (keys.sets, banks.attributes):
        for axis in range(len(integers)):
            integers[axis, target] = integers[axis, source]
    keys.label[target], keys.bin[target] = keys.label[source], keys.bin[source]
    banks.transitions[target] = banks.transitions[source]
