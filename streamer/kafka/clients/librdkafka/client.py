"""Reading, group membership and writing with librdkafka."""

from __future__ import annotations

import struct
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from streamer.events.raw import Headers, RawRecords
from streamer.kafka.clients.connection import (
    FETCH_BYTES,
    FETCH_WAIT_MS,
    GATHERED_BYTES,
    GATHERING_MS,
    GROUP_OPTIONS,
    MAX_RECORD_BYTES,
    WRITER_OPTIONS,
    Connection,
)
from streamer.kafka.clients.diagnosis import diagnosed
from streamer.kafka.clients.errors import Access, Interrupted, OutOfRange, Unanswered
from streamer.kafka.clients.librdkafka.admin import RdKafkaAdmin
from streamer.kafka.clients.librdkafka.config import REPLACED_ON_FAILURE, build, failure, translated
from streamer.kafka.clients.protocol import Fetched, GroupGeneration, Offset

_POLL_RECORDS = 20_000
# `headers` can return with an exception pending. A direct call would raise it at some later line.
_get_headers = methodcaller("headers")
_GENERATION_ID = struct.Struct("=7xi")  # in librdkafka's group metadata, after its format's name


class RdKafkaClient:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # By transactional id. A writer cannot open while these topics hold up the abort of the one before.
        self._topics: dict[str, set[str]] = defaultdict(set)

    def admin(self) -> RdKafkaAdmin:
        return RdKafkaAdmin(self._connection)

    def reader(self, prompt: bool = True) -> RdKafkaReader:
        return RdKafkaReader(self._connection, prompt)

    def member(self, group: str, topic: str) -> RdKafkaMember:
        return RdKafkaMember(self._connection, group, topic)

    def writer(self, transactional_id: str | None = None) -> RdKafkaWriter:
        topics = self._topics[transactional_id] if transactional_id else set()
        return RdKafkaWriter(self._connection, transactional_id, topics)


class RdKafkaReader:
    def __init__(self, connection: Connection, prompt: bool) -> None:
        options = {
            "group.id": connection.group,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,  # the only news of an end that lies past the last record
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "fetch.wait.max.ms": FETCH_WAIT_MS if prompt else GATHERING_MS,
            "fetch.min.bytes": 1 if prompt else GATHERED_BYTES,
            "fetch.queue.backoff.ms": 10,
            "max.partition.fetch.bytes": FETCH_BYTES,
            "queued.min.messages": _POLL_RECORDS,
            "queued.max.messages.kbytes": 8 * FETCH_BYTES // 1024,
        }
        self._consumer = build(Consumer, connection, options)
        self._access = Access("Read")
        self._followed: set[tuple[str, int]] = set()
        self._failures: list[Exception] = []

    def follow(self, topic: str, partition: int, offset: int) -> None:
        self.leave(topic, partition)
        with translated(self._access):
            self._consumer.incremental_assign([TopicPartition(topic, partition, offset)])
        self._followed.add((topic, partition))

    def leave(self, topic: str, partition: int) -> None:
        if (topic, partition) in self._followed:
            self._followed.remove((topic, partition))
            with translated(self._access):
                self._consumer.incremental_unassign([TopicPartition(topic, partition)])

    def poll(self, timeout: float) -> dict[tuple[str, int], Fetched]:
        if self._failures:  # kept from the last poll, so that its records were not lost
            raise self._failures.pop()
        with translated(self._access):
            first = self._consumer.poll(timeout)
            messages = [] if first is None else [first, *self._consumer.consume(_POLL_RECORDS, 0)]
        records: dict[tuple[str, int], list[Message]] = defaultdict(list)
        ends = {}
        for message in messages:
            place = message.topic(), message.partition()
            if (error := message.error()) is None:
                records[place].append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                ends[place] = message.offset()
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                self._failures.append(OutOfRange(*place))
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # it reads on without its group
                topics = [place[0]] if place[0] else {topic for topic, _ in self._followed}
                self._failures.append(failure(error, self._access._replace(topics=topics)))
        return {place: _columns(place[1], records[place], ends.get(place, 0)) for place in {*records, *ends}}

    def close(self) -> None:
        self._consumer.close()


def _columns(partition: int, messages: list[Any], end: int) -> Fetched:
    offsets = np.array([message.offset() for message in messages], np.int64)
    raw = RawRecords(
        [message.key() for message in messages],
        [message.value() for message in messages],
        [_headers(message) for message in messages],
        np.array([message.timestamp()[1] for message in messages], np.int64),
        np.full(len(messages), partition, np.int32),
        offsets,
    )
    return Fetched(raw, int(offsets.max(initial=end - 1)) + 1)


def _headers(message: Any) -> Headers:
    try:
        return _get_headers(message)
    except (UnicodeDecodeError, SystemError):  # a header's name is not text
        return None


class _EncodedGeneration(NamedTuple):
    group: str
    encoded: bytes


