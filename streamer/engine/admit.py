"""A batch joins the histories, as if one event at a time, and becomes the runs that a model reads."""

from enum import IntEnum
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.engine.history import History
from streamer.engine.options import EngineOptions, microseconds
from streamer.engine.store import CaseStore, insert
from streamer.events.batch import NO_TIME, SECOND, Events, Kind
from streamer.forecast.sequences import WINDOW, Sequences, window_start
from streamer.forecast.vocabulary import Vocabulary

NO_CODE = -1
STALE, FRESH = np.arange(2)  # with plain constants, numba would compile `_add_run` once for each
RECENT_IDS = 1024  # a resend with another timestamp is recognised among this many of the case's events

_window_start = compiled(window_start)


class Outcome(IntEnum):
    """What became of a row. Only the first three change the case."""

    ADDED = 0
    LATE = 1  # added before the case's latest event
    CLOSED = 2
    DUPLICATE = 3
    UNCHANGED = 4
    KNOWN_CASE = 5
    NO_OPEN_CASE = 6
    REPEATED = 7  # a history's skipped row that is the last of its case, which is owed a forecast
    REFUSED = 8  # its activity is one too many


SKIPS = Outcome.DUPLICATE, Outcome.UNCHANGED, Outcome.KNOWN_CASE, Outcome.NO_OPEN_CASE


LATEST = np.dtype([("time", "<i8"), ("seq", "<i4"), ("activity", "<i4"), ("closed", "?")], align=True)
MOVE = np.dtype(
    [
        ("row", "<i8"),
        ("slot", "<i8"),
        ("before", LATEST),
        ("after", LATEST),
        ("time", "<i8"),  # the row's own
        ("deadline", "<i8"),  # of the case, or NO_TIME
        ("outcome", "u1"),
        ("asked", "?"),  # whether the runs ask for a forecast after it
    ],
    align=True,
)
RUN = np.dtype([(name, "<i8") for name in ("end", "case", "asked", "skipped", "started", "fresh")])
RULES = np.dtype([(name, "<i8") for name in ("reopen_window", "forget_after", "deadline", "changes_only")])


def rules_of(options: EngineOptions) -> NDArray[Any]:
    deadline = NO_TIME if options.deadline is None else microseconds(options.deadline)
    durations = microseconds(options.reopen_window), microseconds(options.forget_after)
    return np.array([(*durations, deadline, options.changes_only)], RULES)


def activity_codes(events: Events, vocabulary: Vocabulary, limit: int) -> NDArray[np.int32]:
    """New activities join the vocabulary while it has room, and get NO_CODE after that."""
    names = events.activity.tolist()
    codes = np.fromiter(map(vocabulary.codes.get, names, repeat(NO_CODE)), np.int32, len(names))
    rows = np.flatnonzero((codes == NO_CODE) & (events.kind != Kind.CLOSE))
    if len(rows):
        unknown = events.activity[rows].tolist()
        vocabulary.encode(list(dict.fromkeys(unknown))[: max(limit - len(vocabulary), 0)])
        codes[rows] = list(map(vocabulary.codes.get, unknown, repeat(NO_CODE)))
    return codes


def admit(
    store: CaseStore,
    slots: NDArray[np.int64],
    activity: NDArray[np.int32],
    events: Events,
    history: History,
    rules: NDArray[Any],
) -> tuple[NDArray[Any], Sequences]:
    """One MOVE per row, case by case in order of arrival, and runs that ask about the `asked` ones."""
    order = slots.argsort(kind="stable")
    ordered = slots[order]
    store.reserve(ordered, np.ones(len(order), np.int64))
    moves, runs = np.zeros(len(order), MOVE), np.empty(len(order) + 1, RUN)
    moves["row"], moves["slot"] = order, ordered
    most = int(np.minimum(store.table["capacity"][ordered], WINDOW).sum())
    codes, times = np.empty(most, np.int32), np.empty(most, np.int64)
    columns = (
        activity,
        events.time,
        events.kind,
        events.event_id,
        events.deadline,
        history.until,
        history.quiet,
    )
    count = _admit(
        store.table, store.events, rules, *map(np.ascontiguousarray, columns), moves, runs, codes, times
    )
    offsets, *rest = runs[: count + 1].view(np.int64).reshape(count + 1, -1).T.copy()
    case, asked, skipped, started, fresh = (column[1:] for column in rest)
    size = offsets[-1]
    return moves, Sequences(offsets, codes[:size], times[:size], case, asked, skipped, started, fresh > 0)


@compiled
def expiry(case: Any, rule: Any) -> int:
    """The time after which a case is forgotten."""
    idle = case.last + rule.forget_after
    return idle if case.closed_at == NO_TIME else min(idle, case.closed_at + rule.reopen_window)


