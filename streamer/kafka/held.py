"""The state partitions that a forecasting replica holds, and what each transaction stores for them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import groupby

import msgspec

from streamer import metrics
from streamer.engine.core import EngineCore
from streamer.events.batch import SECOND
from streamer.kafka import checkpoint
from streamer.kafka.buffer import DIRECT
from streamer.kafka.checkpoint import Checkpoint, CheckpointV1, Scan
from streamer.kafka.clients import Offset
from streamer.kafka.commit import OutgoingRecords
from streamer.kafka.history import HistoryFile
from streamer.kafka.input import InputReader
from streamer.kafka.metadata import BeginningRecord, GroupMetadata, HolderRecord
from streamer.kafka.progress import EndOffsets
from streamer.kafka.restore import StoredState
from streamer.kafka.resuming import with_journal
from streamer.kafka.topics import state_topic
from streamer.state.journal_format import ClockPosition

# Kafka compacts only closed segments, and closes one only when it is written to. So a group that has erased
# a case writes its checkpoints this often, in seconds, even when it is idle.
_NUDGE_EVERY = 60.0


@dataclass(slots=True)
class _HeldPartition:
    committed: Checkpoint
    number: int  # of its newest checkpoint
    is_new: bool  # no checkpoint is stored yet
    erasures: int  # the offset of the metadata topic up to which the engine has had the requests
    erased: int = 0  # the same for those that have left the journal, as last committed
    loading: bool | None = None  # as last announced


@dataclass(frozen=True, slots=True)
class StateChanges:
    before_results: list[OutgoingRecords]
    records: list[OutgoingRecords]
    offsets: dict[int, dict[int, Offset]]
    checkpoints: dict[int, Checkpoint]


@dataclass(eq=False)
class HeldPartitions:
    engine: EngineCore
    input: InputReader
    history: HistoryFile | None
    metadata: GroupMetadata
    address: str | None
    transactional: bool

    def __post_init__(self) -> None:
        self._held: dict[int, _HeldPartition] = {}
        self._topic = state_topic(self.metadata.names.group)
        self._measured: set[int] = set()
        self._next_nudge, self._stamp = 0.0, checkpoint.new_stamp()

    @property
    def numbers(self) -> Collection[int]:
        return self._held.keys()

    def take_up(self, partition: int, stored: StoredState) -> None:
        old = stored.stored if isinstance(stored.stored, CheckpointV1) else None
        clock = None
        if old and old.clock is not None:
            clock = ClockPosition(old.clock, round(old.seen * SECOND), 0)
        start = with_journal(
            stored, self.metadata.names.group, self.engine.restore(partition, stored.records, clock)
        )
        self.input.add(partition, start)
        if self.history:
            self.history.add(partition, start.history_left)
        self._held[partition] = _HeldPartition(start, start.number, stored.stored is None, start.erasures)

    def drop(self, partitions: Collection[int]) -> None:
        self.engine.drop(partitions)
        self.input.drop(partitions)
        if self.history:
            self.history.drop(partitions)
        for partition in partitions:
            del self._held[partition]

    def erase(self) -> None:
        """Give the engine the requests that it has not had."""
        if not (erasures := self.metadata.erasures):
            return
        if time.monotonic() > self._next_nudge:
            self._next_nudge = time.monotonic() + _NUDGE_EVERY
            self.input.moved.update(self._held)
        for partition, held in self._held.items():
            if held.erasures <= erasures[-1].offset:
                new = (erasure for erasure in erasures if erasure.offset >= held.erasures)
                for until, request in groupby(new, key=lambda erasure: erasure.until):
                    metrics.ERASED_CASES.inc(
                        self.engine.erase([each.case for each in request], [partition], until)
                    )
                held.erasures = erasures[-1].offset + 1
            if held.erased != held.erasures:
                self.input.moved.add(partition)

    def foreseen_offsets(self) -> dict[int, Offset]:
        """Those of the next `changes`, as far as the input alone decides them."""
        offsets: dict[int, Offset] = {}
        for number, position in self.input.positions(self.input.moved).items():
            offsets |= self._offsets(number, *position)
        return offsets

    def changes(self, touched: set[int]) -> StateChanges:
        """All that has changed since the last call. The `touched` partitions get a checkpoint in any case."""
        marks = None
        if not self.transactional:
            marks = {number: point.to_bytes() for number, (point, _) in self._positions(self._held).items()}
        records = []
        if journal := self.engine.changes(marks):
            partitions, keys, values = zip(*journal, strict=True)
            records.append(OutgoingRecords.to(self._topic, partitions, keys, values, owner=partitions))
            touched = touched.union(partitions)
        positions, offsets = self._positions(touched), {}
        reached = {number: point for number, (point, _) in positions.items()}
        records.append(self._checkpoint_records(reached))
        # Without a transaction, a new partition's first checkpoint must come before its offsets and state.
        first = {number: self._held[number].committed for number in touched if self._held[number].is_new}
        for number, (point, scans) in positions.items():
            held = self._held[number]
            records += self._announcements(number, loading=point.history_left > 0)
            held.number, held.is_new = point.number, False
            held.erased = held.erased if self.engine.purging else held.erasures
            offsets[number] = self._offsets(number, point, scans)
        self._stamp = checkpoint.new_stamp()
        return StateChanges([self._checkpoint_records(first)] if first else [], records, offsets, reached)

    def committed(self, checkpoints: Mapping[int, Checkpoint]) -> None:
        for number, point in checkpoints.items():
            self._held[number].committed = point

    def measure_lag(self, ends: EndOffsets) -> None:
        """From what is committed, so that it grows while commits fail."""
        lag = Counter[int]()
        for number, held in self._held.items():
            point, offsets = held.committed, held.committed.offsets(number)
            for source in range(number, len(ends.input), self.metadata.partitions):
                lag[source] = max(ends.input[source] - offsets.get(source, 0), 0)
            # How many events an unread forwarded record holds is not known.
            lag[number] += point.history_left + max(ends.forwarded[number] - point.forwarded, 0)
        for waiting in self.input.buffer.waiting():
            lag[waiting.home] += waiting.events * (waiting.forwarded != DIRECT)
        for number in self._measured - lag.keys():
            metrics.CONSUMER_LAG.remove(str(number))
        for number, records in lag.items():
            metrics.CONSUMER_LAG.labels(str(number)).set(records)
        self._measured = set(lag)

    def _positions(self, partitions: Collection[int]) -> dict[int, tuple[Checkpoint, dict[int, Scan]]]:
        positions = self.input.positions(partitions)
        for number, (point, scans) in positions.items():
            held, left = self._held[number], self.history.left[number] if self.history else 0
            point = msgspec.structs.replace(
                point, history_left=left, erasures=held.erasures, number=held.number + 1
            )
            positions[number] = point, scans
        return positions

    def _offsets(self, partition: int, point: Checkpoint, scans: Mapping[int, Scan]) -> dict[int, Offset]:
        erased = self._held[partition].erased
        return {
            source: Offset(offset, scans[source]._replace(erasures=erased).stamped(self._stamp))
            for source, offset in point.offsets(partition).items()
        }

    def _checkpoint_records(self, points: Mapping[int, Checkpoint]) -> OutgoingRecords:
        keys, values = list(map(checkpoint.key_of, points)), [point.to_bytes() for point in points.values()]
        return OutgoingRecords.to(self._topic, list(points), keys, values, owner=list(points))

    def _announcements(self, partition: int, loading: bool) -> list[OutgoingRecords]:
        held = self._held[partition]
        if held.loading == loading:
            return []
        held.loading = loading
        records: dict[bytes, object] = {b"holder %d" % partition: HolderRecord(self.address, loading)}
        if not held.number:
            records[b"beginning %d" % partition] = BeginningRecord(held.committed.offsets(partition))
        values = list(map(msgspec.json.encode, records.values()))
        return [OutgoingRecords.to(self.metadata.topic, 0, list(records), values, owner=partition)]
