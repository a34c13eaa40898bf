"""A transaction's records, and its commit. That has a thread of its own, so the next batch need not wait."""

from __future__ import annotations

import uuid
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamer import metrics
from streamer.events.raw import Headers
from streamer.kafka.clients import Client, GroupGeneration, Member, Offset, Writer
from streamer.kafka.partitioning import partitions_of
from streamer.kafka.topics import OutputTopic

TYPE_HEADERS: dict[str, Headers] = {kind: [("type", kind.encode())] for kind in ("forecast", "alert")}


@dataclass(frozen=True, slots=True)
class OutgoingRecords:
    """Records for one topic, in order. `owner` is the state partition on whose behalf each is written."""

    topic: str
    owner: NDArray[np.int64]
    partition: NDArray[np.int64]
    key: NDArray[np.object_]
    value: NDArray[np.object_]
    headers: NDArray[np.object_]

    @classmethod
    def to(
        cls,
        topic: str,
        partition: ArrayLike,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers] | None = None,
        *,
        owner: ArrayLike = 0,
    ) -> OutgoingRecords:
        size = len(keys)
        columns = (np.fromiter(column, object, size) for column in (keys, values, headers or [None] * size))
        return cls(topic, np.full(size, owner, np.int64), np.full(size, partition, np.int64), *columns)

    @classmethod
    def by_key(
        cls,
        topic: OutputTopic,
        keys: Sequence[bytes],
        values: Sequence[bytes],
        headers: Sequence[Headers] | None = None,
        *,
        owner: ArrayLike = 0,
    ) -> OutgoingRecords:
        return cls.to(topic.name, partitions_of(keys, topic.partitions), keys, values, headers, owner=owner)

    def only(self, kept: NDArray[np.bool_]) -> OutgoingRecords:
        columns: tuple[NDArray[Any], ...] = self.owner, self.partition, self.key, self.value, self.headers
        return OutgoingRecords(self.topic, *(column[kept] for column in columns))

    def write(self, writer: Writer) -> None:
        order = self.partition.argsort(kind="stable")
        partitions, *columns = (
            column[order].tolist() for column in (self.partition, self.key, self.value, self.headers)
        )
        start = 0
        while start < len(partitions):
            stop = bisect_right(partitions, partitions[start])
            writer.send(self.topic, partitions[start], *(column[start:stop] for column in columns))
            start = stop


@dataclass(slots=True)
class Transaction:
    """All that one commit writes. `offsets` has an entry for every state partition that it writes for."""

    results: list[OutgoingRecords]
    state: list[OutgoingRecords]
    offsets: dict[int, dict[int, Offset]]  # by state partition, those of the partitions that are read for it
    # Called once it is committed or wholly lost, with the state partitions that took no part.
    finished: Callable[[Collection[int]], None]
    lost: set[int] = field(default_factory=set)

    def leave_out(self, partitions: set[int]) -> None:
        self.results, self.state = (
            [records.only(~np.isin(records.owner, list(partitions))) for records in part]
            for part in (self.results, self.state)
        )
        self.offsets = {number: each for number, each in self.offsets.items() if number not in partitions}
        self.lost |= partitions

    def all_offsets(self) -> dict[int, Offset]:
        return {number: offset for each in self.offsets.values() for number, offset in each.items()}


class _Begun(NamedTuple):
    offsets: Mapping[int, Offset]
    sending: Future[None]


class Committer:
    def __init__(self, client: Client, member: Member, group: str, topic: str, transactional: bool) -> None:
        self._client, self._member, self._topic = client, member, topic
        self._id = f"{group}.{uuid.uuid4().hex}" if transactional else None
        self._writer: Writer | None = None
        self._begun: _Begun | None = None
        self._thread = ThreadPoolExecutor(1, "commit")

    def open(self) -> None:
        """Once this returns, the commit that failed has either taken effect or never will."""
        if self._begun and self._writer:  # its offsets may be for partitions that have gone
            wait([self._begun.sending])
            self._writer.close()
            self._writer = self._begun = None
        self._writer = self._writer or self._client.writer(self._id)

    def begin(self, offsets: Mapping[int, Offset], generation: GroupGeneration) -> None:
        """Take the next transaction's first two steps while its batch is still being processed."""
        if self._id and self._writer and not self._begun:
            self._begun = _Begun(offsets, self._thread.submit(self._begin, self._writer, offsets, generation))

    def start(self, transaction: Transaction, generation: GroupGeneration) -> Future[None]:
        return self._thread.submit(self._commit, transaction, generation)

    def close(self) -> None:
        self._thread.shutdown()
        if self._writer:
            self._writer.close()

    def _commit(self, transaction: Transaction, generation: GroupGeneration) -> None:
        writer, self._writer = self._writer, None
        assert writer
        try:
            with metrics.STAGE_SECONDS.labels("commit").time():
                (self._exactly_once if self._id else self._at_least_once)(writer, transaction, generation)
        except Exception:
            writer.close()  # kafka-python would carry an aborted transaction's offsets into its next one
            raise
        self._writer = writer

    def _begin(self, writer: Writer, offsets: Mapping[int, Offset], generation: GroupGeneration) -> None:
        # 1. Open a transaction.
        writer.begin()
        # 2. The offsets. The broker refuses them if the group has moved on, which fences a zombie, and keeps
        #    the next holder from reading them until this transaction has ended.
        writer.send_offsets(self._topic, offsets, generation)

    def _exactly_once(self, writer: Writer, transaction: Transaction, generation: GroupGeneration) -> None:
        offsets, begun, self._begun = transaction.all_offsets(), self._begun, None
        if begun:
            begun.sending.result()
            assert begun.offsets.keys() <= offsets.keys()
            if unforeseen := dict(offsets.items() - begun.offsets.items()):  # as when a case fell due
                writer.send_offsets(self._topic, unforeseen, generation)
        else:
            self._begin(writer, offsets, generation)
        # 3. Forecasts, alerts, dead letters and forwarded events, then the state and its checkpoints.
        for records in (*transaction.results, *transaction.state):
            records.write(writer)
        # 4. All of it becomes visible at once, or none does.
        writer.commit()

    def _at_least_once(self, writer: Writer, transaction: Transaction, generation: GroupGeneration) -> None:
        # 1. Results first: a crash after this repeats them, and loses none.
        for records in transaction.results:
            records.write(writer)
        writer.flush()
        # 2. The offsets, which keeps a zombie from the state.
        self._member.commit(transaction.all_offsets(), generation)
        # 3. The state and its checkpoints. A restart goes on from these, so no event counts twice.
        for records in transaction.state:
            records.write(writer)
        writer.flush()
