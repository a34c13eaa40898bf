"""A context as bytes: raw histories, outcomes, counts and habits. Any pretrained weights can read it."""

import json
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.errors import StreamerError
from streamer.events.batch import SECOND
from streamer.forecast.fep.context import Context
from streamer.forecast.fep.traits import describe
from streamer.forecast.fep.transitions import TRANSITION, Transitions
from streamer.forecast.sequences import Sequences, offsets_of, spans

FORMAT = 1
_COHORT_FIELDS = ("times", "counts", "followed")
# A history in memory is a string of these. The first holds the run's `skipped` and `started`.
_EVENT = np.dtype([("activity", "<i4"), ("time", "<i8")])
_MIX = -7_046_029_254_386_353_131


def histories_of(sequences: Sequences, events: NDArray[np.int64]) -> NDArray[np.object_]:
    """Each event's run up to and including it, as bytes."""
    heads = sequences.offsets[:-1] + np.arange(len(sequences))
    places = np.arange(len(sequences.time)) + sequences.run + 1
    packed = np.empty(len(places) + len(heads), _EVENT)
    packed["activity"][heads], packed["time"][heads] = sequences.skipped, sequences.started
    packed["activity"][places], packed["time"][places] = sequences.activity, sequences.time
    starts, stops = heads[sequences.run[events]] * _EVENT.itemsize, (places[events] + 1) * _EVENT.itemsize
    buffer = packed.tobytes()
    return np.array([buffer[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)], object)


def contents(context: Context) -> tuple[Sequences, NDArray[np.int64], NDArray[np.void]]:
    """Runs that hold every shelved history, and shelf by shelf each transition's first event and facts."""
    shelves = context.shelves.values()
    histories = np.concatenate([shelf.source[: len(shelf)] for shelf in shelves]).tolist()
    packed = np.frombuffer(b"".join(histories), _EVENT)
    sizes = np.fromiter(map(len, histories), np.int64, len(histories)) // _EVENT.itemsize
    starts = offsets_of(sizes)
    longest, run_of = np.unique(_extensions(packed, starts, (-sizes).argsort()), return_inverse=True)
    lengths, heads = sizes[longest] - 1, starts[longest]
    events = packed.take(spans(heads + 1, lengths))
    runs = _runs(
        lengths, events["activity"], events["time"], packed["activity"][heads], packed["time"][heads]
    )
    facts = np.concatenate([shelf.facts for shelf in shelves], dtype=TRANSITION)
    return runs, runs.offsets[run_of] + sizes - 2, facts


def pack(context: Context, names: list[str]) -> bytes:
    """`names` are those of the context's activity codes."""
    shelves = context.shelves.values()
    runs, events, facts = contents(context)
    context.widen(len(names))
    arrays = {
        "format": np.array([FORMAT]),
        "names": np.frombuffer(json.dumps(names).encode(), np.uint8),
        "now": np.array([context.now]),
        "tallies": context.tallies[:, : len(names)],
        "wait_counts": context.wait_counts,
        "shelves": np.array(
            [(code, len(s), s.offered, len(s.cohorts.times)) for code, s in context.shelves.items()]
        ),
        **{
            f"cohort_{name}": np.concatenate([getattr(s.cohorts, name) for s in shelves])
            for name in _COHORT_FIELDS
        },
        "run_length": runs.lengths,
        "run_skipped": runs.skipped,
        "run_started": runs.started,
        "event_activity": runs.activity,
        "event_time": runs.time,
        "transition_event": events,
        **{f"habit_{name}": array for name, array in context.habits.arrays().items()},
        **{f"transition_{field}": facts[field] for field in ("wait", "next", "serial")},
    }
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def unpack(
    snapshot: bytes,
    context: Context,
    adopt: Callable[[list[str]], object],
    keys_of: Callable[[Sequences], NDArray[np.float32]],
) -> Context:
    """Fill an empty context. `adopt` is told the name of each code, and `keys_of` encodes every event."""
    stored = _read(snapshot)
    adopt(json.loads(stored["names"].tobytes()))
    context.tallies = stored["tallies"].copy()
    context.wait_counts, context.now = stored["wait_counts"].copy(), float(stored["now"][0])
    transitions = _transitions(stored, keys_of)
    activity, sizes, offered, knots = stored["shelves"].T
    places = zip(pairwise(offsets_of(sizes)), pairwise(offsets_of(knots)), strict=True)
    for own, count, (rows, cohorts) in zip(activity.tolist(), offered.tolist(), places, strict=True):
        shelf = context.shelves[own]
        shelf.offered = count
        for name in _COHORT_FIELDS:
            setattr(shelf.cohorts, name, stored[f"cohort_{name}"][slice(*cohorts)].copy())
        if rows[1] > rows[0]:
            shelf.shelve(transitions.take(np.arange(*rows)), context.now, context.shelf_limit)
    context.habits.load(
        {name.removeprefix("habit_"): array for name, array in stored.items() if "habit_" in name}
    )
    return context


def _read(snapshot: bytes) -> dict[str, NDArray]:
    try:
        stored = safetensors.numpy.load(snapshot)
        version = stored["format"][0]
    except (safetensors.SafetensorError, KeyError) as error:
        raise StreamerError(f"The stored FEP context is damaged ({error}).") from error
    if version > FORMAT:
        raise StreamerError(
            f"The stored FEP context is in format {version}, and this streamer reads up to {FORMAT}. "
            "Upgrade streamer."
        )
    return stored


def _transitions(
    stored: dict[str, NDArray], keys_of: Callable[[Sequences], NDArray[np.float32]]
) -> Transitions:
    events, activity = stored["transition_event"], stored["event_activity"]
    runs = _runs(
        stored["run_length"], activity, stored["event_time"], stored["run_skipped"], stored["run_started"]
    )
    facts = np.empty(len(events), TRANSITION)
    facts["time"], facts["next"] = runs.time[events] / SECOND, stored["transition_next"]
    facts["wait"], facts["serial"] = stored["transition_wait"], stored["transition_serial"]
    points = describe(runs, runs.rows).points.take(events)
    return Transitions(facts, points, keys_of(runs)[events], histories_of(runs, events))


def _runs(
    lengths: NDArray, activity: NDArray, time: NDArray, skipped: NDArray, started: NDArray
) -> Sequences:
    whole = Sequences.of_cases(offsets_of(lengths), activity.copy(), time.copy())
    return replace(whole, skipped=skipped.astype(np.int64), started=started.copy())


@compiled
def _extensions(packed: Any, starts: Any, longest_first: Any) -> NDArray[np.int64]:
    """For each history, one that begins with it and that no other extends. They are told apart by hash."""
    extension, known = np.zeros(len(longest_first), np.int64), {np.int64(0): np.int64(0)}
    hashes = np.zeros(starts[-1], np.int64)
    for history in longest_first:
        size, mixed = starts[history + 1] - starts[history], np.int64(0)
        for i in range(size):
            event = packed[starts[history] + i]
            mixed = ((mixed ^ mixed >> 29) + event.activity + 1) * _MIX
            hashes[i] = mixed = ((mixed ^ mixed >> 29) + event.time) * _MIX
        if mixed not in known:
            for i in range(size):
                known[hashes[i]] = history
        extension[history] = known[mixed]
    return extension
