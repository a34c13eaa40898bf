"""The records of the alerts about one case."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.events.batch import SECOND
from streamer.events.schemas import SCHEMA_VERSION
from streamer.text import format_duration


@dataclass(frozen=True, slots=True)
class Subject:
    """A case as of its latest event."""

    partition: int
    case_id: str
    seq: int
    activity: str
    time: int


@dataclass(frozen=True, slots=True)
class CaseAlert:
    subject: Subject
    time: int
    row: int  # it goes out before this row of the batch
    record: dict[str, Any]


def overdue(subject: Subject, due: int, usual: float, row: int) -> CaseAlert:
    silence = (due - subject.time) / SECOND
    record = _record("overdue", subject, due) | {
        "since": _iso(subject.time),
        "silence": silence,
        "usual_wait": _rounded(usual),
        "message": f"Case '{subject.case_id}' has been silent for {format_duration(silence)} since "
        f"'{subject.activity}'; nine in ten like it go on within {format_duration(usual)}.",
    }
    return CaseAlert(subject, due, row, record)


def unexpected(subject: Subject, previous: str, chance: float, expected: str, row: int) -> CaseAlert:
    odds = f"at most 1 in {_rounded(1 / max(chance, 1e-6)):,.0f}"
    record = _record("unexpected_event", subject, subject.time) | {
        "previous": previous,
        "expected": expected,
        "p": _rounded(chance),
        "message": f"In case '{subject.case_id}', '{subject.activity}' came after '{previous}', "
        f"a chance of {odds}; '{expected}' was the likeliest.",
    }
    return CaseAlert(subject, subject.time, row + 1, record)


def in_order(alerts: list[CaseAlert], times: NDArray[np.int64]) -> list[tuple[int, CaseAlert]]:
    """Each alert after the number of rows that precede it.

    Where the batch is in time order, an overdue alert stands at its own time, so that the order of the
    records does not depend on where batches end.
    """
    rows = [alert.row for alert in alerts]
    if alerts and (times[1:] >= times[:-1]).all():
        by_time = times.searchsorted([alert.time for alert in alerts], "right").tolist()
        rows = [min(row, at) for row, at in zip(rows, by_time, strict=True)]

    def order(placed: tuple[int, CaseAlert]) -> tuple[Any, ...]:
        row, alert = placed
        return row, alert.record["kind"] == "overdue", alert.time, alert.subject.case_id

    return sorted(zip(rows, alerts, strict=True), key=order)


def _record(kind: str, subject: Subject, time: int) -> dict[str, Any]:
    # Nothing that a model works out is in the id, so a retry under another model gives the same one.
    identity = msgspec.json.encode([kind, subject.case_id, subject.seq, subject.time])
    return {
        "type": "alert",
        "schema": SCHEMA_VERSION,
        "id": hashlib.blake2b(identity, digest_size=16).hexdigest(),
        "kind": kind,
        "timestamp": _iso(time),
        "case_id": subject.case_id,
        "seq": subject.seq,
        "activity": subject.activity,
    }


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _iso(time: int) -> str:
    unit = "us" if time % 1000 else "ms" if time % SECOND else "s"
    return f"{np.datetime64(time, 'us').astype(f'datetime64[{unit}]')}Z"
