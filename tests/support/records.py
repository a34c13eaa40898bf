"""Short ways to decode a few records and look at the result."""

import json
from datetime import UTC, datetime, timedelta

from streamer.events.decode import Decoder
from streamer.events.options import InputOptions
from streamer.events.raw import RawRecords


def micros(text):
    return (datetime.fromisoformat(text) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


EVENT = {"case_id": "A-17", "activity": "Approve", "timestamp": "2026-03-02T09:15:00Z"}
TIME, NOW = micros(EVENT["timestamp"]), micros("2026-06-01T00:00Z")


def decode(*records, **options):
    """Decode dictionaries, bytes and tombstones, or one ready batch."""
    if not isinstance(batch := records[0], RawRecords):
        batch = RawRecords.of([json.dumps(r).encode() if isinstance(r, dict) else r for r in records])
    return Decoder(InputOptions(**options)).decode(batch, NOW)


def rows(decoded):
    events = decoded.events
    return list(zip(events.case_id, events.activity, events.time.tolist(), strict=True))


def reasons(decoded):
    return [(row, reason) for row, reason, _ in decoded.rejected]
