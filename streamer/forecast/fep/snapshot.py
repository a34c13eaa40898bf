"""A context as bytes: raw histories, outcomes, counts and the linear model. Any weights can read it.

A snapshot is a safetensors file. `docs/methods/fep.md` lists its arrays.
"""

import json
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from streamer.events.batch import SECOND
from streamer.events.fields import Fields
from streamer.forecast import waits
from streamer.forecast.fep.banks import KEY_WIDTH
from streamer.forecast.fep.context import Context, runs_of
from streamer.forecast.fep.cues import FIELD_CUES, HASHED_ROWS, HISTORY_CUES, indexed_keys, refill_index
from streamer.forecast.fep.features import MISSING_NUMBER, describe
from streamer.forecast.fep.formats import FORMAT, Arrays, as_text, damaged, read_arrays
from streamer.forecast.fep.linear import SQUARES
from streamer.forecast.sequences import Sequences, offsets_of, spans

STORED_ROWS = 1 << 14  # of the history's cues, and as many of the attributes'
KeysOf = Callable[[Sequences], NDArray[np.float32]]
_COHORT_COLUMNS = ("times", "counts", "followed")
# What a bank's last rebuild and survey found. With these, a restart changes no forecast.
_STATISTICS = (
    "size",
    "new_events",
    "surveyed",
    "axes",
    "followed",
    "waiting",
    "persistence",
    "relevance",
    "waits",
)


def pack(context: Context, names: list[str], fields: Fields, stored_rows: int = STORED_ROWS) -> bytes:
    """`names` are those of the activity codes. It changes nothing, so forecasts may run meanwhile."""
    banks, totals, state = context.banks, context.totals, context.fields
    codes = np.flatnonzero(banks.cohorts["length"])
    known = int(max(codes.max(), np.flatnonzero(totals.tallies[0]).max())) + 1
    table, cohorts, columns = banks.table[codes], banks.cohorts, banks.held_columns()
    runs, events = context.remembered(columns)
    shaped = (banks.wait_shapes[codes] != waits.EVEN_SHAPE).any(2)
    arrays = {
        "format": np.array([FORMAT]),
        "names": as_text(names[:known]),
        "now": np.array([context.now]),
        "tallies": totals.tallies[:, :known],
        "wait_counts": totals.wait_counts,
        "fields": as_text([fields.labels, fields.numbers]),
        **{f"field_{name}": getattr(state, name) for name in ("ids", "seen", "sample", "scale")},
        "banks": np.column_stack([codes, table["held"], table["offered"], cohorts["length"][codes]]),
        "bank_horizon": table["horizon"],
        **{
            f"cohort_{name}": np.concatenate(
                [cohorts[name][code, : cohorts["length"][code]] for code in codes]
            )
            for name in _COHORT_COLUMNS
        },
        "run_length": runs.lengths,
        "run_skipped": runs.skipped,
        "run_started": runs.started,
        "event_activity": runs.activity,
        "event_time": runs.time,
        "transition_event": events,
        "transition_next": banks.keys.label[columns],
        "transition_wait": banks.transitions["wait"][columns],
        "transition_serial": banks.transitions["serial"][columns],
        "transition_attributes": banks.attributes[:, columns],
        **{f"bank_{name}": table[name] for name in _STATISTICS},
        "bank_shaped_bins": shaped,
        "bank_wait_shapes": banks.wait_shapes[codes][shaped],
        "transition_recency": banks.keys.vectors[KEY_WIDTH:, columns],
        "transition_weights": banks.weights[:, columns],
        "transition_axes": banks.keys.attributes[:, columns],
        **_linear_arrays(context, known, stored_rows),
    }
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def unpack(
    snapshot: bytes,
    context: Context,
    fields: Fields,
    adopt: Callable[[list[str]], object],
    keys_of: KeysOf | None,
) -> None:
    """Fill an empty context. `adopt` is told the name of each code, and `keys_of` encodes every event."""
    stored = read_arrays(snapshot)
    names = json.loads(stored["names"].tobytes())
    adopt(names)
    try:
        _load(stored, names, context, fields, keys_of)
    except (KeyError, IndexError, ValueError) as error:
        raise damaged(error) from error