@compiled
def _admit(
    table: Any,
    events: Any,
    rules: Any,
    activity: Any,
    time: Any,
    kind: Any,
    event_id: Any,
    deadline: Any,
    loaded: Any,
    quiet: Any,
    moves: Any,
    runs: Any,
    codes: Any,
    times: Any,
) -> int:
    rule = rules[0]
    runs[0].end = 0
    count = waiting = np.int64(0)  # `waiting` counts the case's last events that are in no run yet
    for i in range(len(moves)):
        move = moves[i]
        row, case = move.row, table[move.slot]
        from_file = loaded[row] != NO_TIME
        _describe(case, events, move.before)
        outcome = _judge(case, events, rule, activity[row], time[row], kind[row], event_id[row], from_file)
        if from_file and not quiet[row] and Outcome.DUPLICATE <= outcome <= Outcome.KNOWN_CASE:
            outcome = Outcome.REPEATED
        move.outcome, move.asked = outcome, outcome <= Outcome.LATE or outcome == Outcome.REPEATED
        anew = outcome == Outcome.ADDED and case.length > 0 and time[row] > expiry(case, rule)
        window_full = _window_start(case.length) != _window_start(case.length - 1)
        if waiting and move.asked and (outcome != Outcome.ADDED or anew or window_full):
            count, waiting = _add_run(case, events, move.slot, waiting, FRESH, runs, count, codes, times), 0
        if anew:
            case.length, case.closed_at, case.deadline, case.loaded_until = 0, NO_TIME, NO_TIME, NO_TIME
        if outcome <= Outcome.LATE:
            insert(case, events, time[row], event_id[row], activity[row])
            if deadline[row] != NO_TIME and (outcome == Outcome.ADDED or case.deadline == NO_TIME):
                case.deadline = deadline[row]
            if from_file:
                case.loaded_until = max(case.loaded_until, time[row])
        if outcome == Outcome.CLOSED:
            case.closed_at = max(time[row], case.last + 1)
        elif outcome <= Outcome.LATE and kind[row] == Kind.LAST:
            case.closed_at = case.last
        elif outcome == Outcome.ADDED:
            case.closed_at = NO_TIME
        _describe(case, events, move.after)
        move.time, move.deadline = time[row], case.deadline
        if rule.deadline != NO_TIME and case.length:
            move.deadline = events[case.start].time + rule.deadline
        if outcome == Outcome.ADDED:
            waiting += 1
        elif move.asked:
            count = _add_run(case, events, move.slot, np.int64(1), STALE, runs, count, codes, times)
        if waiting and (i + 1 == len(moves) or moves[i + 1].slot != move.slot):
            count, waiting = _add_run(case, events, move.slot, waiting, FRESH, runs, count, codes, times), 0
    return count


@compiled
def _describe(case: Any, events: Any, latest: Any) -> None:
    latest.seq, latest.time, latest.closed = case.length, case.last, case.closed_at != NO_TIME
    latest.activity = events[case.start + case.length - 1].activity if case.length else 0


@compiled
def _judge(
    case: Any, events: Any, rule: Any, activity: int, time: int, kind: int, event_id: Any, from_file: bool
) -> Any:
    if activity == NO_CODE and kind != Kind.CLOSE:
        return Outcome.REFUSED
    if case.length == 0 or time > expiry(case, rule):
        return Outcome.NO_OPEN_CASE if kind == Kind.CLOSE else Outcome.ADDED
    if kind == Kind.CLOSE:
        return Outcome.CLOSED if case.closed_at == NO_TIME else Outcome.NO_OPEN_CASE
    if kind == Kind.SNAPSHOT:
        return Outcome.KNOWN_CASE
    maybe_loaded = not from_file and time - SECOND < case.loaded_until
    if event_id or maybe_loaded:
        for back in range(case.length):
            event = events[case.start + case.length - 1 - back]
            if event.time <= time - SECOND and (back >= RECENT_IDS or not event_id):
                break
            if event_id and event.id == event_id:
                return Outcome.DUPLICATE
            if maybe_loaded and event.activity == activity and event.time <= case.loaded_until:
                # An export often cuts times to milliseconds or seconds.
                same = event.time in (time, time - time % 1000, time - time % SECOND)
                if same and not (event_id and event.id):
                    return Outcome.DUPLICATE
    if rule.changes_only:
        at = case.start + case.length - 1
        while at >= case.start and events[at].time > time:
            at -= 1
        if at >= case.start and events[at].activity == activity:
            closes = kind == Kind.LAST and case.closed_at == NO_TIME
            return Outcome.CLOSED if closes else Outcome.UNCHANGED
    return Outcome.LATE if time < case.last else Outcome.ADDED


@compiled
def _add_run(
    case: Any, events: Any, slot: int, asked: int, fresh: int, runs: Any, count: int, codes: Any, times: Any
) -> int:
    """Copy out the window of the case's latest event, since a later row may change the history."""
    skipped, end = _window_start(case.length - 1), runs[count].end
    for at in range(case.start + skipped, case.start + case.length):
        codes[end], times[end] = events[at].activity, events[at].time
        end += 1
    run = runs[count + 1]
    run.end, run.case, run.asked, run.skipped = end, slot, asked, skipped
    run.started, run.fresh = events[case.start].time, fresh
    return count + 1
