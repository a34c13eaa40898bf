"""A linear model of the outcome, fitted to the stream as it passes. The network takes it as one more head.

Attention weighs all likenesses at once, over one shelf. This adds up the effect of each trait on its own,
over every transition so far, and so finds effects that are sharp or that a shelf is too small to show.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from streamer.attention import simd
from streamer.attention.match import Points
from streamer.attention.simd import LANES, load, spread, store
from streamer.compiled import compiled, inlined
from streamer.forecast import waits
from streamer.forecast.fep.cohorts import band_of
from streamer.forecast.fep.traits import CUE_AXES, CUE_SCALES

ROWS, _STORED_ROWS = 1 << 17, 1 << 14  # of hashed cues
# A row holds logits for the successors, which share 16 slots, and for the wait ending by each of 32 bands.
_SLOTS, _BANDS = LANES, 2 * LANES
_WIDTH = _SLOTS + _BANDS
_RATE, _LEAST_SQUARES, _MOST_SQUARES = 0.08, 1.0, 400.0  # AdaGrad's, with a floor so that it never stops
_BAND_OF_BIN = np.minimum(band_of(np.arange(waits.BINS)), _BANDS - 1)
_SHARE_OF_BAND = (1 / np.bincount(_BAND_OF_BIN)[_BAND_OF_BIN]).astype(np.float32)
_STEPS = np.vstack([np.eye(_SLOTS, _WIDTH), np.triu(np.ones((_BANDS, _WIDTH)), _SLOTS)]).astype(np.float32)


class Habits:
    def __init__(self, rows: int = ROWS) -> None:
        self._weights, self._squares = np.zeros((rows, _WIDTH), np.float32), np.zeros((rows, 2), np.float32)
        self._counts = np.zeros((0, 0))  # [activity, successor]
        self._slot = np.zeros((0, 0), np.int8)
        self._totals = np.zeros((0, _WIDTH))  # [activity, slots and then bands]

    def widen(self, activities: int) -> None:
        if (more := activities - len(self._counts)) > 0:
            more += activities // 4
            self._counts, self._slot = np.pad(self._counts, (0, more)), np.pad(self._slot, (0, more))
            self._totals = np.pad(self._totals, ((0, more), (0, 0)))

    def learn(self, activity: NDArray[np.int32], points: Points, facts: NDArray[np.void]) -> None:
        """One step of gradient descent for each transition, in the order given."""
        self.widen(max(activity.max(), facts["next"].max()) + 1)
        band = _SLOTS + _BAND_OF_BIN[waits.bin_of(facts["wait"])]
        slot = _count(activity, facts["next"].copy(), band, self._counts, self._slot, self._totals)
        self._pass(activity, points, np.column_stack([slot, band]))

    def forecast(
        self, activity: NDArray[np.int32], points: Points, activities: int
    ) -> list[NDArray[np.float32]]:
        """Shares of [queries, activities] and [queries, BINS]: zeros after an activity never yet followed."""
        self.widen(activities)
        chances = self._pass(activity, points, np.empty((0, 2), np.int64))
        totals, slot = self._totals[activity, :_SLOTS], self._slot[activity, :activities]
        by_successor = np.take_along_axis(chances[:, :_SLOTS] / np.maximum(totals, 1), slot, 1)
        ended_by = np.maximum.accumulate(chances[:, _SLOTS:], 1) * (totals[:, :1] > 0)
        by_bin = np.diff(ended_by, prepend=np.float32(0)).take(_BAND_OF_BIN, 1) * _SHARE_OF_BAND
        return [(by_successor * self._counts[activity, :activities]).astype(np.float32), by_bin]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """What a snapshot keeps: the counts, and the rows that have learned most."""
        learned = self._squares[:, 0] + self._squares[:, 1]
        rows = np.flatnonzero(learned)
        rows = np.sort(rows[np.argsort(-learned[rows])[:_STORED_ROWS]])
        pairs = np.nonzero(self._counts)
        return {
            "rows": rows.astype(np.int32),
            "weights": torch.from_numpy(self._weights[rows]).half().numpy(),
            "squares": self._squares[rows],
            "pairs": np.array(pairs),
            "counts": self._counts[pairs],
            "slots": self._slot[pairs],
            "totals": self._totals[: pairs[0].max(initial=-1) + 1],
        }

    def load(self, arrays: dict[str, NDArray[Any]]) -> None:
        self.widen(arrays["pairs"].max(initial=0) + 1)
        rows, pairs = arrays["rows"], tuple(arrays["pairs"])
        self._weights[rows], self._squares[rows] = arrays["weights"], arrays["squares"]
        self._counts[pairs], self._slot[pairs] = arrays["counts"], arrays["slots"]
        self._totals[: len(arrays["totals"])] = arrays["totals"]

    def _pass(
        self, activity: NDArray[np.int32], points: Points, outcomes: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """Weights only correct the activity's own frequencies, so a few transitions give a fair answer."""
        codes, which = np.unique(activity, return_inverse=True)
        totals = self._totals[codes]
        by_then = totals[:, _SLOTS:].cumsum(1)
        odds = np.hstack([totals[:, :_SLOTS] + 1e-6, (by_then + 0.02) / (by_then[:, -1:] - by_then + 0.02)])
        cues = np.floor(points.coordinates.take(CUE_AXES, 1) * CUE_SCALES).astype(np.int64)
        return _pass(
            activity,
            cues,
            points.sets,
            np.log(odds).astype(np.float32)[which],
            outcomes,
            self._weights,
            self._squares,
            _STEPS,
        )


