"""A stage that reads a topic of one partition and hands its records on as they are."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from threading import Event
from typing import Protocol

import msgspec

from streamer.events.raw import RawRecords
from streamer.kafka import checkpoint
from streamer.kafka.checkpoint import Checkpoint, CheckpointV1
from streamer.kafka.clients import Admin, Client, Fetched, Offset, OutOfRange
from streamer.kafka.commit import OutgoingRecords, Transaction
from streamer.kafka.polling import Poller
from streamer.kafka.restore import StoredState, describe, read_state_topic
from streamer.kafka.stage import Begin
from streamer.kafka.stalls import Cause, Obstacles
from streamer.kafka.topics import state_topic

_KEY = checkpoint.KEY_PREFIX + b"single"
_NOTHING = RawRecords.of([])


@dataclass(frozen=True, slots=True)
class HandlerOutput:
    results: list[OutgoingRecords] = field(default_factory=list)
    state: list[OutgoingRecords] = field(default_factory=list)
    committed: Callable[[], None] = lambda: None
    note: str = ""  # committed beside the offset, after a space


class RecordHandler(Protocol):
    def restore(self, records: Mapping[bytes, bytes], input_offsets: Mapping[int, int]) -> None:
        """`input_offsets` is empty unless the state is of format 1, whose group read the input itself."""

    def drop(self) -> None: ...

    def process(self, records: RawRecords, last: bool) -> HandlerOutput | None:
        """Also called without records, ten times a second. None puts their commit off."""

    def report(self, lag: int) -> None: ...


class SingleTopicStage:
    def __init__(self, client: Client, admin: Admin, group: str, topic: str, handler: RecordHandler) -> None:
        self._client, self._admin, self._group, self._topic, self._handler = (
            client,
            admin,
            group,
            topic,
            handler,
        )
        self._position: Checkpoint | None = None
        self._old_offsets: dict[int, int] = {}
        self._poll_end()
        self._reader = client.reader(prompt=False)
        self._poller = Poller(self._poll_end, 1.0)

    def read_state(self, partition: int, stop: Event) -> StoredState:
        committed = self._admin.committed(self._group, self._topic, [0])  # first: it outwaits the last owner
        records, found = read_state_topic(self._client, self._admin, self._group, 0, stop)
        topic = describe(self._admin, self._topic)
        if isinstance(stored := found.get(_KEY), Checkpoint):
            checkpoint.check_input(self._group, stored, self._topic, topic)
            return StoredState(records, stored, committed, stored)
        old = {key: each for key, each in found.items() if isinstance(each, CheckpointV1)}
        self._old_offsets = {
            int(key.removeprefix(checkpoint.KEY_PREFIX)): each.offset for key, each in old.items()
        }
        return StoredState(records, Checkpoint(self._topic, topic.id, 1, 0), committed, None)

    def take_up(self, partition: int, stored: StoredState) -> None:
        self._handler.restore(stored.records, {} if stored.stored else self._old_offsets)
        self._position = stored.checkpoint
        self._reader.follow(self._topic, 0, stored.checkpoint.offset)

    def drop(self, partitions: Collection[int]) -> None:
        self._position = None
        self._reader.leave(self._topic, 0)
        self._handler.drop()

    def has_backlog(self) -> bool:
        return False

    def catch_up(self) -> None:
        """It puts nothing off."""

    def next_transaction(self, timeout: float, begin: Begin | None) -> Transaction | None:
        try:
            fetched = self._reader.poll(timeout).get((self._topic, 0))
        except OutOfRange:  # the records expired unread
            fetched = Fetched(_NOTHING, self._admin.edges(self._topic, [0], "start")[0])
            self._reader.follow(self._topic, 0, fetched.position)
        if self._position and fetched:
            self._position = msgspec.structs.replace(self._position, offset=fetched.position)
        return self._transaction(fetched.records if fetched else _NOTHING, last=False)

    def last_transaction(self) -> Transaction | None:
        return self._transaction(_NOTHING, last=True)

    def report(self, restoring: int, in_group: bool) -> Obstacles:
        self._poller.check()
        self._handler.report(max(self._end - self._position.offset, 0) if self._position else 0)
        return {Cause.BROKER: str(self._poller.trouble)} if self._poller.trouble else {}

    def close(self) -> None:
        self._poller.close()
        self._reader.close()

    def _poll_end(self) -> None:
        self._end = self._admin.edges(self._topic, [0], "stable")[0]

    def _transaction(self, records: RawRecords, last: bool) -> Transaction | None:
        if not self._position or (output := self._handler.process(records, last)) is None:
            return None
        reached = OutgoingRecords.to(state_topic(self._group), 0, [_KEY], [self._position.to_bytes()])
        offset = Offset(self._position.offset, f"{checkpoint.new_stamp()} {output.note}".strip())

        def finished(lost: Collection[int]) -> None:
            if not lost:
                output.committed()

        return Transaction(output.results, [*output.state, reached], {0: {0: offset}}, finished)
