"""Picks the fields of an event out of parsed records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

from streamer.events.batch import Kind
from streamer.events.envelopes import Body, Opened, is_envelope, moment_of_milliseconds, open_envelope
from streamer.events.names import ACTIVITY, CASE, ROLES, TIME, Role
from streamer.events.options import InputOptions
from streamer.events.payloads import PayloadParser
from streamer.events.raw import RawRecords
from streamer.events.reasons import Reason, Unusable, Verdicts, shown
from streamer.events.values import as_texts

Item = TypeVar("Item")
_CACHED_SHAPE_SIZE = 10_000  # characters; with the cache's length, this bounds its memory


class Columns(NamedTuple):
    """One unchecked value a record, as the producer wrote it."""

    case_id: list[Any]
    activity: list[Any]
    timestamp: list[Any]
    end: list[Any]
    event_id: list[Any]
    deadline: list[Any]
    kind: list[Any]


class _Layout(NamedTuple):
    """Where a record keeps each column but `kind`. None: nowhere, unless its envelope says."""

    paths: tuple[str | None, ...] = ()
    problem: tuple[Reason, str] | None = None


class _Shape(NamedTuple):
    """All that a layout depends on."""

    keys: tuple[Any, ...]
    defaults: tuple[str, ...] | None = None  # the fields that an opened envelope supplies
    closes: bool = False


class _Group(NamedTuple):
    """Records of one layout. `opened` is empty unless they came in envelopes."""

    rows: Sequence[int]
    bodies: Sequence[Body]
    opened: Sequence[Opened]
    records: RawRecords | None


_ENVELOPED = _Layout()


class Extractor:
    """Works a column at a time over the records of each layout, which depends on their own keys alone."""

    def __init__(self, options: InputOptions, payloads: PayloadParser) -> None:
        self._options = options
        self._payloads = payloads
        self._conditions = options.conditions
        self._cached_layout = lru_cache(maxsize=1024)(self._find_layout)

    def extract(self, objects: Sequence[Any], records: RawRecords | None, verdicts: Verdicts) -> Columns:
        bodies = _bodies(objects, verdicts)
        columns = Columns(*[[None] * len(bodies) for _ in Columns._fields])
        for layout, rows in _grouped(list(map(tuple, bodies)), lambda keys: self._layout(_Shape(keys))):
            group = _Group(rows, _picked(bodies, rows), (), records)
            parts = self._opened(group, verdicts) if layout is _ENVELOPED else [(layout, group)]
            for own_layout, part in parts:
                self._filter(part, verdicts)
                self._fill(columns, own_layout, part, verdicts)
        return columns

    def _opened(self, group: _Group, verdicts: Verdicts) -> Iterator[tuple[_Layout, _Group]]:
        rows, opened = [], []
        for row, record in zip(group.rows, group.bodies, strict=True):
            try:
                payload = open_envelope(record)
            except Unusable as problem:
                verdicts.reject(row, problem.reason, str(problem))
                continue
            if payload is None:
                verdicts.skip(row)
            else:
                rows.append(row)
                opened.append(payload)
        shapes = [(tuple(one.body), tuple(one.defaults), one.kind is Kind.CLOSE) for one in opened]
        for layout, indices in _grouped(shapes, lambda shape: self._layout(_Shape(*shape))):
            part = _picked(opened, indices)
            yield layout, _Group(_picked(rows, indices), [one.body for one in part], part, group.records)

    def _layout(self, shape: _Shape) -> _Layout:
        is_small = sum(map(len, map(str, shape.keys))) < _CACHED_SHAPE_SIZE
        return self._cached_layout(shape) if is_small else self._find_layout(shape)

    def _find_layout(self, shape: _Shape) -> _Layout:
        options = self._options
        if shape.defaults is None and options.envelope == "auto" and is_envelope(shape.keys):
            return _ENVELOPED
        names = [name for name in shape.keys if isinstance(name, str)]
        roles = [CASE] if shape.closes else ROLES
        try:
            found = {role: self._path_of(role, names, role.own in (shape.defaults or ())) for role in roles}
        except Unusable as problem:
            return _Layout(problem=(problem.reason, str(problem)))
        event_id = options.event_id_field or ("eventId" if "eventId" in names else "event_id")
        required = (found[CASE], found.get(ACTIVITY), found.get(TIME))
        return _Layout((*required, "end", event_id, options.deadline_field))

    def _path_of(self, role: Role, names: list[str], has_default: bool) -> str | None:
        if named := getattr(self._options, role.option):
            return str(named)
        if role.own in names:
            return role.own
        candidates = role.surely(names) if has_default else role.candidates(names)
        return None if has_default and not candidates else role.only(candidates, names)

    def _filter(self, group: _Group, verdicts: Verdicts) -> None:
        for path, allowed in self._conditions.items():
            texts = as_texts(self._column(path, group))
            for at in [at for at, text in enumerate(texts) if (text or "") not in allowed]:
                # A deleted row often keeps nothing but its key, and must still close its case.
                if not (texts[at] is None and group.opened and group.opened[at].kind is Kind.CLOSE):
                    verdicts.skip(group.rows[at])

    def _fill(self, columns: Columns, layout: _Layout, group: _Group, verdicts: Verdicts) -> None:
        if layout.problem:
            for row in group.rows:
                verdicts.reject(row, *layout.problem)
        for column, name, path in zip(columns, Columns._fields, layout.paths, strict=False):
            values = self._column(path, group) if path else []
            if group.opened and (not path or name == "event_id"):
                pairs = zip_longest(values, group.opened)
                values = [one.defaults.get(name) if value is None else value for value, one in pairs]
            _scatter(values, group.rows, column)
        _scatter([one.kind for one in group.opened], group.rows, columns.kind)

    def _column(self, path: str, group: _Group) -> list[Any]:
        if group.records is not None and is_record_field(path):
            return [self._record_field(path, row, group.records) for row in group.rows]
        values = _values_at(group.bodies, path)
        if not group.opened:
            return values
        around = _values_at([one.outer for one in group.opened], path)
        return [outer if value is None else value for value, outer in zip(values, around, strict=True)]

    def _record_field(self, path: str, row: int, records: RawRecords) -> Any:
        if path == "@timestamp":
            milliseconds = int(records.timestamp[row])
            return moment_of_milliseconds(milliseconds) if milliseconds >= 0 else None
        source, _, name = path.partition(".")
        if source == "@header":
            value = dict(records.headers[row] or ()).get(name)
            try:
                return None if value is None else value.decode()
            except UnicodeError:
                return value
        key = self._payloads.key(records.key[row])
        return _values_at([key], name)[0] if name and isinstance(key, dict) else key


def is_record_field(path: str) -> bool:
    return path in ("@key", "@timestamp") or path.startswith(("@key.", "@header."))


def _bodies(objects: Sequence[Any], verdicts: Verdicts) -> Sequence[Body]:
    if set(map(type, objects)) == {dict}:
        return objects
    bodies = list(objects)
    # A neighbour stands in for each rejected record, so that the batch keeps its single layout.
    stand_in = next((body for body in bodies if isinstance(body, dict)), {})
    for row in [row for row, body in enumerate(bodies) if not isinstance(body, dict)]:
        verdicts.reject(row, Reason.MALFORMED, f"the record is {shown(bodies[row])}, not a JSON object")
        bodies[row] = stand_in
    return bodies


def _grouped(shapes: list[Any], layout_of: Callable[[Any], _Layout]) -> list[tuple[_Layout, Sequence[int]]]:
    layouts = {shape: layout_of(shape) for shape in set(shapes)}
    rows: dict[_Layout, list[int]] = {layout: [] for layout in layouts.values()}
    if len(rows) == 1:
        return [(next(iter(rows)), range(len(shapes)))]
    rows_of_shape = {shape: rows[layout] for shape, layout in layouts.items()}
    for row, shape in enumerate(shapes):
        rows_of_shape[shape].append(row)
    return list(rows.items())


def _picked(items: Sequence[Item], indices: Sequence[int]) -> Sequence[Item]:
    return items if len(indices) == len(items) else [items[at] for at in indices]


def _scatter(values: list[Any], rows: Sequence[int], column: list[Any]) -> None:
    if len(values) == len(column):
        column[:] = values
    else:
        for row, value in zip(rows, values, strict=False):
            column[row] = value


def _values_at(bodies: Sequence[Body], path: str) -> list[Any]:
    """The value at a dotted path in each body. A key that itself holds dots comes first."""
    if "." not in path:
        return [body.get(path) for body in bodies]
    values: Sequence[Any] = bodies
    for step in path.split("."):
        values = [value.get(step) if isinstance(value, dict) else None for value in values]
    return [body.get(path, value) for body, value in zip(bodies, values, strict=True)]
