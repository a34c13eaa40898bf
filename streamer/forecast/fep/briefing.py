"""What the network is told about a batch of queries, beside what it finds by attending."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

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


@dataclass(frozen=True)
class Briefing:
    """Queries are grouped by the shelf that they read. A is the number of activities."""

    shelves: list[Shelf]
    members: list[NDArray[np.int64]]  # each shelf's queries
    shelf_of: NDArray[np.int64]
    points: Points
    shelf: Tensor  # `shelf_of` on the device
    relevance: Tensor  # [shelves, DISTANCES, STATISTICS]
    situation: Tensor  # [shelves, SITUATION]
    successors: Tensor  # [shelves, 2, A] shares, lately and in the long run
    shortlist: Tensor  # [shelves, SHORTLIST] the likeliest successors, which get a second look
    shelf_waits: Tensor  # [shelves, BINS] shares
    overall: Tensor  # [3, A]: each activity's share, its recent share, and how often it is a repeat
    overall_waits: Tensor  # [BINS] shares
    visits: Tensor  # [queries, 2, A]
    echo: Tensor  # [queries] the activity that followed last time, or -1
    own_waits: Tensor  # [queries, 2, BINS]: the latest gap, and the one that followed last time

    @classmethod
    def of(
        cls,
        context: Context,
        sequences: Sequences,
        events: NDArray[np.int64],
        frozen: bool,
        device: torch.device,
    ) -> "Briefing":
        context.widen(sequences.activity.max() + 1)
        tallies, activities = context.tallies, context.tallies.shape[1]
        shelves, members, shelf_of = [], [], np.empty(len(events), np.int64)
        for code, rows in groups(sequences.activity[events]):
            shelf_of[rows] = len(shelves)
            shelves.append(context.shelves.get(code, _EMPTY))
            members.append(rows)
        successors = np.zeros((len(shelves), 2, activities), np.float32)
        for counts, shelf in zip(successors, shelves, strict=True):
            counts[:, : shelf.successors.shape[1]] = shelf.successors
        successors = _shares(successors)
        overall = np.vstack(
            [_shares(tallies[[COUNT, RECENT]]), (tallies[REPEATS] + 0.5) / (tallies[COUNT] + 1)]
        )
        traits = describe(sequences, events)
        arrays = [
            shelf_of,
            np.stack([shelf.relevance for shelf in shelves]),
            np.array([_situation(shelf, context, frozen) for shelf in shelves], np.float32),
            successors,
            np.argsort(-successors.sum(1) - 0.1 * overall[0], kind="stable")[:, :SHORTLIST],
            _shares([np.bincount(s.keys.bin[: len(s)], minlength=waits.BINS) for s in shelves]),
            overall.astype(np.float32),
            _shares(context.wait_counts),
            visits(sequences.offsets, sequences.activity, events, activities),
            traits.values[:, Trait.ECHO].astype(np.int64),
            _own_waits(traits),
        ]
        return cls(
            shelves, members, shelf_of, traits.points, *(torch.from_numpy(a).to(device) for a in arrays)
        )


def _shares(counts: ArrayLike) -> NDArray[np.float32]:
    table = np.asarray(counts, np.float32)
    return table / np.maximum(table.sum(-1, keepdims=True), 1e-9)


def _situation(shelf: Shelf, context: Context, frozen: bool) -> list[float]:
    sizes = np.log1p(min(len(shelf), 2048)) / 4, np.log1p(min(context.support, 10_000)) / 5
    return [*sizes, *shelf.followed, frozen, *shelf.persistence]


def _own_waits(traits: Traits) -> NDArray[np.float32]:
    logs = traits.values[:, [Trait.GAP, Trait.ECHO_GAP]]
    one_hot = np.zeros((*logs.shape, waits.BINS), np.float32)
    np.put_along_axis(
        one_hot, waits.bin_of(np.exp(logs) * (logs > TIE))[..., None], logs[..., None] > ABSENT, 2
    )
    return one_hot