def _load(stored: Arrays, names: list[str], context: Context, fields: Fields, keys_of: KeysOf | None) -> None:
    context.widen(len(names))
    context.totals.tallies[:, : len(names)], context.totals.wait_counts[:] = (
        stored["tallies"],
        stored["wait_counts"],
    )
    context.now, context.support = float(stored["now"][0]), int(stored["wait_counts"].sum())
    kept = _load_fields(stored, context, fields)
    _load_linear(stored, context, kept)
    _load_banks(stored, context, kept, keys_of)
    same_fields = kept == [
        (field, field) for field in range(max(len(stored["field_ids"]), len(context.fields.ids)))
    ]
    if "bank_size" in stored and same_fields and stored["bank_size"].max() <= context.bank_limit:
        _load_statistics(stored, context)
    else:
        context.settle()
        context.survey()


def _load_statistics(stored: Arrays, context: Context) -> None:
    banks, codes, columns = context.banks, stored["banks"][:, 0], context.banks.held_columns()
    for name in _STATISTICS:
        banks.table[name][codes] = stored[f"bank_{name}"]
    shaped, bins = np.nonzero(stored["bank_shaped_bins"])
    banks.wait_shapes[codes[shaped], bins] = stored["bank_wait_shapes"]
    banks.keys.vectors[KEY_WIDTH:, columns] = stored["transition_recency"]
    banks.weights[:, columns] = stored["transition_weights"]
    banks.keys.attributes[:, columns] = stored["transition_axes"]


def _linear_arrays(context: Context, known: int, stored_rows: int) -> Arrays:
    """The counts, and the rows that have learned most."""
    model = context.linear
    keys = indexed_keys(model.row_index)
    learned = np.add(*model.progress[: HASHED_ROWS + len(keys), SQUARES : SQUARES + 2].T)

    def best(amounts: NDArray[np.float32]) -> NDArray[np.int64]:
        rows = np.flatnonzero(amounts)
        return np.sort(rows[np.argsort(-amounts[rows], kind="stable")[:stored_rows]])

    hashed, indexed = best(learned[:HASHED_ROWS]), best(learned[HASHED_ROWS:])
    rows, pairs = np.append(hashed, HASHED_ROWS + indexed), np.nonzero(model.counts)
    return {
        "linear_rows": hashed.astype(np.int32),
        "linear_keys": keys[indexed],
        "linear_weights": model.rows[rows].astype(np.float16),
        "linear_squares": model.progress[rows, :3],
        "linear_pairs": np.array(pairs),
        "linear_counts": model.counts[pairs],
        "linear_slots": model.slots[pairs],
        "linear_totals": model.totals[:known],
        "linear_gates": model.gates[:known],
        "linear_priors": model.priors[:known],
        "linear_mix": model.mix[:known],
        "linear_record": model.record[:known],
    }


def _load_fields(stored: Arrays, context: Context, fields: Fields) -> list[tuple[int, int]]:
    """Pairs of a field's place now and in the snapshot. A name that has come or gone costs only its own."""
    labels, numbers = json.loads(stored["fields"].tobytes())
    kept, state = [], context.fields
    for offset, names, old_offset, old in (
        (0, fields.labels, 0, labels),
        (state.labels, fields.numbers, len(labels), numbers),
    ):
        if any(old):
            kept += [
                (offset + i, old_offset + old.index(name)) for i, name in enumerate(names) if name in old
            ]
        else:  # they were given as bare columns
            kept += [(offset + i, old_offset + i) for i in range(min(len(names), len(old)))]
    state.ids[:] += stored["field_ids"].max(initial=-1) + 1
    for name in ("ids", "seen", "sample", "scale"):
        for field, old_field in kept:
            getattr(state, name)[field] = stored[f"field_{name}"][old_field]
    return kept