class RdKafkaMember:
    def __init__(self, connection: Connection, group: str, topic: str) -> None:
        options = {
            "group.id": group,
            "enable.auto.commit": False,
            "partition.assignment.strategy": "cooperative-sticky",
        }
        self._consumer = build(Consumer, connection, GROUP_OPTIONS | options)
        self._consumer.subscribe([topic], on_assign=_read_nothing)
        self._group, self._topic, self._access = group, topic, Access("Read", [topic], group)

    def poll(self, timeout: float) -> GroupGeneration | None:
        time.sleep(min(timeout, 0.05))  # not inside the consumer, which admits one thread at a time
        with translated(self._access):
            message = self._consumer.poll(0)
            if message is not None and message.error():
                raise KafkaException(message.error())
            # A new generation may show before its assignment does. That is safe: what the assignment takes
            # away has no other owner until a later poll has given it up.
            encoded = self._consumer.consumer_group_metadata()
            partitions = frozenset(place.partition for place in self._consumer.assignment())
        if _GENERATION_ID.unpack_from(encoded)[0] < 0:
            return None
        return GroupGeneration(partitions, _EncodedGeneration(self._group, encoded))

    def commit(self, offsets: Mapping[int, Offset], generation: GroupGeneration) -> None:
        with translated(self._access):
            if self._consumer.consumer_group_metadata() != generation.metadata.encoded:
                raise Interrupted("the group has moved on")
            self._consumer.commit(offsets=_offsets_of(self._topic, offsets), asynchronous=False)

    def close(self) -> None:
        self._consumer.close()


def _read_nothing(consumer: Consumer, assigned: list[TopicPartition]) -> None:
    consumer.incremental_assign(assigned)
    consumer.pause(assigned)


class RdKafkaWriter:
    def __init__(self, connection: Connection, transactional_id: str | None, topics: set[str]) -> None:
        self._errors: list[KafkaError] = []
        errors = self._errors
        options = {
            "transactional.id": transactional_id,
            "enable.idempotence": True,
            "message.max.bytes": MAX_RECORD_BYTES,
            "queue.buffering.max.messages": 0,  # the size of a batch is the limit
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
        self._producer = build(Producer, connection, WRITER_OPTIONS | REPLACED_ON_FAILURE | options)
        self._timeout, self._open_admin = connection.timeout, partial(RdKafkaAdmin, connection)
        self._topics, self._described = topics, set[str]()
        self._access = Access("Write", self._topics, None, transactional_id)
        if transactional_id:
            with self._writing():
                self._producer.init_transactions(self._timeout)

    def begin(self) -> None:
        with translated(self._access):
            self._producer.begin_transaction()

    def send_offsets(self, topic: str, offsets: Mapping[int, Offset], generation: GroupGeneration) -> None:
        # The call ignores its timeout while the group has no coordinator (librdkafka #5511).
        # So it gets a thread that can be abandoned; the next writer fences this one.
        send, answers = self._producer.send_offsets_to_transaction, SimpleQueue[Exception | None]()
        self._access = self._access._replace(group=generation.metadata.group)

        def ask() -> None:
            try:
                answers.put(send(_offsets_of(topic, offsets), generation.metadata.encoded, self._timeout))
            except Exception as error:
                answers.put(error)

        Thread(target=ask, daemon=True).start()
        with self._writing():
            try:
                if error := answers.get(timeout=self._timeout):
                    raise error
            except Empty:
                raise Unanswered("no answer from the group's coordinator") from None

    def send(
        self,
        topic: str,
        partition: int,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers],
    ) -> None:
        produce = self._producer.produce
        with self._writing():
            if topic not in self._described:  # or the first records wait for a scan, once a second
                self._described.add(topic)
                self._topics.add(topic)
                if error := self._producer.list_topics(topic, self._timeout).topics[topic].error:
                    raise KafkaException(error)
            try:
                for key, value, pairs in zip(keys, values, headers, strict=True):
                    produce(topic, value, key, partition, headers=pairs)
            except KafkaException:
                self._raise_first_failure()
                raise

    def flush(self) -> None:
        with self._writing():
            unsent = self._producer.flush(self._timeout)
            self._raise_first_failure()
            if unsent:
                raise Unanswered("no answer to a write")

    def commit(self) -> None:
        self.flush()
        with self._writing():
            self._producer.commit_transaction(self._timeout)

    def close(self) -> None:
        self._producer.purge(blocking=False)
        del self._producer  # its own `close` first waits for the broker

    def _raise_first_failure(self) -> None:
        """Later ones only say that the transaction has failed."""
        self._producer.poll(0)
        if self._errors and self._errors[0].code() == KafkaError._PURGE_QUEUE:
            self._producer.commit_transaction(0)  # which raises what failed the transaction
        if self._errors:
            raise KafkaException(self._errors[0])

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with diagnosed(self._open_admin, self._access), translated(self._access):
            yield


def _offsets_of(topic: str, offsets: Mapping[int, Offset]) -> list[TopicPartition]:
    return [TopicPartition(topic, number, *offset) for number, offset in offsets.items()]
