"""Writing with kafka-python."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from kafka import OffsetAndMetadata, TopicPartition

from streamer.kafka.clients.connection import MAX_RECORD_BYTES, WRITER_OPTIONS, Connection
from streamer.kafka.clients.diagnosis import diagnosed
from streamer.kafka.clients.errors import Access, Unanswered
from streamer.kafka.clients.kafka_python.admin import KafkaPythonAdmin
from streamer.kafka.clients.kafka_python.config import build, translated
from streamer.kafka.clients.kafka_python.workarounds import PatchedProducer
from streamer.kafka.clients.protocol import GroupGeneration, Offset

if TYPE_CHECKING:  # a writer's own process has no use for numpy
    from streamer.events.raw import Headers


class KafkaPythonWriter:
    def __init__(self, connection: Connection, transactional_id: str | None, topics: set[str]) -> None:
        options = WRITER_OPTIONS | {
            "transactional.id": transactional_id,
            "max.request.size": MAX_RECORD_BYTES,
            "max.block.ms": connection.timeout * 1000,
        }
        self._producer = build(PatchedProducer, connection, options)
        self._timeout, self._open_admin = connection.timeout, partial(KafkaPythonAdmin, connection)
        self._topics = topics
        self._access = Access("Write", self._topics, None, transactional_id)
        self._unconfirmed: list[Any] = []  # a future for each record
        self._await_offsets: Callable[[float], None] | None = None
        if transactional_id:
            try:
                with self._writing():
                    self._producer.init_transactions()
            except Exception:
                self.close()
                raise

    def begin(self) -> None:
        with translated(self._access):
            self._producer.begin_transaction()

    def send_offsets(self, topic: str, offsets: Mapping[int, Offset], generation: GroupGeneration) -> None:
        self._access = self._access._replace(group=generation.metadata.group_id)
        with self._writing():
            if self._await_offsets:  # or the answer to the earlier ones would be taken for these too
                self._await_offsets(self._timeout)
            self._await_offsets = self._producer.start_offsets(
                offsets_of(topic, offsets), generation.metadata
            )

    def send(
        self,
        topic: str,
        partition: int,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers],
    ) -> None:
        send, keep, now = self._producer.send, self._unconfirmed.append, time.time_ns() // 1_000_000
        given: Headers = None
        pairs: list[tuple[str, bytes]] = []
        self._topics.add(topic)
        with self._writing():
            try:
                for key, value, these in zip(keys, values, headers, strict=True):
                    if these is not given:  # most records share theirs
                        given, pairs = these, [(name, data or b"") for name, data in these or ()]
                    keep(send(topic, b"" if value is None is key else value, key, pairs, partition, now))
            except ValueError as error:  # by its metadata, there is no such partition
                raise Unanswered(str(error)) from None

    def flush(self) -> None:
        unconfirmed, self._unconfirmed = self._unconfirmed, []
        with self._writing():
            while unconfirmed:
                deadline = time.monotonic() + self._timeout
                self._producer.flush(self._timeout)
                if error := next((future.exception for future in unconfirmed if future.exception), None):
                    raise error
                # Some remain if a batch was too large for its topic, and is being sent again in halves.
                unconfirmed = [future for future in unconfirmed if not future.succeeded()]
                if unconfirmed and time.monotonic() >= deadline:
                    raise Unanswered("no answer to a write")

    def commit(self) -> None:
        self.flush()  # after some failed writes kafka-python starts a new epoch and would report success
        await_offsets, self._await_offsets = self._await_offsets, None
        with self._writing():
            if await_offsets:
                await_offsets(self._timeout)
            self._producer.start_commit()(self._timeout)

    def close(self) -> None:
        self._producer.close(timeout=0)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with diagnosed(self._open_admin, self._access), translated(self._access):
            yield


def offsets_of(topic: str, offsets: Mapping[int, Offset]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {
        TopicPartition(topic, number): OffsetAndMetadata(*offset, -1) for number, offset in offsets.items()
    }
