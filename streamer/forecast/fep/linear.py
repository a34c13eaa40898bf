"""An online linear model of the next activity and the wait. The network takes it as one more head.

Attention weighs all likenesses at once, over one small bank. This adds up the effect of each cue on its own,
over every transition so far, and so finds effects that are sharp or that a bank is too small to show.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.attention import simd
from streamer.attention.simd import LANES, load, spread, store
from streamer.compiled import compiled, inlined
from streamer.forecast.fep.cues import HASHED_ROWS, cue_count, new_index
from streamer.forecast.waits import BINS

# Outputs: logits for the successors, which share 16 slots, and for the wait ending by each of 32 bands.
SLOTS, _BANDS = LANES, 2 * LANES
OUTPUTS = SLOTS + _BANDS
SQUARES, USES = 0, 2  # columns of `progress`: squared gradients for the successor and the wait, and steps
_BAND_OF_BIN = np.minimum((np.arange(BINS) + 1) // 2, _BANDS - 1)
_SHARE_OF_BAND = (1 / np.bincount(_BAND_OF_BIN)[_BAND_OF_BIN]).astype(np.float32)
_TARGETS = np.vstack([np.eye(SLOTS, OUTPUTS), np.triu(np.ones((_BANDS, OUTPUTS)), SLOTS)]).astype(np.float32)

_RATE, _OWN_RATE = 0.08, 0.32  # AdaGrad's, for a cue and for the activity itself
_MOST_SQUARES = 400.0  # so that learning never stops
_GATE_RATE, _GATE_MEMORY, _MOST_GATE = 0.02, 0.999, 4.0
_GATE_SLOWING = 200.0  # one replay in so many transitions halves the gates' rate
_CENTRED = 0.9  # of what a step's cues add to every forecast alike, the share that is taken back
_RECORD_MEMORY = 500  # transitions
_MIX_MEMORY = 128  # steps
# Columns of `record`: squared errors of the model and of plain frequencies, and replays a transition.
NEXT_ERROR, NEXT_BASELINE, WAIT_ERROR, WAIT_BASELINE, REPLAYS = range(5)


class Linear(NamedTuple):
    rows: NDArray[np.float32]  # [cue values, OUTPUTS]: weights that correct the activity's own frequencies
    progress: NDArray[np.float32]  # [cue values, 4] apart from the weights, which fill three cache lines
    row_index: NDArray[np.int64]  # which row an attribute's cue has; see `cues.py`
    counts: NDArray[np.float64]  # [activity, successor]
    slots: NDArray[np.int8]  # [activity, successor]
    totals: NDArray[np.float64]  # [activity, OUTPUTS] transitions in each slot and each band
    priors: NDArray[np.float32]  # [activity, 2, OUTPUTS] those as logits, and as chances
    gates: NDArray[np.float32]  # [activity, cue, 4] each cue's factors less 1, and their squared gradients
    mix: NDArray[np.float32]  # [activity, 2, OUTPUTS] the due mix of outcomes, and the latest steps' excess
    record: NDArray[np.float32]  # [activity, 5]

    def widened(self, activities: int) -> "Linear":
        more = 0, activities - len(self.totals)
        square = (np.pad(array, more) for array in (self.counts, self.slots))
        rest = (np.pad(array, [more] + [(0, 0)] * (array.ndim - 1)) for array in self[5:])
        return Linear._make([self.rows, self.progress, self.row_index, *square, *rest])


def new_linear(fields: int) -> Linear:
    index, indexed_rows = new_index(fields)
    return Linear(
        simd.aligned_zeros((HASHED_ROWS + indexed_rows, OUTPUTS)),
        simd.aligned_zeros((HASHED_ROWS + indexed_rows, 4)),
        index,
        np.zeros((0, 0)),
        np.zeros((0, 0), np.int8),
        np.zeros((0, OUTPUTS)),
        np.zeros((0, 2, OUTPUTS), np.float32),
        np.zeros((0, cue_count(fields), 4), np.float32),
        np.zeros((0, 2, OUTPUTS), np.float32),
        np.zeros((0, 5), np.float32),
    )


@inlined
def predict(model: Linear, activity: int, cues: Any, count: int, chances: Any) -> None:
    """Fill the first OUTPUTS of `chances` from `count` cues, which are pairs of a cue and its row."""
    at = activity * 2 * OUTPUTS
    next, short = load(model.priors, at), load(model.priors, at + LANES)
    long = load(model.priors, at + 2 * LANES)
    for i in range(count):
        cue, row = cues[i, 0], cues[i, 1] * OUTPUTS
        next = next + spread(1 + model.gates[activity, cue, 0]) * load(model.rows, row)
        gate = spread(1 + model.gates[activity, cue, 1])
        short = short + gate * load(model.rows, row + LANES)
        long = long + gate * load(model.rows, row + 2 * LANES)
    store(chances, 0, next)
    total = simd.exponentiate(chances, 0, LANES, -np.inf)[1]
    store(chances, 0, load(chances, 0) / spread(total))
    store(chances, LANES, simd.sigmoid(short))
    store(chances, 2 * LANES, simd.sigmoid(long))


@inlined
def write_shares(model: Linear, activity: int, chances: Any, next: Any, waits: Any, query: int) -> None:
    """From outputs to shares by activity and by bin. They stay 0 after an activity never yet followed."""
    if not model.totals[activity, 0]:
        return
    for slot in range(SLOTS):
        chances[slot] /= max(model.totals[activity, slot], 1.0)
    for successor in range(next.shape[1]):
        next[query, successor] = chances[model.slots[activity, successor]] * model.counts[activity, successor]
    ended = np.float32(0)
    for band in range(SLOTS, OUTPUTS):
        chances[band], ended = max(chances[band] - ended, 0), max(chances[band], ended)
    for bin in range(BINS):
        waits[query, bin] = chances[SLOTS + _BAND_OF_BIN[bin]] * _SHARE_OF_BAND[bin]


@inlined
def count(model: Linear, activity: int, successor: int, bin: int) -> None:
    """A new successor takes the emptiest slot."""
    totals = model.totals[activity]
    for slot in range(SLOTS if model.counts[activity, successor] == 0 else 0):
        if totals[slot] < totals[model.slots[activity, successor]]:
            model.slots[activity, successor] = slot
    model.counts[activity, successor] += 1
    totals[model.slots[activity, successor]] += 1
    totals[SLOTS + _BAND_OF_BIN[bin]] += 1


@inlined
def write_priors(model: Linear, activity: int) -> None:
    totals, priors, transitions, ended = model.totals[activity], model.priors[activity], 0.0, 0.0
    for slot in range(SLOTS):
        transitions += totals[slot]
    each = 1 / max(transitions, 1.0)
    for slot in range(SLOTS):
        priors[0, slot], priors[1, slot] = totals[slot] + 1e-6, totals[slot] * each
    for band in range(SLOTS, OUTPUTS):
        ended += totals[band]
        priors[0, band], priors[1, band] = (ended + 0.02) / (transitions - ended + 0.02), ended * each
    for at in range(0, OUTPUTS, LANES):
        store(priors, at, simd.log(load(priors, at)))


@inlined
def target(model: Linear, activity: int, successor: int, bin: int, output: int) -> float:
    """What an output should be for a transition: 1 for its successor, and for each band that it ends by."""
    if output < SLOTS:
        return 1.0 * (model.slots[activity, successor] == output)
    return 1.0 * (SLOTS + _BAND_OF_BIN[bin] <= output)


@compiled
def write_due_mix(model: Linear, activity: int, successors: Any, bins: Any, shares: Any) -> None:
    """The mean target of transitions that have these shares."""
    due = model.mix[activity, 0]
    for output in range(OUTPUTS):
        due[output] = 0
    for i in range(len(successors)):
        due[model.slots[activity, successors[i]]] += shares[i]
        due[SLOTS + _BAND_OF_BIN[bins[i]]] += shares[i]
    for band in range(SLOTS + 1, OUTPUTS):
        due[band] += due[band - 1]


@inlined
def keep_record(model: Linear, activity: int, successor: int, bin: int, chances: Any, offered: int) -> None:
    """Note how well the model foresaw a transition, before it learns from it."""
    record, weight = model.record[activity], 1 / min(offered + 10, _RECORD_MEMORY)
    slot, band = model.slots[activity, successor] * OUTPUTS, (SLOTS + _BAND_OF_BIN[bin]) * OUTPUTS
    for baseline, forecast in enumerate((chances, model.priors[activity, 1])):
        next, short, long = _errors(forecast, slot, band)
        for column, error in ((NEXT_ERROR, next * next), (WAIT_ERROR, short * short + long * long)):
            record[column + baseline] += weight * (simd.total(error) - record[column + baseline])
    record[REPLAYS] *= 1 - 1 / _RECORD_MEMORY


@inlined
def descend(
    model: Linear, activity: int, successor: int, bin: int, cues: Any, count: int, chances: Any, new: bool
) -> None:
    """One AdaGrad step from what `predict` gave. Only a `new` transition can show whether a cue helps."""
    slot, band = model.slots[activity, successor] * OUTPUTS, (SLOTS + _BAND_OF_BIN[bin]) * OUTPUTS
    rows, progress, gates, mix = model.rows, model.progress, model.gates[activity], model.mix[activity]
    next, short, long = _errors(chances, slot, band)
    of_next, of_wait = simd.total(next * next), simd.total(short * short + long * long) * np.float32(0.5)
    own, one = cues[0, 1], np.float32(1)
    per_use, shared_next, shared_wait = one / (progress[own, USES] + one), np.float32(0), np.float32(0)
    # While new transitions are lopsided, any cue that favours the quick outcome would seem to help.
    gate_rate = np.float32(_GATE_RATE / (1 + _GATE_SLOWING * model.record[activity, REPLAYS]))
    for i in range(count):
        cue, row = cues[i, 0], cues[i, 1]
        at, rate = row * OUTPUTS, np.float32(_RATE if i else _OWN_RATE)
        for_next, for_short, for_long = load(rows, at), load(rows, at + LANES), load(rows, at + 2 * LANES)
        if new:
            progress[row, USES] += one
            _move_gate(gates, cue, 0, simd.total(next * for_next), gate_rate)
            _move_gate(gates, cue, 1, simd.total(short * for_short + long * for_long), gate_rate)
        progress[row, SQUARES] = min(progress[row, SQUARES] + of_next, np.float32(_MOST_SQUARES))
        progress[row, SQUARES + 1] = min(progress[row, SQUARES + 1] + of_wait, np.float32(_MOST_SQUARES))
        next_step = rate / np.sqrt(progress[row, SQUARES] + one)
        wait_step = rate / np.sqrt(progress[row, SQUARES + 1] + one)
        store(rows, at, for_next - spread(next_step) * next)
        store(rows, at + LANES, for_short - spread(wait_step) * short)
        store(rows, at + 2 * LANES, for_long - spread(wait_step) * long)
        if i:
            frequency = min(progress[row, USES] * per_use, one)
            shared_next += frequency * (one + gates[cue, 0]) * next_step
            shared_wait += frequency * (one + gates[cue, 1]) * wait_step
    # Otherwise the common cues, all moving together, would chase each run of like outcomes.
    at, next_back, wait_back = own * OUTPUTS, spread(_CENTRED * shared_next), spread(_CENTRED * shared_wait)
    store(rows, at, load(rows, at) + next_back * next)
    store(rows, at + LANES, load(rows, at + LANES) + wait_back * short)
    store(rows, at + 2 * LANES, load(rows, at + 2 * LANES) + wait_back * long)
    for part, lacking in enumerate(_errors(mix, slot, band)):
        at = OUTPUTS + part * LANES
        store(mix, at, load(mix, at) * spread(1 - 1 / _MIX_MEMORY) - lacking)
    if not new:
        model.record[activity, REPLAYS] += 1 / _RECORD_MEMORY


@inlined
def _errors(chances: Any, slot: int, band: int) -> tuple[Any, Any, Any]:
    return (
        load(chances, 0) - load(_TARGETS, slot),
        load(chances, LANES) - load(_TARGETS, band + LANES),
        load(chances, 2 * LANES) - load(_TARGETS, band + 2 * LANES),
    )


@inlined
def _move_gate(gates: Any, cue: int, output: int, gradient: Any, rate: Any) -> None:
    """A cue that means nothing has weights that are noise, so its gate closes. Cue 0 has none."""
    if cue:
        squares = gates[cue, 2 + output] * np.float32(_GATE_MEMORY) + gradient * gradient
        gate = gates[cue, output] - rate * gradient / np.sqrt(squares + np.float32(1))
        gates[cue, output] = min(max(gate, np.float32(-1)), np.float32(_MOST_GATE - 1))
        gates[cue, 2 + output] = squares
