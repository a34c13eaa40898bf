"""The records of the alerts about one case."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.engine.records import iso_time
from streamer.events.batch import NO_TIME, SECOND
from streamer.events.schemas import SCHEMA_VERSION
from streamer.state.store import CaseStore
from streamer.text import format_duration

KINDS = "overdue", "unexpected_event", "at_risk", "deadline_missed"


class Subject(NamedTuple):
    """A case as of its latest event."""

    slot: int
    partition: int
    case_id: str
    seq: int
    activity: str
    time: int
    fields: dict[str, str | None]

    @classmethod
    def of(cls, store: CaseStore, slot: int, latest: Any = None, carried: Any = None) -> Subject:
        """The case as it stands, or as `latest` and `carried` describe it at some row of a batch."""
        case, attributes = store.table[slot], store.attributes
        if latest is None:
            latest = {"seq": case["length"], "activity": case["activity"], "time": case["last"]}
            carried = store.current[slot, attributes.first_carried :]
        names = attributes.fields.carried
        fields = dict(zip(names, attributes.texts.texts[carried], strict=True)) if names else {}
        activity = store.activities.texts[latest["activity"]]
        return cls(
            int(slot),
            int(case["partition"]),
            store.ids[slot],
            int(latest["seq"]),
            activity,
            int(latest["time"]),
            fields,
        )


class RaisedAlert(NamedTuple):
    subject: Subject
    time: int
    record: dict[str, Any]
    row: int  # it goes out before this row of the batch,
    by_time: bool  # or sooner, where event time passed it


def overdue(subject: Subject, due: int, usual: float, row: int) -> RaisedAlert:
    silence = (due - subject.time) / SECOND
    message = (
        f"Case '{subject.case_id}' has been silent for {format_duration(silence)} since '{subject.activity}'"
    )
    message += f"; nine in ten like it go on within {format_duration(usual)}." if usual <= silence else "."
    details = {"since": iso_time(subject.time), "silence": silence, "usual_wait": _rounded(usual)}
    return RaisedAlert(subject, due, _record("overdue", subject, due, details, message), row, True)


def unexpected(subject: Subject, previous: str, chance: float, expected: str, row: int) -> RaisedAlert:
    message = (
        f"In case '{subject.case_id}', '{subject.activity}' came after '{previous}', a chance of at most "
        f"1 in {_rounded(1 / max(chance, 1e-6)):,.0f}; '{expected}' was the likeliest."
    )
    details = {"previous": previous, "expected": expected, "p": _rounded(chance)}
    record = _record("unexpected_event", subject, subject.time, details, message)
    return RaisedAlert(subject, subject.time, record, row + 1, False)


def at_risk(
    subject: Subject, time: int, deadline: int, p_late: float, row: int, by_time: bool
) -> RaisedAlert:
    message = (
        f"Case '{subject.case_id}', at '{subject.activity}', is {min(p_late, 0.99):.0%} likely to miss its "
        f"deadline, which is {format_duration((deadline - time) / SECOND)} away."
    )
    details = {"deadline": iso_time(deadline), "p_late": round(p_late, 3)}
    return RaisedAlert(subject, time, _record("at_risk", subject, time, details, message), row, by_time)


def deadline_missed(subject: Subject, time: int, deadline: int, row: int, by_time: bool) -> RaisedAlert:
    message = f"Case '{subject.case_id}' had not ended by its deadline, {iso_time(deadline)}."
    record = _record("deadline_missed", subject, time, {"deadline": iso_time(deadline)}, message)
    return RaisedAlert(subject, time, record, row, by_time)


def in_order(alerts: list[RaisedAlert], rows: NDArray[Any]) -> list[RaisedAlert]:
    """Each at its place among a batch's admitted rows.

    An alert that time raised stands where that time passed, so that the order of the records does not
    depend on where batches end. It never goes before an earlier forecast of its case.
    """
    reached, placed = rows["arrival"], []
    if (reached[1:] < reached[:-1]).any():
        reached = np.full(len(rows), NO_TIME)
    forecast = np.where(rows["forecast"] >= 0, rows["slot"], -1)
    in_batch = set(forecast.tolist())
    for alert, at in zip(
        alerts, reached.searchsorted([a.time for a in alerts], "right").tolist(), strict=True
    ):
        if alert.by_time and alert.subject.slot in in_batch:
            at += 1 + int(np.flatnonzero(forecast[at : alert.row] == alert.subject.slot).max(initial=-1))
        placed.append(alert._replace(row=min(alert.row, at)) if alert.by_time else alert)
    return sorted(placed, key=lambda a: (a.row, a.by_time, a.time, a.subject.case_id, a.record["kind"]))


def _record(kind: str, subject: Subject, time: int, details: dict[str, Any], message: str) -> dict[str, Any]:
    # Nothing that a model works out is in the id, so a retry under another model gives the same one.
    about = [details["deadline"]] if "deadline" in details else [subject.seq, subject.time]
    identity = msgspec.json.encode([kind, subject.case_id, *about])
    return {
        "type": "alert",
        "schema": SCHEMA_VERSION,
        "id": hashlib.blake2b(identity, digest_size=16).hexdigest(),
        "kind": kind,
        "timestamp": iso_time(time),
        "case_id": subject.case_id,
        "seq": subject.seq,
        "activity": subject.activity,
        **details,
        **({"fields": subject.fields} if subject.fields else {}),
        "message": message,
    }


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
