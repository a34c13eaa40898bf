"""One entry of a partition's journal as it is stored. `docs/methods/state-format.md` describes it.

Nothing here follows from a type in memory. Any change needs a new format, and a reader for this one.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zstandard

from streamer.errors import StreamerError
from streamer.forecast.vocabulary import Vocabulary

FORMAT = 2
PART_BYTES = 512 << 10
KEY = struct.Struct(">cQI")  # b"j", the entry's number, the part's number
HEAD = struct.Struct(">BI")  # the format, how many parts the entry has
NOT_SET = -(2**63)  # a time

# A row gives a case's facts and how many of the entry's events are its own. If that is all of them, the
# row replaces whatever was known of the case; so a row with no events at all forgets it.
_TIMES_1 = [(name, "<i8") for name in ("closed_at", "stated_deadline", "loaded_until", "due")]
_TIMES_2 = [
    (name, "<i8") for name in ("heard", "warned_for", "missed_for", "erased_until", "forgotten_until")
]
_SIZES = [("usual", "<f4"), ("length", "<i4"), ("added", "<i4")]
ROW, _ROW_1 = np.dtype([*_TIMES_1, *_TIMES_2, *_SIZES]), np.dtype([*_TIMES_1, *_SIZES])
STORED_EVENT = np.dtype([("time", "<i8"), ("id", "<u8"), ("activity", "<i4")])
NO_LABEL, NO_NUMBER = struct.pack("<I", 0), struct.pack("<f", np.nan)
ROW_WEIGHT = 3  # a row with its id takes about as much room as this many events


class ClockPosition(NamedTuple):
    """Stored as an array. All are microseconds."""

    time: int  # event time
    wall: int | None  # the wall clock when it held
    reach: int  # how far one event may move it


class StoredAttributes(msgspec.Struct, omit_defaults=True):
    """A column for each field, by name, so that other flags cannot misread it."""

    labels: dict[str, bytes] = {}  # uint32
    numbers: dict[str, bytes] = {}  # float32
    carried: dict[str, list[str | None]] = {}

    @classmethod
    def join(cls, several: Sequence[StoredAttributes], sizes: Sequence[int]) -> StoredAttributes:
        def columns(parts: list[dict[str, Any]], blank: Any) -> dict[str, list[Any]]:
            sized = list(zip(parts, sizes, strict=True))
            names = dict.fromkeys(chain(*parts))
            return {name: [part.get(name) or blank * size for part, size in sized] for name in names}

        labels = columns([each.labels for each in several], NO_LABEL)
        numbers = columns([each.numbers for each in several], NO_NUMBER)
        carried = columns([each.carried for each in several], [None])
        return cls(
            {name: b"".join(pieces) for name, pieces in labels.items()},
            {name: b"".join(pieces) for name, pieces in numbers.items()},
            {name: list(chain(*pieces)) for name, pieces in carried.items()},
        )


class Changes(msgspec.Struct, array_like=True):
    """Rows in the order in which they apply. Events are in order of arrival and name `activities`."""

    ids: list[str] = []
    rows: bytes = b""
    activities: list[str] = []
    events: bytes = b""
    stated: StoredAttributes = msgspec.field(default_factory=StoredAttributes)  # by each event
    updated: StoredAttributes = msgspec.field(default_factory=StoredAttributes)  # since each row's last event
    tombstones: list[tuple[int, int, int]] = []  # a hash, erased until, forgotten until

    @classmethod
    def join(cls, several: Sequence[Changes]) -> Changes:
        if len(several) == 1:
            return several[0]
        vocabulary = Vocabulary()
        codes = vocabulary.encode([name for changes in several for name in changes.activities])
        firsts = np.cumsum([0, *(len(changes.activities) for changes in several[:-1])])
        sizes = [len(changes.events) // STORED_EVENT.itemsize for changes in several]
        events = np.frombuffer(bytearray().join(changes.events for changes in several), STORED_EVENT)
        events["activity"] = codes[events["activity"] + np.repeat(firsts, sizes)]
        return cls(
            [case_id for changes in several for case_id in changes.ids],
            b"".join(changes.rows for changes in several),
            vocabulary.names,
            events.tobytes(),
            StoredAttributes.join([changes.stated for changes in several], sizes),
            StoredAttributes.join([each.updated for each in several], [len(each.ids) for each in several]),
            [stone for changes in several for stone in changes.tombstones],
        )

    @property
    def weight(self) -> int:
        return ROW_WEIGHT * len(self.ids) + len(self.events) // STORED_EVENT.itemsize + len(self.tombstones)


class Entry(msgspec.Struct, array_like=True):
    first: int  # it stands for all entries from this number up to its own
    cases: int  # the partition's totals once it is applied, against which a restore is checked
    events: int
    mark: bytes | int | None  # the writer's place in its input; in format 1, the next offset
    changes: Changes
    purge_below: int = 0  # entries before this one may name an erased case, and have to go
    clock: ClockPosition | None = None

    def values(self, compressor: zstandard.ZstdCompressor) -> list[bytes]:
        data = compressor.compress(msgspec.msgpack.encode(self))
        starts = range(0, len(data), PART_BYTES)
        return [HEAD.pack(FORMAT, len(starts)) + data[start : start + PART_BYTES] for start in starts]

    @staticmethod
    def read(values: list[bytes]) -> Entry | None:
        """None if parts are missing, as a crash outside a transaction can leave them."""
        if values[0][0] > FORMAT:
            raise StreamerError("The stored state comes from a newer streamer. Upgrade streamer.")
        version, parts = HEAD.unpack_from(values[0])
        if parts != len(values):
            return None
        data = zstandard.decompress(b"".join(value[HEAD.size :] for value in values))
        entry = msgspec.msgpack.decode(data, type=Entry)
        if version == 1:  # its arrays end earlier, and its rows lack five times
            old = np.frombuffer(entry.changes.rows, _ROW_1)
            rows = np.empty(len(old), ROW)
            for name in ROW.names or ():
                rows[name] = old[name] if name in (_ROW_1.names or ()) else NOT_SET
            rows["due"] = np.minimum(rows["due"], 2**63 - 2)  # it does not say whether the alert was sent
            entry.changes.rows = rows.tobytes()
        return entry


def keys(number: int, parts: int) -> list[bytes]:
    return [KEY.pack(b"j", number, part) for part in range(parts)]
