"""Forecasts and alerts as JSON.

Forecasts are written straight from their columns by one compiled loop. Building objects for a JSON
library costs several times as much an event, and a data frame's writer far more for a batch of one.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from streamer.compiled import compiled
from streamer.engine.forecasts import NONE, Forecasts, Step
from streamer.events.batch import SECOND
from streamer.events.schemas import SCHEMA_VERSION

Item = TypeVar("Item")

# The loop copies text from one table: these pieces, then the activities, the header and the case ids.
_PIECES = [
    f'{{"type":"forecast","schema":{SCHEMA_VERSION},"case_id":',
    *(',"seq":', ',"activity":', ',"timestamp":"', 'Z","origin":{"partition":', ',"offset":'),
    *('{"activity":', ',"p":', ',"wait":', '{"p10":', ',"p50":', ',"p90":', ',"mean":'),
    *(',"p_end":', ',"path":[', ',"remaining":', ',"p_late":', "null"),
]
# As numpy's integers, since numba would compile a helper again for each plain constant.
OPEN, SEQ, ACTIVITY, TIMESTAMP, PARTITION, OFFSET, ITEM, P, WAIT, QUANTILES = np.arange(10)
P_END, PATH, REMAINING, P_LATE, NULL, NAMES = np.arange(13, 19)
ONE, TWO, FOUR, SIX = np.array([1, 2, 4, 6])
COMMA, DOT, DASH, COLON, TEE, ZERO, END_OBJECT, END_LIST, NEWLINE = b",.-:T0}]\n"
LONGEST_SECONDS = 1e12


@dataclass(frozen=True, slots=True)
class Records:
    """A step's forecasts and case alerts, in the order in which they are to be read."""

    types: list[str]
    keys: list[str]  # case ids
    values: list[bytes]
    partitions: list[int]  # of the input


def encode_records(step: Step) -> Records:
    forecasts, alerts, places = step.forecasts, step.alerts, step.alert_places
    return Records(
        _weave(["forecast"] * len(forecasts), ["alert"] * len(alerts), places),
        _weave(forecasts.case_id.tolist(), [alert["case_id"] for alert in alerts], places),
        _weave(encode_forecasts(forecasts).split(b"\n")[:-1], map(msgspec.json.encode, alerts), places),
        _weave(forecasts.partition.tolist(), step.alert_partitions, places),
    )


def encode_step(step: Step) -> bytes:
    """The same records as JSON Lines."""
    text, ends = _encode(step.forecasts)
    pieces, done = [], 0
    for alert, place in zip(step.alerts, step.alert_places, strict=True):
        pieces += [text[done : ends[place]], encode_alerts([alert])]
        done = ends[place]
    return b"".join([*pieces, text[done:]])


def encode_forecasts(forecasts: Forecasts) -> bytes:
    return bytes(_encode(forecasts)[0])


def encode_alerts(alerts: list[dict[str, Any]]) -> bytes:
    return b"".join(msgspec.json.encode(alert) + b"\n" for alert in alerts)


def _weave(items: list[Item], others: Iterable[Item], places: list[int]) -> list[Item]:
    woven, done = [], 0
    for other, place in zip(others, places, strict=True):
        woven += [*items[done:place], other]
        done = place
    return woven + items[done:]


@lru_cache(maxsize=4)
def _pieces_and_names(activities: tuple[str, ...]) -> tuple[bytes, int]:
    names = [msgspec.json.encode(name) for name in activities]
    return b"\n".join([*map(str.encode, _PIECES), *names, b""]), max(map(len, names))


def _encode(forecasts: Forecasts) -> tuple[Any, Any]:
    """JSON Lines, and where each line ends, from 0."""
    rows, layout, answers = len(forecasts), forecasts.layout, forecasts.answers
    ends = np.zeros(rows + 1, np.int64)
    if not rows:
        return b"", ends
    activities = tuple(layout.activities)
    pieces, longest = _pieces_and_names(activities)
    header = b'},"model":%b,"support":%d,"next":[\n' % (msgspec.json.encode(layout.model), forecasts.support)
    ids = msgspec.json.Encoder().encode_lines(forecasts.case_id.tolist())
    text = np.frombuffer(pieces + header + ids, np.uint8)
    lists = answers.next.shape[1] + answers.path.shape[1]
    out = np.empty(len(ids) + rows * (512 + len(header) + (lists + 1) * (longest + 48)), np.uint8)
    _write(
        *(out, ends, text, np.flatnonzero(text == NEWLINE), NAMES + len(activities)),
        *(forecasts.seq, forecasts.activity, forecasts.time, forecasts.partition, forecasts.offset),
        *(
            answers.next,
            answers.chance.astype(np.float64),
            answers.wait,
            answers.p_end,
            answers.remaining,
            answers.p_late,
        ),
        *(answers.path, answers.path_wait, layout.path, layout.remaining, layout.p_late),
    )
    return out[: ends[-1]].data, ends


