"""What the service needs from a Kafka client. One suite of tests holds both client libraries to it.

Blocking: a call may wait for the broker unless it says otherwise, but for no longer than about the
connection's timeout, or twice that when it has to find out why it failed. `errors.py` says how calls fail.

Closing: whoever opens a part closes it, once, when no other thread is in a call to it. Closing waits a
moment at most. Parts share nothing, so they may be closed in any order, and a `Client` needs no closing.

No call but `Admin.create_topic` creates a topic, whatever the broker's `auto.create.topics.enable` says.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:  # the settings import this package, and `--help` should not wait for numpy
    from streamer.events.raw import Headers, RawRecords

# "stable" is the end for a reader of committed records; "end" also counts open transactions.
Edge = Literal["start", "stable", "end"]


class Topic(NamedTuple):
    partitions: int
    id: str  # differs once the topic is deleted and made again; empty where the broker has none


class TopicHealth(NamedTuple):
    in_sync: int  # replicas, in the partition that has fewest
    replicas: int
    writable: bool  # by this login, as far as the broker tells


class Offset(NamedTuple):
    """A group's committed offset, with the text that was committed beside it."""

    offset: int
    stamp: str


class Fetched(NamedTuple):
    records: RawRecords
    position: int  # the next offset to read: past transaction markers and aborted records too


@dataclass(frozen=True, slots=True)
class GroupGeneration:
    """A member's partitions between two rebalances. The broker refuses commits of an earlier generation."""

    partitions: frozenset[int]
    metadata: Any  # the library's own record of the member's id and the generation's number


class Admin(Protocol):
    """Any thread may call it. It stays usable after a failure."""

    def topic(self, name: str) -> Topic | None: ...

    def topic_health(self, name: str) -> TopicHealth | None: ...

    def topic_config(self, name: str) -> dict[str, str]: ...

    def create_topic(
        self, name: str, partitions: int, config: Mapping[str, str], *, validate_only: bool = False
    ) -> None:
        """With the broker's default replication factor. Does nothing if the topic exists.

        Raises `TopicRejected` if the cluster does not allow these settings.
        """

    def delete_topic(self, name: str) -> None: ...

    def delete_records(self, topic: str, before: Mapping[int, int]) -> None:
        """`before` has the first offset to keep, by partition."""

    def edges(self, topic: str, partitions: Collection[int], edge: Edge) -> dict[int, int]:
        """Raises `MissingTopic` if the topic is gone."""

    def committed(
        self, group: str, topic: str, partitions: Collection[int], stable: bool = True
    ) -> dict[int, Offset]:
        """The offsets that exist. If `stable`, it first waits until no open transaction can change them."""

    def members(self, group: str) -> int: ...

    def delete_group(self, group: str) -> None:
        """Does nothing if there is no such group."""

    def close(self) -> None: ...


class Reader(Protocol):
    """Reads committed records, and belongs to no group. One thread calls it.

    It stays usable after a failure, and skips nothing because of one. A deleted topic is only silent.
    """

    def follow(self, topic: str, partition: int, offset: int) -> None:
        """Read from this offset on. Does not wait for the broker."""

    def leave(self, topic: str, partition: int) -> None:
        """Does not wait for the broker, nor mind a partition that is not followed."""

    def poll(self, timeout: float) -> dict[tuple[str, int], Fetched]:
        """What has arrived, by topic and partition. Waits up to `timeout`, while there is nothing."""

    def close(self) -> None: ...


class Member(Protocol):
    """Holds a place in a group that rebalances cooperatively, and reads no records.

    One thread polls it, without long breaks. It stays usable after a failure.
    """

    def poll(self, timeout: float) -> GroupGeneration | None:
        """Take part in the group for up to `timeout`. None while this member is in no generation."""

    def commit(self, offsets: Mapping[int, Offset], generation: GroupGeneration) -> None:
        """Commit outside a transaction. Another thread may be polling."""

    def close(self) -> None:
        """Leave the group."""


class Writer(Protocol):
    """One thread calls it. After any failure, close it and open another with the same transactional id.

    A transaction is `begin`, `send_offsets`, any number of `send`, and `commit`. Other orders are as safe
    and slower: a transaction's first request has to wait until the broker has finished the one before, and
    librdkafka spends 20 ms on that wait unless the request is for offsets.

    `send_offsets` and `send` may return before the broker has answered. `commit` raises its refusal.
    `send_offsets` may be called again, and a partition's last offset counts.
    """

    def begin(self) -> None:
        """Does not wait for the broker."""

    def send_offsets(
        self, topic: str, offsets: Mapping[int, Offset], generation: GroupGeneration
    ) -> None: ...

    def send(
        self,
        topic: str,
        partition: int,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers],
    ) -> None:
        """A header's null value may be written as an empty one, and so may the null value of a null key."""

    def flush(self) -> None:
        """Return once the broker has taken every record. Raises `MissingTopic` if a topic is gone."""

    def commit(self) -> None: ...

    def close(self) -> None:
        """Give up whatever is unsent."""


class Client(Protocol):
    """Opens parts, each with connections of its own. Any thread may call it."""

    def admin(self) -> Admin:
        """Fails if no broker answers or the login is refused, which other parts may find out only later."""

    def reader(self, prompt: bool = True) -> Reader:
        """Unless it is `prompt`, the broker gathers records for a moment, which spares both sides work."""

    def member(self, group: str, topic: str) -> Member: ...

    def writer(self, transactional_id: str | None = None) -> Writer:
        """Opening a writer ends the open transaction of any earlier one with its id."""
