"""How a context takes in events: the compiled loop that fills the banks and trains the linear model."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.attention.simd import prefetch
from streamer.compiled import compiled, inlined
from streamer.forecast.fep import linear
from streamer.forecast.fep.attributes import FieldState, mix, sample_numbers
from streamer.forecast.fep.banks import Banks, append, is_due, rebuild, room_wanted
from streamer.forecast.fep.cohorts import add_event, add_transition, place_among
from streamer.forecast.fep.cues import find_cues
from streamer.forecast.fep.features import COORDINATES, SECOND, SETS, Features
from streamer.forecast.fep.linear import OUTPUTS, Linear
from streamer.forecast.fep.recency import RECENT, RECENT_SUMMED
from streamer.forecast.waits import BINS, EDGES

COUNT, LATELY, REPEATS = range(3)  # tallies of each activity as a successor
_LATELY = 300  # transitions over which that tally fades to 1/e
# Steps too many on one outcome, of the last 128. Chance alone gives about 6, so it takes far more to begin
# replaying. An activity that has needed many replays is held closer, down to what chance gives.
_MOST_EXCESS, _LEAST_EXCESS, _TIGHTENING = 26.0, 6.0, 6.0
_MOST_REPLAYS, _MOST_DRAWS = 6, 12


class RunColumns(NamedTuple):
    """The columns of `Sequences` that learning reads."""

    offsets: NDArray[np.int64]
    activity: NDArray[np.int32]
    time: NDArray[np.int64]
    skipped: NDArray[np.int64]
    started: NDArray[np.int64]


class Totals(NamedTuple):
    tallies: NDArray[np.float64]  # [3, activities]
    wait_counts: NDArray[np.float64]  # [BINS]
    # Each transition's run up to its first event: `skipped` and `started`, then each activity and time.
    # Row 0 holds the number of rows in use.
    histories: NDArray[np.int64]


@compiled
def needs(table: Any, offsets: Any, activity: Any, events: Any, limit: int) -> tuple[Any, Any, Any, int]:
    """For each event its run and the event before; the banks that lack room; the rows of history to store."""
    runs, before = np.empty(len(events), np.int64), np.empty(len(events), np.int64)
    incoming, run, rows = np.zeros(len(table), np.int64), 0, 0
    for i, event in enumerate(events):
        while offsets[run + 1] <= event:
            run += 1
        runs[i], before[i] = run, max(event - 1, offsets[run])
        if before[i] < event:
            incoming[activity[before[i]]] += 1
            rows += event - offsets[run] + 1
    crowded, count = np.empty((len(table), 2), np.int64), 0
    for code in range(len(table)):
        needed = table[code].held + incoming[code]
        if incoming[code] and table[code].room <= min(needed, limit + limit // 2):
            crowded[count, 0], crowded[count, 1] = code, room_wanted(needed, limit)
            count += 1
    return runs, before, crowded[:count], rows


@compiled
def add_events(cohorts: Any, activity: Any, time: Any) -> None:
    for i in range(len(activity)):
        add_event(cohorts[activity[i]], time[i] / SECOND)


@compiled
def refresh(banks: Banks, model: Linear, activity: Any, now: float, limit: int, by_case: bool) -> None:
    """Rebuild a bank, and tell the linear model what mix of outcomes is due."""
    rebuild(banks, activity, now, limit, by_case)
    start, stop = banks.table[activity].start, banks.table[activity].start + banks.table[activity].size
    labels, bins = banks.keys.label[start:stop], banks.keys.bin[start:stop]
    linear.write_due_mix(model, activity, labels, bins, banks.weights[RECENT][start:stop])
    linear.write_priors(model, activity)


@compiled
def take_in(
    banks: Banks,
    model: Linear,
    fields: FieldState,
    totals: Totals,
    runs: RunColumns,
    events: Any,
    run_of: Any,
    order: Any,
    features: Features,
    vectors: Any,
    clock: float,
    now: float,
    limit: int,
    by_case: bool,
) -> tuple[int, bool]:
    """Take `events` in this order. `features` and `vectors` are those of the event before each.

    The clock follows the events' own times, from `clock` up to `now`. Gives the number of transitions, and
    whether a bank was rebuilt.
    """
    scratch = (
        np.empty(COORDINATES, np.float32),
        np.empty(SETS, np.int64),
        np.empty(len(fields.ids), np.int64),
        np.empty((model.gates.shape[1], 2), np.int64),
        np.empty(OUTPUTS, np.float32),
    )
    context, batch = (banks, model, fields, totals), (runs, events, run_of, order, features, vectors)
    return _take_each(context, batch, clock, now, limit, by_case, scratch)


@inlined
def _take_each(
    context: Any, batch: Any, clock: float, now: float, limit: int, by_case: bool, scratch: Any
) -> tuple[int, bool]:
    """Apart from what allocates, so that numba counts no references to these dozens of arrays."""
    (banks, model, fields, totals), (runs, events, run_of, order, features, vectors) = context, batch
    lately, transitions, rebuilt = 1.0, 0, False
    for row in order:
        event, run = events[row], run_of[row]
        clock = max(clock, min(runs.time[event] / SECOND, now))
        activity = successor = runs.activity[event]
        if event > runs.offsets[run]:
            activity, transitions = runs.activity[event - 1], transitions + 1
            sample_numbers(fields, features.attributes, row)
            column = append(banks, activity, fields, features, vectors, row)
            repeat = _note_transition(banks, totals.histories, runs, run, event, column)
            lately = min(lately * np.exp(1 / _LATELY), 1e300)
            totals.tallies[COUNT, successor] += 1
            totals.tallies[LATELY, successor] += lately
            totals.tallies[REPEATS, successor] += repeat
            totals.wait_counts[banks.keys.bin[column]] += 1
            _train(banks, model, fields, activity, column, 0 if by_case else _MOST_REPLAYS, scratch)
        if not by_case:
            add_event(banks.cohorts[successor], runs.time[event] / SECOND)
            banks.table[successor].new_events += 1
        for touched in (np.int64(activity), np.int64(successor)):
            bank = banks.table[touched]
            if 0 < bank.room == bank.held or (not by_case and is_due(bank)):
                refresh(banks, model, touched, clock, limit, by_case)
                rebuilt = True
    for code in range(totals.tallies.shape[1]):
        totals.tallies[LATELY, code] /= lately
    return transitions, rebuilt


@inlined
def _note_transition(
    banks: Banks, histories: Any, runs: RunColumns, run: int, event: int, column: int
) -> bool:
    """Store the facts of the transition that `event` completes. Says if its case had had that activity."""
    activity, start, at = runs.activity[event - 1], runs.offsets[run], histories[0, 0]
    bank, transition = banks.table[activity], banks.transitions[column]
    transition.time, transition.started = runs.time[event - 1] / SECOND, runs.started[run] / SECOND
    transition.wait = (runs.time[event] - runs.time[event - 1]) / SECOND
    transition.serial, transition.history, transition.length = bank.offered, at, event - start
    bank.offered += 1
    bin = place_among(EDGES, BINS - 1, transition.wait)
    banks.keys.label[column], banks.keys.bin[column] = runs.activity[event], bin
    add_transition(banks.cohorts[activity], transition.time, bin)
    histories[at, 0], histories[at, 1], repeat = runs.skipped[run], runs.started[run], False
    for earlier in range(start, event):
        at += 1
        histories[at, 0], histories[at, 1] = runs.activity[earlier], runs.time[earlier]
        repeat |= runs.activity[earlier] == runs.activity[event]
    histories[0, 0] = at + 1
    return repeat


@inlined
def _train(
    banks: Banks, model: Linear, fields: FieldState, activity: int, appended: int, replays: int, scratch: Any
) -> None:
    """A step on a new transition, then on remembered ones for as long as the latest steps are lopsided.

    A stream shows quick outcomes first and slow ones late, often in batches. The bank's recent mix counts the
    cases that still wait, so holding the steps to it keeps the model from believing whatever came last.
    A remembered transition stands in for a waiting peer of the new one, so it takes the new one's attributes.
    With its own, a value that has only just appeared would be seen with quick outcomes alone.
    """
    coordinates, sets, attributes, cues, chances = scratch
    keys, bank = banks.keys, banks.table[activity]
    for step in range(replays + 1):
        column = _lacking_transition(banks, model, activity, step) if step else appended
        if column < 0:
            return
        for axis in range(COORDINATES):
            coordinates[axis] = keys.coordinates[axis, column]
        for axis in range(SETS):
            sets[axis] = keys.sets[axis, column]
        for field in range(len(attributes)):
            attributes[field] = banks.attributes[field, appended]
        successor, bin, new = keys.label[column], keys.bin[column], step == 0
        if new:
            linear.count(model, activity, successor, bin)
            linear.write_priors(model, activity)
        count = find_cues(model.row_index, fields, activity, coordinates, sets, attributes, new, cues)
        for cue in range(count):
            prefetch(model.progress, cues[cue, 1] * model.progress.shape[1])
        linear.predict(model, activity, cues, count, chances)
        if new:
            linear.keep_record(model, activity, successor, bin, chances, bank.offered)
        linear.descend(model, activity, successor, bin, cues, count, chances, new)


@inlined
def _lacking_transition(banks: Banks, model: Linear, activity: int, step: int) -> int:
    """The column of a transition of the kind that the latest steps lack most, or -1 if they lack none."""
    bank, excess, worst = banks.table[activity], model.mix[activity, 1], 0
    for output in range(OUTPUTS):
        worst = output if abs(excess[output]) > abs(excess[worst]) else worst
    tolerated = max(_MOST_EXCESS / (1 + _TIGHTENING * model.record[activity, linear.REPLAYS]), _LEAST_EXCESS)
    if abs(excess[worst]) <= tolerated or not bank.size:
        return -1
    summed = banks.weights[RECENT_SUMMED][bank.start :]
    for draw in range(_MOST_DRAWS):
        lot = (mix(mix(bank.offered, step * 1009), draw) >> 40 & 0xFFFFFF) / (1 << 24)
        column = bank.start + place_among(summed, bank.size - 1, lot)
        has_it = linear.target(model, activity, banks.keys.label[column], banks.keys.bin[column], worst)
        if (has_it > 0) == (excess[worst] < 0):
            return int(column)
    return -1


@compiled
def extensions(histories: Any, starts: Any, lengths: Any, longest_first: Any) -> NDArray[np.int64]:
    """For each history, one that begins with it and that no other extends. They are told apart by hash."""
    extension, known = np.zeros(len(starts), np.int64), {np.int64(0): np.int64(0)}
    hashes = np.zeros(lengths[longest_first[0]] + 1 if len(starts) else 0, np.int64)
    for history in longest_first:
        mixed = np.int64(0)
        for i in range(lengths[history] + 1):
            row = starts[history] + i
            hashes[i] = mixed = mix(mix(mixed, histories[row, 0]), histories[row, 1])
        if mixed not in known:
            for i in range(lengths[history] + 1):
                known[hashes[i]] = history
        extension[history] = known[mixed]
    return extension