@compiled
def _write(
    out: Any,
    ends: Any,
    text: Any,
    breaks: Any,
    header: Any,
    seq: Any,
    activity: Any,
    time: Any,
    partition: Any,
    offset: Any,
    next_activity: Any,
    chance: Any,
    wait: Any,
    p_end: Any,
    remaining: Any,
    p_late: Any,
    path: Any,
    path_wait: Any,
    with_path: bool,
    with_remaining: bool,
    with_p_late: bool,
) -> None:
    at = ends[0]
    for row in range(len(seq)):
        at = _text(out, at, text, breaks, OPEN)
        at = _text(out, at, text, breaks, header + 1 + row)
        at = _digits(out, _text(out, at, text, breaks, SEQ), np.int64(seq[row]), ONE)
        at = _text(out, _text(out, at, text, breaks, ACTIVITY), text, breaks, NAMES + activity[row])
        at = _time(out, _text(out, at, text, breaks, TIMESTAMP), time[row])
        at = _digits(out, _text(out, at, text, breaks, PARTITION), np.int64(partition[row]), ONE)
        at = _digits(out, _text(out, at, text, breaks, OFFSET), offset[row], ONE)
        at = _items(out, _text(out, at, text, breaks, header), text, breaks, next_activity, chance, row, P)
        at = _quantiles(out, _text(out, at, text, breaks, WAIT), text, breaks, wait, row)
        at = _number(out, _text(out, at, text, breaks, P_END), text, breaks, p_end[row])
        if with_path:
            at = _items(out, _text(out, at, text, breaks, PATH), text, breaks, path, path_wait, row, WAIT)
        if with_remaining:
            at = _quantiles(out, _text(out, at, text, breaks, REMAINING), text, breaks, remaining, row)
        if with_p_late:
            at = _number(out, _text(out, at, text, breaks, P_LATE), text, breaks, p_late[row])
        out[at], out[at + 1] = END_OBJECT, NEWLINE
        ends[row + 1] = at = at + 2


@compiled
def _items(out: Any, at: int, text: Any, breaks: Any, codes: Any, values: Any, row: int, label: Any) -> int:
    for k in range(codes.shape[1]):
        if codes[row, k] == NONE:
            break
        out[at] = COMMA
        at = _text(out, _text(out, at + (k > 0), text, breaks, ITEM), text, breaks, NAMES + codes[row, k])
        at = _number(out, _text(out, at, text, breaks, label), text, breaks, values[row, k])
        out[at] = END_OBJECT
        at += 1
    out[at] = END_LIST
    return at + 1


@compiled
def _quantiles(out: Any, at: int, text: Any, breaks: Any, values: Any, row: int) -> int:
    if np.isnan(values[row, 0]):
        return _text(out, at, text, breaks, NULL)
    for k in range(values.shape[1]):
        at = _number(out, _text(out, at, text, breaks, QUANTILES + k), text, breaks, values[row, k])
    out[at] = END_OBJECT
    return at + 1


@compiled
def _text(out: Any, at: int, text: Any, breaks: Any, piece: Any) -> int:
    start = breaks[piece - 1] + 1 if piece else 0
    for k in range(breaks[piece] - start):
        out[np.uint64(at + k)] = text[np.uint64(start + k)]
    return at + breaks[piece] - start


@compiled
def _number(out: Any, at: int, text: Any, breaks: Any, value: float) -> int:
    """Six decimals below 1, three below 1,000 and one above, with no needless zeros."""
    if np.isnan(value):
        return _text(out, at, text, breaks, NULL)
    places, scale = (6, 1_000_000) if value < 1 else (3, 1000) if value < 1000 else (1, 10)
    # Cut rather than rounded, so that chances never add up to more than 1.
    whole, fraction = divmod(int(min(max(value, 0.0), LONGEST_SECONDS) * scale + 0.05), scale)
    at = _digits(out, at, whole, ONE)
    out[at] = DOT
    at = _digits(out, at + 1, fraction, places)
    while out[at - 1] == ZERO and out[at - 2] != DOT:
        at -= 1
    return at


@compiled
def _digits(out: Any, at: int, value: Any, least: Any) -> int:
    if value < 0:
        out[at] = DASH
        at += 1
    left, ten = np.uint64(abs(value)), np.uint64(10)
    width, rest = 1, left // ten
    while rest or width < least:
        width, rest = width + 1, rest // ten
    for k in range(width):
        out[at + width - 1 - k], left = ZERO + left % ten, left // ten
    return at + width


@compiled
def _time(out: Any, at: int, time: int) -> int:
    """ISO 8601 up to the zone. Years are counted from March, which puts the leap day last."""
    seconds, fraction = divmod(time, SECOND)
    days, seconds = divmod(seconds, 86_400)
    era, day = divmod(days + 719_468, 146_097)
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    day -= (153 * month + 2) // 5 - 1
    at = _digits(out, at, era * 400 + year + (month >= 10), FOUR)
    clock = (TEE, seconds // 3600), (COLON, seconds // 60 % 60), (COLON, seconds % 60)
    for mark, part in ((DASH, (month + 2) % 12 + 1), (DASH, day), clock[0], clock[1], clock[2]):
        out[at] = mark
        at = _digits(out, at + 1, part, TWO)
    if not fraction:
        return at
    out[at] = DOT
    return _digits(out, at + 1, fraction, SIX) - (0 if fraction % 1000 else 3)
