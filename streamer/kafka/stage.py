"""What the loop runs: forecasting, the monitor, or rekeying."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from streamer.kafka.arrivals import Arrivals, Source
from streamer.kafka.dead_letters import DeadLetter
from streamer.kafka.history import HistoryFile
from streamer.kafka.sends import Sends
from streamer.kafka.topics import state_topic


@dataclass(frozen=True)
class Plan:
    """What one loop reads, and on which terms."""

    role: str
    group: str
    topic: str
    source: Source
    transactional: bool = True
    from_latest: bool = False  # where a new group starts
    state_by_partition: bool = False  # else the state topic has one partition, and the input may gain more
    whole: bool = False  # the member that holds partition 0 reads them all
    linger: float = 0.0  # seconds between batches while there is no backlog
    history: HistoryFile | None = None
    upstream: tuple[str, str] | None = None  # the group that fills `topic`, and the topic that it reads

    @property
    def state_topic(self) -> str:
        return state_topic(self.group)

    def home(self, partition: int) -> int:
        """Where an input partition's state is kept."""
        return partition if self.state_by_partition else 0


@dataclass(frozen=True, slots=True)
class Batch:
    arrivals: Arrivals  # in about the order of event time; empty for a tick of the clock
    dead_letters: list[DeadLetter]
    watermark: int | None  # may go back, when a partition with a backlog is taken over
    last: bool = False  # the loop is stopping


@dataclass(frozen=True, slots=True)
class Output:
    results: list[Sends] = field(default_factory=list)
    state: list[Sends] = field(default_factory=list)
    # Called after the commit, with the partitions that were lost before it and so took no part.
    committed: Callable[[Collection[int]], None] = lambda lost: None


class Stage(Protocol):
    """The loop's thread makes every call. It may process a batch while the one before is being committed."""

    @property
    def batch_limit(self) -> int: ...

    def restore(self, partitions: Collection[int], records: Mapping[bytes, bytes]) -> int | None:
        """Take up partitions. May return the offset that follows their state."""

    def drop(self, partitions: Collection[int]) -> None: ...

    def process(self, batch: Batch) -> Output | None:
        """None leaves the batch to be committed with a later one."""

    def report(self, lag: Mapping[int, int], restoring: int) -> None:
        """About once a second: the records that wait on each partition held."""


class Vitals(Protocol):
    def beat(self, part: str) -> None: ...

    def ready(self, part: str) -> None: ...

    def not_ready(self, part: str, reason: str) -> None: ...
