"""The client, and reading and group membership, with kafka-python."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition, errors
from kafka.consumer.fetcher import ConsumerRecord
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.net.compat import KafkaNetClient
from kafka.structs import MemberState

from streamer.events.raw import RawRecords
from streamer.kafka.clients.connection import (
    FETCH_BYTES,
    FETCH_WAIT_MS,
    GATHERED_BYTES,
    GATHERING_MS,
    GROUP_OPTIONS,
    Connection,
)
from streamer.kafka.clients.errors import Access, Interrupted, OutOfRange
from streamer.kafka.clients.kafka_python.admin import KafkaPythonAdmin
from streamer.kafka.clients.kafka_python.config import CONSUMER_OPTIONS, build, translated
from streamer.kafka.clients.kafka_python.workarounds import PatchedConsumer, connect
from streamer.kafka.clients.kafka_python.writer import KafkaPythonWriter, offsets_of
from streamer.kafka.clients.kafka_python.writer_process import WriterProcess
from streamer.kafka.clients.protocol import Fetched, GroupGeneration, Offset, Writer

# Records in one poll. With fewer, no more are likely to be waiting. More are a backlog, best fetched ahead.
_STEADY = range(8, 2000)
_ROUND_TRIP = 0.005  # seconds; longer than a broker nearby takes to answer


class KafkaPythonClient:
    def __init__(self, connection: Connection, writer_process: bool) -> None:
        self._connection, self._writer_process = connection, writer_process
        # By transactional id. A writer cannot open while these topics hold up the abort of the one before.
        self._topics: dict[str, set[str]] = defaultdict(set)

    def admin(self) -> KafkaPythonAdmin:
        return KafkaPythonAdmin(self._connection)

    def reader(self, prompt: bool = True) -> KafkaPythonReader:
        return KafkaPythonReader(self._connection, prompt)

    def member(self, group: str, topic: str) -> KafkaPythonMember:
        return KafkaPythonMember(self._connection, group, topic)

    def writer(self, transactional_id: str | None = None) -> Writer:
        topics = self._topics[transactional_id] if transactional_id else set()
        kind = WriterProcess if transactional_id and self._writer_process else KafkaPythonWriter
        return kind(self._connection, transactional_id, topics)


class KafkaPythonReader:
    def __init__(self, connection: Connection, prompt: bool) -> None:
        options = CONSUMER_OPTIONS | {
            "auto.offset.reset": "none",
            "fetch.max.wait.ms": FETCH_WAIT_MS if prompt else GATHERING_MS,
            "fetch.min.bytes": 1 if prompt else GATHERED_BYTES,
            "fetch.max.bytes": 8 * FETCH_BYTES,
            "max.partition.fetch.bytes": FETCH_BYTES,
            "max.poll.records": 10_000,
            "kafka.client": self._connect,
        }
        self._consumer = build(PatchedConsumer, connection, options)
        self._positions: dict[TopicPartition, int] = {}  # as last told to the caller

    def follow(self, topic: str, partition: int, offset: int) -> None:
        place = TopicPartition(topic, partition)
        self._consumer.assign([*self._consumer.assignment() | {place}])
        self._consumer.resume(place)
        self._consumer.seek(place, int(offset))
        self._positions[place] = int(offset)

    def leave(self, topic: str, partition: int) -> None:
        if self._positions.pop(place := TopicPartition(topic, partition), None) is not None:
            self._consumer.pause(place)

    def poll(self, timeout: float) -> dict[tuple[str, int], Fetched]:
        if not self._positions:
            time.sleep(timeout)
            return {}
        try:
            records = self._fetch(timeout)
            reached = {place: self._position(place, records.get(place)) for place in self._positions}
        except errors.KafkaError as error:
            for place, position in self._positions.items():
                self._consumer.seek(place, position)
            if isinstance(error, errors.OffsetOutOfRangeError):
                raise OutOfRange(*next(iter(error.args[0]))) from None
            denied = error.args[0] if isinstance(error, errors.TopicAuthorizationFailedError) else ()
            with translated(Access("Read", denied)):
                raise
        moved = {place: position for place, position in reached.items() if position > self._positions[place]}
        self._positions |= moved
        return {
            tuple(place): Fetched(_columns(place.partition, records.get(place, ())), position)
            for place, position in moved.items()
        }

    def close(self) -> None:
        self._consumer.close()

    def _connect(self, **config: Any) -> KafkaNetClient:
        self._network = connect(**config)
        return self._network

    def _fetch(self, timeout: float) -> dict[TopicPartition, list[ConsumerRecord]]:
        """A poll that finds records already fetched returns them, and starts the next fetch.

        On a steady stream each poll would then find records as old as the poll before, for ever. Waiting
        once for that next fetch catches up.
        """
        records = self._consumer.poll(timeout * 1000)
        if timeout and sum(map(len, records.values())) in _STEADY and self._network.in_flight_request_count():
            for place, newer in self._consumer.poll(min(timeout, _ROUND_TRIP) * 1000).items():
                records.setdefault(place, []).extend(newer)
        return records

    def _position(self, place: TopicPartition, records: Sequence[ConsumerRecord] | None) -> int:
        position = records[-1].offset + 1 if records else self._positions[place]
        if position >= (self._consumer.highwater(place) or 0):  # which spares the slower call
            return position
        return self._consumer.position(place, 0)


def _columns(partition: int, records: Sequence[ConsumerRecord]) -> RawRecords:
    fields: Any = zip(*records, strict=True) if records else [()] * len(ConsumerRecord._fields)
    column = ConsumerRecord(*fields)
    times, offsets = np.array(column.timestamp, np.int64), np.array(column.offset, np.int64)
    partitions = np.full(len(records), partition, np.int32)
    return RawRecords(column.key, column.value, column.headers, times, partitions, offsets)


class KafkaPythonMember:
    def __init__(self, connection: Connection, group: str, topic: str) -> None:
        assignor = CooperativeStickyAssignor()
        options = {"group.id": group, "partition.assignment.strategy": [assignor]}
        self._consumer = build(PatchedConsumer, connection, CONSUMER_OPTIONS | GROUP_OPTIONS | options)
        self._consumer.subscribe([topic], listener=_RebalanceListener(self._consumer, assignor))
        self._topic, self._access = topic, Access("Read", [topic], group)
        self._timeout_ms = connection.timeout * 1000
        self._knows_topic = False
        self._generation: GroupGeneration | None = None

    def poll(self, timeout: float) -> GroupGeneration | None:
        consumer = self._consumer
        with translated(self._access):
            if not self._knows_topic:  # this loads its metadata, without which a leader assigns nothing
                consumer.beginning_offsets([TopicPartition(self._topic, 0)], self._timeout_ms)
                self._knows_topic = True
            consumer.finish_joining()
            consumer.poll(timeout * 1000)
        metadata = consumer.group_metadata()
        if metadata.generation_id < 0:  # the broker would take this for a commit from outside the group
            self._generation = None
        elif metadata.state == MemberState.STABLE:
            partitions = frozenset(place.partition for place in consumer.assignment())
            self._generation = GroupGeneration(partitions, metadata)
        elif self._generation and self._generation.metadata.generation_id != metadata.generation_id:
            self._generation = None  # early in a rebalance the old one is still valid; now it is not
        return self._generation

    def commit(self, offsets: Mapping[int, Offset], generation: GroupGeneration) -> None:
        if self._consumer.group_metadata() != generation.metadata:
            raise Interrupted("the group has moved on")
        with translated(self._access):
            self._consumer.commit(offsets_of(self._topic, offsets), self._timeout_ms)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)


class _RebalanceListener(ConsumerRebalanceListener):
    """Runs on kafka-python's I/O thread, so it calls nothing that waits."""

    def __init__(self, consumer: KafkaConsumer, assignor: CooperativeStickyAssignor) -> None:
        self._consumer, self._assignor = consumer, assignor

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        for place in assigned:  # a member reads nothing
            self._consumer.pause(place)
            self._consumer.seek(place, 0)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """The next generation says all that the service needs to know."""

    def on_partitions_lost(self, lost: Collection[TopicPartition]) -> None:
        """It would go on claiming them, and the group would wait for ever for it to give them up."""
        self._assignor.member_assignment = None
