"""What the loop runs: forecasting, or the monitor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from threading import Event
from typing import Protocol

from streamer.kafka.clients import Offset
from streamer.kafka.commit import Transaction
from streamer.kafka.restore import StoredState
from streamer.kafka.stalls import Obstacles

# Takes offsets that the coming transaction is sure to have a value for, and begins it with these values.
Begin = Callable[[Mapping[int, Offset]], None]


@dataclass(frozen=True)
class Subscription:
    """Which group a loop joins, and on which terms."""

    role: str  # names the loop in logs, probes and metrics
    group: str
    topic: str
    partitions: (
        int  # of the state topic. Whoever holds one of them also reads any input partitions added to it
    )
    transactional: bool = True


class Stage(Protocol):
    """The loop's thread makes every call but `read_state`. A stage may work on during a commit."""

    def read_state(self, partition: int, stop: Event) -> StoredState:
        """Runs on a thread of its own, and may block."""

    def take_up(self, partition: int, stored: StoredState) -> None: ...

    def drop(self, partitions: Collection[int]) -> None: ...

    def has_backlog(self) -> bool: ...

    def next_transaction(self, timeout: float, begin: Begin | None) -> Transaction | None:
        """Read and process. It waits for records only while there is nothing to do."""

    def catch_up(self) -> None:
        """Do what can wait, such as learning. It is called while a commit is under way, or none is due."""

    def last_transaction(self) -> Transaction | None:
        """What is left to commit when the loop stops."""

    def report(self, restoring: int, in_group: bool) -> Obstacles:
        """Twice a second, also while nothing can be committed: set the gauges, and say what is in the way."""
