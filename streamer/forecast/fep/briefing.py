"""What the network is told about a batch of queries, beside what it finds by attending."""

from dataclasses import dataclass
from math import log1p
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from streamer.attention.graphs import upload
from streamer.attention.match import Points
from streamer.forecast import waits
from streamer.forecast.fep.context import COUNT, RECENT, REPEATS, Context, groups
from streamer.forecast.fep.relevance import PERSISTENCE
from streamer.forecast.fep.shelf import Shelf
from streamer.forecast.fep.traits import ABSENT, TIE, Trait, Traits, describe, visits
from streamer.forecast.sequences import Sequences

SHORTLIST = 12
SITUATION = 5 + PERSISTENCE
_EMPTY = Shelf()
_MOST_TRUST, _HALF_TRUSTED_AFTER = 0.7, 300


class Told(NamedTuple):
    """A is the number of activities. Rows of zeros may pad any of these."""

    shelf: Tensor  # [queries] which of the shelves each reads
    visits: Tensor  # [queries, 2, A]
    echo: Tensor  # [queries] the activity that followed last time, or -1
    own_waits: Tensor  # [queries, 2, BINS]: the latest gap, and the one that followed last time
    habit_next: Tensor  # [queries, A] shares
    habit_waits: Tensor  # [queries, BINS] shares
    relevance: Tensor  # [shelves, DISTANCES, STATISTICS]
    situation: Tensor  # [shelves, SITUATION]
    successors: Tensor  # [shelves, 2, A] shares, lately and in the long run
    shortlist: Tensor  # [shelves, SHORTLIST] the likeliest successors, which get a second look
    shelf_waits: Tensor  # [shelves, BINS] shares
    overall: Tensor  # [3, A]: each activity's share, its recent share, and how often it is a repeat
    overall_waits: Tensor  # [BINS] shares


@dataclass(frozen=True)
class Briefing:
    """Queries, grouped by the shelf that they read."""

    codes: list[int]
    shelves: list[Shelf]
    members: list[NDArray[np.int64]]  # each shelf's queries
    shelf_of: NDArray[np.int64]
    points: Points
    habits: list[NDArray[np.float32]]  # their forecasts of the activity and the wait
    arrays: list[NDArray[Any]]  # the fields of Told

    @classmethod
    def of(
        cls, context: Context, sequences: Sequences, events: NDArray[np.int64], frozen: bool
    ) -> "Briefing":
        context.widen(sequences.activity.max() + 1)
        members, shelf_of = dict(groups(sequences.activity[events])), np.empty(len(events), np.int64)
        shelves = [context.shelves.get(code, _EMPTY) for code in members]
        successors = np.zeros((len(shelves), 2, context.activities), np.float32)
        for place, (shelf, rows) in enumerate(zip(shelves, members.values(), strict=True)):
            shelf_of[rows], successors[place, :, : shelf.successors.shape[1]] = place, shelf.successors
        successors, tallies, traits = _shares(successors), context.tallies, describe(sequences, events)
        overall = np.vstack(
            [_shares(tallies[[COUNT, RECENT]]), (tallies[REPEATS] + 0.5) / (tallies[COUNT] + 1)]
        )
        points = traits.points
        habits = context.habits.forecast(sequences.activity[events], points, context.activities)
        arrays: list[NDArray[Any]] = [
            shelf_of,
            visits(sequences.offsets, sequences.activity, events, context.activities),
            traits.values[:, Trait.ECHO].astype(np.int64),
            _own_waits(traits),
            *habits,
            np.stack([shelf.relevance for shelf in shelves]),
            np.array([_situation(shelf, context, frozen) for shelf in shelves], np.float32),
            successors,
            np.argsort(-successors.sum(1) - 0.1 * overall[0], kind="stable")[:, :SHORTLIST].copy(),
            _shares([shelf.wait_counts for shelf in shelves]),
            overall.astype(np.float32),
            _shares(context.wait_counts),
        ]
        return cls(list(members), shelves, list(members.values()), shelf_of, points, habits, arrays)

    def with_habits(self, *answers: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        """The network's answers, drawn towards the habits' as those see more.

        Episodes are short, so pretraining cannot show the network how good habits become on a long stream.
        """
        offered = np.array([shelf.offered for shelf in self.shelves], np.float32)[self.shelf_of, None]
        trust = _MOST_TRUST * offered / (offered + _HALF_TRUSTED_AFTER)
        return [answer + trust * (habit - answer) for answer, habit in zip(answers, self.habits, strict=True)]

    def told(self, device: torch.device) -> Told:
        return Told(*(upload(array, device) for array in self.arrays))


def _shares(counts: ArrayLike) -> NDArray[np.float32]:
    table = np.asarray(counts, np.float32)
    return table / np.maximum(table.sum(-1, keepdims=True), 1e-9)


def _situation(shelf: Shelf, context: Context, frozen: bool) -> list[float]:
    sizes = log1p(min(len(shelf), 2048)) / 4, log1p(min(context.support, 10_000)) / 5
    return [*sizes, *shelf.followed, frozen, *shelf.persistence.tolist()]


def _own_waits(traits: Traits) -> NDArray[np.float32]:
    logs = traits.values[:, [Trait.GAP, Trait.ECHO_GAP]]
    one_hot = np.zeros((*logs.shape, waits.BINS), np.float32)
    np.put_along_axis(
        one_hot, waits.bin_of(np.exp(logs) * (logs > TIE))[..., None], logs[..., None] > ABSENT, 2
    )
    return one_hot
