"""What a group's replicas agree on, in one compacted partition. See `docs/methods/group-topics.md`.

Kafka has no compare-and-set. So a replica that wants to settle something appends a claim under a key of its
own and reads the topic: the first claim in the log holds, and whoever made a later one deletes it again.
"""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from contextlib import closing
from threading import Event
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from streamer.errors import StreamerError
from streamer.events.raw import RawRecords
from streamer.kafka import checkpoint
from streamer.kafka.clients import BATCH_BYTES, Admin, Client
from streamer.kafka.partitioning import PIN, Partitioner, Routing
from streamer.kafka.restore import offsets_in, read_range
from streamer.kafka.topics import GroupNames

FORMAT = 1


class _Stored(msgspec.Struct, kw_only=True, frozen=True):
    format: int = FORMAT


class GroupRecord(_Stored, frozen=True):
    input_topic: str
    partitions: int  # of the state
    settings: dict[str, Any]  # those that give a history its meaning, where they are not the default
    revision: int
    history: str  # a digest of the --history file with which the group began


class RoutingRecord(_Stored, frozen=True):
    partitioner: Partitioner
    pins: list[str]  # the keys of the records that hold them


class HolderRecord(_Stored, frozen=True):
    address: str | None  # of its API
    loading: bool  # whether rows of the history are left


class BeginningRecord(_Stored, frozen=True):
    offsets: dict[int, int]  # of the input, where this format took the partition over


class ErasureRecord(_Stored, frozen=True):
    until: int  # when it was asked for, in microseconds


class Erasure(NamedTuple):
    offset: int
    case: int  # a hash of its id
    until: int


Record = TypeVar("Record", bound=_Stored)


class GroupMetadata:
    """One thread feeds it and claims. Any thread may look at `holders` and `routing`."""

    def __init__(self, client: Client, admin: Admin, names: GroupNames, stop: Event) -> None:
        self.names, self.topic, self.position = names, names.metadata, 0
        self.record: GroupRecord | None = None
        self.routing: Routing | None = None
        self.holders: dict[int, HolderRecord] = {}
        self.beginnings: dict[int, BeginningRecord] = {}
        self.erasures: list[Erasure] = []
        self._client, self._admin, self._stop = client, admin, stop
        self._pins: dict[str, bytes] = {}
        self._routing: RoutingRecord | None = None
        self._winners: set[bytes] = set()

    @property
    def partitions(self) -> int:
        assert self.record
        return self.record.partitions

    @property
    def input_topic(self) -> str:
        assert self.record
        return self.record.input_topic

    def read(self) -> None:
        """Catch up with the topic's end."""
        offsets = offsets_in(self._admin, self.topic, 0)
        unread = range(max(offsets.start, self.position), offsets.stop)
        for records in read_range(self._client, self.topic, 0, unread, self._stop):
            self.apply(records, self.position)
        self.position = max(self.position, offsets.stop)

    def apply(self, records: RawRecords, position: int) -> None:
        for key, value, offset in zip(records.key, records.value, map(int, records.offset), strict=True):
            if offset >= self.position and key and value:
                self._apply(key, value, offset)
                self.position = offset + 1
        self.position = max(self.position, position)
        if self.record and self._routing and not self.routing:
            pins = np.frombuffer(b"".join(self._pins[key] for key in self._routing.pins), PIN)
            self.routing, self._pins = Routing(self.partitions, self._routing.partitioner, pins), {}

    def settle_routing(self, keys: Sequence[bytes], found_on: int, keyed: bool) -> None:
        """The first events that call for a partitioner settle it: the one that their producer uses."""
        if partitioner := Routing(self.partitions).best_partitioner(keys, found_on):
            self.claim_routing(Routing(self.partitions, partitioner if keyed else "murmur2"))

    def claim_record(self, record: GroupRecord) -> None:
        self._claim({f"settings {secrets.token_hex(8)}": msgspec.json.encode(record)})

    def claim_routing(self, routing: Routing) -> None:
        claim, pins = secrets.token_hex(8), routing.pins.tobytes()
        parts = {f"pins {claim} {at}": pins[at : at + BATCH_BYTES] for at in range(0, len(pins), BATCH_BYTES)}
        record = RoutingRecord(routing.partitioner or "murmur2", list(parts))
        self._claim(parts | {f"routing {claim}": msgspec.json.encode(record)})

    def write(self, records: Mapping[str, bytes | None]) -> None:
        with closing(self._client.writer()) as writer:
            keys = [key.encode() for key in records]
            writer.send(self.topic, 0, keys, list(records.values()), [None] * len(keys))
            writer.flush()

    def _claim(self, records: dict[str, bytes]) -> None:
        self.write(records)
        self.read()
        if self._winners.isdisjoint(key.encode() for key in records):
            self.write(dict.fromkeys(records))

    def _apply(self, key: bytes, value: bytes, offset: int) -> None:
        kind, _, name = key.decode(errors="replace").partition(" ")
        if kind == "settings":
            record = self._decode(value, GroupRecord)
            held = self.record
            if held is None or (record.revision > held.revision and record.input_topic == held.input_topic):
                self.record = record
                self._winners.add(key)
        elif kind == "routing" and self._routing is None:
            self._routing = self._decode(value, RoutingRecord)
            self._winners.add(key)
        elif kind == "pins":
            self._pins[key.decode()] = value
        elif kind == "holder":
            self.holders = self.holders | {int(name): self._decode(value, HolderRecord)}
        elif kind == "beginning":
            self.beginnings = self.beginnings | {int(name): self._decode(value, BeginningRecord)}
        elif kind == "erasure":
            self.erasures.append(Erasure(offset, int(name, 16), self._decode(value, ErasureRecord).until))

    def _decode(self, value: bytes, kind: type[Record]) -> Record:
        try:
            if msgspec.json.decode(value, type=_Stored).format > FORMAT:
                raise checkpoint.newer(self.names.group)
            return msgspec.json.decode(value, type=kind)
        except msgspec.DecodeError as error:
            raise StreamerError(
                f"The topic {self.topic} holds a record that streamer did not write ({error}). "
                "Choose another --group."
            ) from None
