"""Opens the envelopes that Kafka Connect, Debezium and CloudEvents put around a record."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from streamer.events.batch import Kind
from streamer.events.raw import Headers
from streamer.events.reasons import Reason, Unusable, shown

Body = dict[Any, Any]

_OPERATIONS = {"c": Kind.EVENT, "u": Kind.EVENT, "r": Kind.SNAPSHOT, "d": Kind.CLOSE}
_ABOUT_NO_ROW = ("t", "m")  # a truncation, a message


@dataclass(slots=True)
class Opened:
    """A payload, what was around it, and what the envelope itself says of the event."""

    body: Body
    outer: Body
    kind: Kind = Kind.EVENT
    defaults: dict[str, Any] = field(default_factory=dict)  # under an event's own field names


def is_envelope(keys: Collection[str]) -> bool:
    return _is_connect(keys) or _is_change(keys) or _is_flat_change(keys) or "specversion" in keys


def cloud_attributes(headers: Headers) -> Body | None:
    """The attributes of a binary-mode CloudEvent, if the headers are those of one."""
    attributes = {name[3:]: value for name, value in headers or () if name.startswith("ce_") and value}
    if "specversion" not in attributes:
        return None
    return {name: value.decode(errors="replace") for name, value in attributes.items()}


def unwrapped(value: Any) -> Any:
    """A value without the schema that Kafka Connect's JSON converter puts beside it."""
    return value["payload"] if isinstance(value, dict) and _is_connect(value) else value


def open_envelope(record: Body) -> Opened | None:
    """The record's payload, or None if it is about no case."""
    body = unwrapped(record)
    if body is None:
        return None
    if not isinstance(body, dict):
        raise Unusable(Reason.MALFORMED, f"the payload is {shown(body)}, not an object")
    if "specversion" in body:
        opened = _open_cloud_event(body)
    elif _is_change(body):
        opened = _open_change(body)
    else:
        opened = Opened(body, {}, _flat_kind(body), _time_of(body.get("__source_ts_ms")))
    if opened and body is not record:
        opened.outer = {**opened.outer, "payload": opened.outer or body}
    return opened


def _is_connect(keys: Collection[str]) -> bool:
    return len(keys) == 2 and "payload" in keys and "schema" in keys


def _is_change(keys: Collection[str]) -> bool:
    return (
        "op" in keys and ("after" in keys or "before" in keys or "source" in keys) and "case_id" not in keys
    )


def _is_flat_change(keys: Collection[str]) -> bool:
    return "__op" in keys or "__deleted" in keys


def _flat_kind(row: Body) -> Kind:
    """Debezium's flattening transform leaves the operation in fields of the row."""
    if row.get("__deleted") in ("true", True) or row.get("__op") == "d":
        return Kind.CLOSE
    return Kind.SNAPSHOT if row.get("__op") == "r" else Kind.EVENT


def _open_change(change: Body) -> Opened | None:
    operation, source = change["op"], change.get("source")
    if "after" not in change and "before" not in change and not isinstance(source, dict):
        return Opened(change, {})  # a plain record that happens to have these names
    if operation in _ABOUT_NO_ROW:
        return None
    if not isinstance(operation, str) or operation not in _OPERATIONS:
        message = f"op {shown(operation)} is none of Debezium's; if this is no envelope, pass --envelope none"
        raise Unusable(Reason.MALFORMED, message)
    side = "before" if operation == "d" else "after"
    row = change.get(side)
    if not isinstance(row, dict):
        if operation != "d":
            raise Unusable(Reason.MALFORMED, f"the change's {side!r} is {shown(row)}, not a row")
        row = {}  # the case may still be in the key
    changed_at = source.get("ts_ms") if isinstance(source, dict) else None
    # A delete has no `after`, yet paths such as after.order_id must still find its case.
    outer = {**change, "after": row}
    return Opened(row, outer, _OPERATIONS[operation], _time_of(changed_at or change.get("ts_ms")))


def _open_cloud_event(event: Body) -> Opened | None:
    data = unwrapped(event.get("data"))
    if isinstance(data, dict) and _is_change(data):
        change = _open_change(data)
        if change:
            change.outer = {**event, **change.outer, "data": change.outer}
        return change
    defaults = {
        "case_id": event.get("subject") or event.get("partitionkey"),
        "activity": event.get("type"),
        "timestamp": _moment(event.get("time")),
        # An id is unique only within its source.
        "event_id": event.get("id") and f"{event.get('source')} {event['id']}",
    }
    known = {name: value for name, value in defaults.items() if value is not None}
    return Opened(data if isinstance(data, dict) else {}, event, defaults=known)


def moment_of_milliseconds(milliseconds: Any) -> datetime | None:
    try:
        return datetime.fromtimestamp(milliseconds / 1000, UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        return None


def _time_of(milliseconds: Any) -> dict[str, Any]:
    moment = moment_of_milliseconds(milliseconds)
    return {"timestamp": moment} if moment else {}


def _moment(text: Any) -> Any:
    """An envelope's time is ISO 8601, whatever --time-format says of the payload's."""
    try:
        return datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return text
