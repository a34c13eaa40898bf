"""Picks the fields of an event out of parsed records."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from streamer.events.batch import Kind
from streamer.events.envelopes import Body, Opened, is_envelope, moment_of_milliseconds, open_envelope
from streamer.events.names import ACTIVITY, CASE, ROLES, TIME, Role
from streamer.events.options import InputOptions
from streamer.events.payloads import PayloadParser
from streamer.events.raw import RawRecords
from streamer.events.reasons import Reason, Unusable, Verdicts, shown
from streamer.events.values import as_text, as_texts

Shape = tuple[Any, ...]  # a record's keys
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


_ENVELOPED = _Layout()


class Extractor:
    """Works a column at a time over the records of each layout, which depends on their own keys alone."""

    def __init__(self, options: InputOptions, payloads: PayloadParser) -> None:
        self._options = options
        self._payloads = payloads
        self._conditions = options.conditions
        self._cached_layout = lru_cache(maxsize=1024)(self._find_layout)

    def extract(self, objects: Sequence[Any], records: RawRecords | None, verdicts: Verdicts) -> Columns:
        bodies = self._bodies(objects, verdicts)
        columns = Columns(*([None] * len(bodies) for _ in Columns._fields))
        for layout, rows in self._by_layout(bodies).items():
            if layout is _ENVELOPED:
                for row in rows:
                    self._extract_enveloped(row, bodies[row], records, columns, verdicts)
            else:
                self._extract_plain(layout, rows, bodies, records, columns, verdicts)
        return columns

    def _bodies(self, objects: Sequence[Any], verdicts: Verdicts) -> Sequence[Body]:
        if set(map(type, objects)) == {dict}:
            return objects
        bodies = list(objects)
        # A neighbour stands in for each rejected record, so that the batch keeps its single layout.
        stand_in = next((body for body in bodies if isinstance(body, dict)), {})
        for row in [row for row, body in enumerate(bodies) if not isinstance(body, dict)]:
            verdicts.reject(row, Reason.MALFORMED, f"the record is {shown(bodies[row])}, not a JSON object")
            bodies[row] = stand_in
        return bodies

    def _by_layout(self, bodies: Sequence[Body]) -> dict[_Layout, Sequence[int]]:
        shapes = list(map(tuple, bodies))
        layouts = {shape: self._layout(shape) for shape in set(shapes)}
        if len(distinct := set(layouts.values())) == 1:
            return {distinct.pop(): range(len(bodies))}
        rows: dict[_Layout, list[int]] = {layout: [] for layout in distinct}
        rows_of_shape = {shape: rows[layout] for shape, layout in layouts.items()}
        for row, shape in enumerate(shapes):
            rows_of_shape[shape].append(row)
        return dict(rows)

    def _layout(self, shape: Shape, defaults: Shape | None = None, closes: bool = False) -> _Layout:
        is_small = sum(map(len, map(str, shape))) + len(shape) < _CACHED_SHAPE_SIZE
        return (self._cached_layout if is_small else self._find_layout)(shape, defaults, closes)

    def _find_layout(self, shape: Shape, defaults: Shape | None, closes: bool) -> _Layout:
        """`defaults` names the fields that the record's envelope supplies, once it has been opened."""
        options = self._options
        if defaults is None and options.envelope == "auto" and is_envelope(shape):
            return _ENVELOPED
        names = [name for name in shape if isinstance(name, str)]
        roles = [CASE] if closes else ROLES
        try:
            found = {role: self._path_of(role, names, role.own in (defaults or ())) for role in roles}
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

    def _extract_plain(
        self,
        layout: _Layout,
        rows: Sequence[int],
        bodies: Sequence[Body],
        records: RawRecords | None,
        columns: Columns,
        verdicts: Verdicts,
    ) -> None:
        is_whole = len(rows) == len(bodies)
        group = bodies if is_whole else [bodies[row] for row in rows]
        for path, allowed in self._conditions.items():
            for row, text in zip(rows, as_texts(self._column(path, rows, group, records)), strict=True):
                if (text or "") not in allowed:
                    verdicts.skip(row)
        if layout.problem:
            for row in rows:
                verdicts.reject(row, *layout.problem)
        for column, source in zip(columns, layout.paths, strict=False):
            if source is None:
                continue
            values = self._column(source, rows, group, records)
            if is_whole:
                column[:] = values
            else:
                for row, value in zip(rows, values, strict=True):
                    column[row] = value

    def _column(
        self, path: str, rows: Sequence[int], bodies: Sequence[Body], records: RawRecords | None
    ) -> list[Any]:
        if records is not None and is_record_field(path):
            return [self._record_field(path, row, records) for row in rows]
        if "." in path:
            return [value_at(body, path) for body in bodies]
        return [body.get(path) for body in bodies]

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
        return value_at(key, name) if name and isinstance(key, dict) else key

    def _extract_enveloped(
        self, row: int, record: Body, records: RawRecords | None, columns: Columns, verdicts: Verdicts
    ) -> None:
        try:
            opened = open_envelope(record)
        except Unusable as problem:
            return verdicts.reject(row, problem.reason, str(problem))
        if opened is None or not self._matches(opened, row, records):
            return verdicts.skip(row)
        layout = self._layout(tuple(opened.body), tuple(opened.defaults), opened.kind == Kind.CLOSE)
        if layout.problem:
            return verdicts.reject(row, *layout.problem)
        for column, name, path in zip(columns, Columns._fields, layout.paths, strict=False):
            value = None if path is None else self._opened_field(path, opened, row, records)
            has_default = path is None or (value is None and name == "event_id")
            column[row] = opened.defaults.get(name) if has_default else value
        columns.kind[row] = opened.kind
        return None

    def _matches(self, opened: Opened, row: int, records: RawRecords | None) -> bool:
        for path, allowed in self._conditions.items():
            text = as_text(self._opened_field(path, opened, row, records))
            # A deleted row often keeps nothing but its key, and must still close its case.
            if (text or "") not in allowed and not (text is None and opened.kind == Kind.CLOSE):
                return False
        return True

    def _opened_field(self, path: str, opened: Opened, row: int, records: RawRecords | None) -> Any:
        if records is not None and is_record_field(path):
            return self._record_field(path, row, records)
        value = value_at(opened.body, path)
        return value_at(opened.outer, path) if value is None else value


def is_record_field(path: str) -> bool:
    return path in ("@key", "@timestamp") or path.startswith(("@key.", "@header."))


def value_at(body: Body, path: str) -> Any:
    """The value at a dotted path. A key that itself holds dots comes first; a number indexes a list."""
    if path in body or "." not in path:
        return body.get(path)
    value: Any = body
    for step in path.split("."):
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value