@compiled
def _count(activity: Any, successor: Any, band: Any, counts: Any, slots: Any, totals: Any) -> Any:
    """A new successor takes the emptiest slot. Gives each transition's."""
    taken = np.zeros(len(activity), np.int64)
    for i in range(len(activity)):
        own, next = activity[i], successor[i]
        for slot in range(_SLOTS if counts[own, next] == 0 else 0):
            if totals[own, slot] < totals[own, slots[own, next]]:
                slots[own, next] = slot
        taken[i] = slots[own, next]
        counts[own, next] += 1
        totals[own, taken[i]] += 1
        totals[own, band[i]] += 1
    return taken


@inlined
def _places(activity: int, cues: Any, sets: Any, row: int, size: int, places: Any) -> int:
    """Hash the cues, two of the sets whole, and each activity seen. The first place is the activity's own."""
    count, singles = 0, cues.shape[1]
    for cue in range(singles + 68):
        if cue < singles:
            value = cues[row, cue]
        elif cue < singles + 4:  # the previous activity with the gap, and with the count; then two sets
            extra = cue - singles
            value = cues[row, 1] * 1009 + cues[row, 2 + extra] if extra < 2 else sets[row, extra - 1]
        elif sets[row, 0] >> (cue - singles - 4) & 1:
            value = 0
        else:
            continue
        mixed = (value * 1_000_003 + cue * 7919 + activity * 99_999_989) * -7_046_029_254_386_353_131
        places[count] = (mixed ^ mixed >> 29) * -4_658_895_280_553_007_687 >> 32 & size - 1
        count += 1
    return count


@compiled
def _pass(
    activity: Any, cues: Any, sets: Any, logits: Any, outcomes: Any, weights: Any, squares: Any, steps: Any
) -> Any:
    """Turn each row of prior `logits` into chances, and learn from its outcome if there are `outcomes`."""
    places, scratch = np.zeros(cues.shape[1] + 68, np.int64), np.zeros(2 * LANES, np.float32)
    for row in range(len(activity)):
        count, at = _places(activity[row], cues, sets, row, len(weights), places), row * _WIDTH
        next, short, long = load(logits, at), load(logits, at + LANES), load(logits, at + 2 * LANES)
        for i in range(count):
            own = places[i] * _WIDTH
            next, short = next + load(weights, own), short + load(weights, own + LANES)
            long = long + load(weights, own + 2 * LANES)
        store(scratch, 0, next)
        total = simd.exponentiate(scratch, 0, LANES, -np.inf)[1]
        next, short, long = load(scratch, 0) / spread(total), simd.sigmoid(short), simd.sigmoid(long)
        store(logits, at, next)
        store(logits, at + LANES, short)
        store(logits, at + 2 * LANES, long)
        if len(outcomes):
            slot, band = outcomes[row, 0] * _WIDTH, outcomes[row, 1] * _WIDTH
            next, short = next - load(steps, slot), short - load(steps, band + LANES)
            long = long - load(steps, band + 2 * LANES)
            of_next, of_wait = simd.total(next * next), simd.total(short * short + long * long) / 2
            for i in range(count):
                place, own, rate = places[i], places[i] * _WIDTH, _RATE if i else 4 * _RATE
                squares[place, 0] = min(squares[place, 0] + of_next, _MOST_SQUARES)
                squares[place, 1] = min(squares[place, 1] + of_wait, _MOST_SQUARES)
                step = spread(rate / np.sqrt(squares[place, 0] + _LEAST_SQUARES))
                store(weights, own, load(weights, own) - step * next)
                step = spread(rate / np.sqrt(squares[place, 1] + _LEAST_SQUARES))
                store(weights, own + LANES, load(weights, own + LANES) - step * short)
                store(weights, own + 2 * LANES, load(weights, own + 2 * LANES) - step * long)
    return logits