def _load_linear(stored: Arrays, context: Context, kept: list[tuple[int, int]]) -> None:
    model, keys = context.linear, stored["linear_keys"] if kept else np.empty(0, np.int64)
    rows = np.append(stored["linear_rows"], HASHED_ROWS + np.arange(len(keys)))
    refill_index(model.row_index, keys.copy())
    model.rows[rows] = stored["linear_weights"][: len(rows)]
    model.progress[rows, :3] = stored["linear_squares"][: len(rows)]
    pairs, gates = tuple(stored["linear_pairs"]), stored["linear_gates"]
    model.counts[pairs], model.slots[pairs] = stored["linear_counts"], stored["linear_slots"]
    model.totals[: len(stored["linear_totals"])] = stored["linear_totals"]
    for name in ("priors", "mix", "record"):
        getattr(model, name)[: len(gates)] = stored[f"linear_{name}"]
    model.gates[: len(gates), :HISTORY_CUES] = gates[:, :HISTORY_CUES]
    cues = HISTORY_CUES + np.arange(FIELD_CUES)
    for field, old_field in kept:
        model.gates[: len(gates), cues + field * FIELD_CUES] = gates[:, cues + old_field * FIELD_CUES]


def _load_banks(
    stored: Arrays, context: Context, kept: list[tuple[int, int]], keys_of: KeysOf | None
) -> None:
    codes, held, offered, knots = stored["banks"].T
    for code, count, (first, last) in zip(codes, held.tolist(), pairwise(offsets_of(knots)), strict=True):
        if count:
            context.banks = context.banks.with_room(code, count + 1)
        for name in _COHORT_COLUMNS:
            context.banks.cohorts[name][code, : last - first] = stored[f"cohort_{name}"][first:last]
    banks, keys = context.banks, context.banks.keys
    banks.table["held"][codes], banks.table["offered"][codes] = held, offered
    banks.table["horizon"][codes], banks.cohorts["length"][codes] = stored["bank_horizon"], knots

    parts = (stored[name] for name in ("event_activity", "event_time", "run_skipped", "run_started"))
    runs, events = runs_of(offsets_of(stored["run_length"]), *parts), stored["transition_event"]
    columns, features, run = (
        spans(banks.table["start"][codes], held),
        describe(runs, runs.rows),
        runs.run[events],
    )
    keys.coordinates[:, columns], keys.sets[:, columns] = (
        features.coordinates[events].T,
        features.sets[events].T,
    )
    keys.vectors[:KEY_WIDTH, columns] = keys_of(runs)[events].T if keys_of else 0
    keys.label[columns], keys.bin[columns] = (
        stored["transition_next"],
        waits.bin_of(stored["transition_wait"]),
    )
    banks.attributes[context.fields.labels :, columns] = MISSING_NUMBER
    for field, old_field in kept:
        banks.attributes[field, columns] = stored["transition_attributes"][old_field]

    heads = 1 + runs.offsets[:-1] + np.arange(len(runs))
    histories = np.empty((1 + len(runs) + len(runs.time), 2), np.int64)
    histories[0], histories[heads] = len(histories), np.column_stack([runs.skipped, runs.started])
    histories[spans(heads + 1, runs.lengths)] = np.column_stack([runs.activity, runs.time])
    context.totals = context.totals._replace(histories=histories)
    facts = {
        "time": runs.time[events] / SECOND,
        "started": runs.started[run] / SECOND,
        "wait": stored["transition_wait"],
        "serial": stored["transition_serial"],
        "history": heads[run],
        "length": runs.position[events] + 1,
    }
    for name, values in facts.items():
        banks.transitions[name][columns] = values
