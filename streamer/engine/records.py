"""Forecasts and alerts as JSON. The heads' fields decide what a forecast holds."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from itertools import pairwise, repeat, starmap
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.engine.step import NONE, Forecasts, Step
from streamer.events.batch import SECOND
from streamer.events.schemas import SCHEMA_VERSION
from streamer.heads.protocol import Field

Item = TypeVar("Item")
Origin = tuple[NDArray[Any], NDArray[Any]]  # each row's partition and offset

LONGEST_SECONDS = 1e12
_HEADER = "type", "schema", "case_id", "seq", "activity", "timestamp", "as_of", "origin", "model", "support"


class Records(NamedTuple):
    """A step's forecasts and case alerts, in the order in which they are to be read."""

    types: list[str]
    keys: list[str]  # case ids
    values: list[bytes]
    partitions: list[int]  # that hold their cases


class StepOutput(NamedTuple):
    """All that is needed to write a step's records as JSON Lines, here or in another process."""

    forecasts: Forecasts
    alerts: list[dict[str, Any]]
    places: list[int]  # how many forecasts go out before each alert

    def lines(self) -> bytes:
        return encode_lines(_weave(_objects(self.forecasts), self.alerts, self.places))

    def append_to(self, path: Path) -> None:
        with path.open("ab") as file:
            file.write(self.lines())


def encode_records(step: Step, origin: Origin | None = None) -> Records:
    """`origin` is for a batch whose rows were first read elsewhere."""
    forecasts, alerts, places = step.forecasts, step.alerts, step.alert_places
    return Records(
        _weave(["forecast"] * len(forecasts), ["alert"] * len(alerts), places),
        _weave(forecasts.case_id.tolist(), [alert["case_id"] for alert in alerts], places),
        list(map(msgspec.json.encode, _weave(_objects(forecasts, origin), alerts, places))),
        _weave(forecasts.partition.tolist(), step.alert_partitions, places),
    )


def encode_forecasts(forecasts: Forecasts) -> bytes:
    return encode_lines(_objects(forecasts))


def encode_lines(records: list[Any]) -> bytes:
    return msgspec.json.Encoder().encode_lines(records)


def iso_times(times: NDArray[np.int64]) -> list[str]:
    """With as many decimals as each needs: none, three or six."""
    if not np.count_nonzero(times % SECOND):
        return np.datetime_as_string(times.view("M8[us]"), "s", "UTC").tolist()
    return _shortened(" ".join(np.datetime_as_string(times.view("M8[us]"), "us", "UTC").tolist())).split()


def iso_time(time: int) -> str:
    return _shortened(f"{np.datetime64(int(time), 'us')}Z")


def _shortened(times: str) -> str:
    return times.replace(".000000Z", "Z").replace("000Z", "Z")


def rounded(values: NDArray[Any]) -> NDArray[np.float64]:
    """Six decimals below 1, three below 1,000 and one above. Cut, so that chances never add up to over 1."""
    numbers = np.array(values, np.float64, order="C")
    _round(numbers.reshape(-1))
    return numbers


def _weave(items: list[Item], others: Iterable[Item], places: list[int]) -> list[Item]:
    if not places:
        return items
    woven, done = [], 0
    for other, place in zip(others, places, strict=True):
        woven += [*items[done:place], other]
        done = place
    return woven + items[done:]


@cache
def _struct(*keys: str) -> Any:
    return msgspec.defstruct("Record", keys, gc=False)


def _objects(forecasts: Forecasts, origin: Origin | None = None) -> list[Any]:
    if not len(forecasts):
        return []
    shape, times = forecasts.shape, iso_times(forecasts.time)
    place = (
        (column[forecasts.row] for column in origin) if origin else (forecasts.partition, forecasts.offset)
    )
    columns: list[Iterable[Any]] = [
        repeat("forecast"),
        repeat(SCHEMA_VERSION),
        forecasts.case_id.tolist(),
        forecasts.seq.tolist(),
        forecasts.activity.tolist(),
        times,
        times if forecasts.as_of is forecasts.time else iso_times(forecasts.as_of),
        map(_struct("partition", "offset"), *(column.tolist() for column in place)),
        repeat(shape.model),
        repeat(forecasts.support),
        *(_values(field, forecasts) for field in shape.fields),
    ]
    names = [*_HEADER, *(field.name for field in shape.fields)]
    if shape.carried:
        names.append("fields")
        columns.append(_dictionaries(shape.carried, forecasts.carried))
    return list(map(_struct(*names), *columns))


def _values(field: Field, forecasts: Forecasts) -> Iterable[Any]:
    """One for each forecast. msgspec writes NaN as null."""
    column = forecasts.columns[field.name]
    if field.item:
        listed = forecasts.columns[f"{field.name}_activity"]
        codes, values, ends = _listed(listed, column.astype(np.float64), field.limit)
        items = list(
            map(_struct("activity", field.item), forecasts.activities[codes].tolist(), values.tolist())
        )
        return map(items.__getitem__, starmap(slice, pairwise(ends.tolist())))
    if not field.keys:
        return rounded(column).tolist()
    if not field.seconds:
        return _dictionaries(field.keys, rounded(column))
    objects = list(map(_struct(*field.keys), *rounded(column.T).tolist()))
    for row in np.isnan(column[:, 0]).nonzero()[0].tolist():
        objects[row] = None
    return objects


def _dictionaries(keys: tuple[str, ...], rows: NDArray[Any]) -> Iterable[dict[str, Any]]:
    return map(dict, map(zip, repeat(keys), rows.tolist()))


@compiled
def _listed(codes: Any, values: Any, limit: int) -> tuple[Any, Any, Any]:
    """The rows' lists end to end, rounded, and where each ends."""
    flat_codes, flat_values = np.empty(codes.size, np.int64), np.empty(codes.size)
    ends, count = np.zeros(len(codes) + 1, np.int64), 0
    for row in range(len(codes)):
        for k in range(min(limit, codes.shape[1])):
            flat_codes[count], flat_values[count] = codes[row, k], values[row, k]
            count += codes[row, k] != NONE
        ends[row + 1] = count
    _round(flat_values[:count])
    return flat_codes[:count], flat_values[:count], ends


@compiled
def _round(numbers: Any) -> None:
    for i, number in enumerate(numbers):
        if not np.isnan(number):
            scale = 1e6 if number < 1 else 1e3 if number < 1000 else 10.0
            numbers[i] = np.floor(min(max(number, 0.0), LONGEST_SECONDS) * scale + 0.05) / scale
