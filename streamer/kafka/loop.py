"""Read, process, commit: the loop that every role runs.

State in memory is right as long as nobody else has committed on its partition. Every commit carries a
stamp, so after a rebalance or a failed commit the group's offsets tell which partitions that still holds
for. Those carry on, and their uncommitted records are sent again. The rest are dropped and restored.
"""

from __future__ import annotations

import logging
import time
from collections import deque
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from functools import partial
from threading import Event

from streamer import metrics
from streamer.kafka.clients import Admin, Client, GroupGeneration, Interrupted, Offset, Stopped, patiently
from streamer.kafka.commit import Committer, Transaction
from streamer.kafka.polling import MembershipPoller
from streamer.kafka.restore import Restorer
from streamer.kafka.stage import Stage, Subscription
from streamer.kafka.stalls import Cause, Obstacles, Probes, StallReporter

log = logging.getLogger(__name__)
_WAIT = 0.1  # the longest that one turn waits for records or for a commit
_REPORT_EVERY = 0.5


def run_loop(
    client: Client, admin: Admin, subscription: Subscription, stage: Stage, probes: Probes, stop: Event
) -> None:
    """Run until `stop` is set, and then finish the batches under way."""

    def open_loop() -> Loop:
        with ExitStack() as parts:
            return Loop(client, admin, subscription, stage, probes, parts)

    def waiting() -> None:
        probes.not_ready(subscription.role, Cause.BROKER.value)

    with suppress(Stopped), closing(patiently(open_loop, stop, waiting)) as loop:
        while not stop.is_set():
            loop.turn()
        loop.finish()


class Loop:
    def __init__(
        self,
        client: Client,
        admin: Admin,
        terms: Subscription,
        stage: Stage,
        probes: Probes,
        parts: ExitStack,
    ) -> None:
        self._admin, self._terms, self._stage = admin, terms, stage
        self._stalls = parts.enter_context(closing(StallReporter(terms.role, probes)))
        self._restorer = parts.enter_context(closing(Restorer(stage.read_state)))
        member = parts.enter_context(closing(client.member(terms.group, terms.topic)))
        self._membership = parts.enter_context(closing(MembershipPoller(member)))
        committer = Committer(client, member, terms.group, terms.topic, terms.transactional)
        self._committer = parts.enter_context(closing(committer))
        committer.open()  # while the member joins
        self.close = parts.pop_all().close
        self._held: dict[int, Offset | None] = {}  # the last commit that each partition's state includes
        self._generation: GroupGeneration | None = None  # in which `_held` was last checked
        self._queue: deque[Transaction] = deque()  # processed and not yet committed, oldest first
        self._commit: Future[None] | None = None  # of the oldest
        self._in_doubt = False  # whether the oldest may have been committed although its commit failed
        self._commit_trouble = self._trouble = ""
        self._next_report = 0.0

    def turn(self) -> None:
        try:
            self._advance()
            self._trouble = ""
        except Interrupted as trouble:
            self._trouble = str(trouble)
            time.sleep(_WAIT)
        if time.monotonic() > self._next_report:
            self._next_report = time.monotonic() + _REPORT_EVERY
            self._stalls.report(self._obstacles())

    def finish(self) -> None:
        self._enqueue(self._stage.last_transaction())
        while self._queue and self._generation:
            self._commit_next()
            self._collect(_WAIT)
        self._stage.catch_up()

    def _advance(self) -> None:
        # Only a backlog is worked on during a commit. A quiet stream is quicker without the contention.
        overlap = len(self._queue) == 1 and self._stage.has_backlog()
        self._collect(0 if overlap else _WAIT)
        if not self._commit and not self._follow_group():
            self._stage.catch_up()
            return
        self._commit_next()
        if not self._queue or (overlap and len(self._queue) == 1):
            busy = self._commit or self._restorer.partitions
            generation = None if self._queue else self._generation
            begin = partial(self._committer.begin, generation=generation) if generation else None
            self._enqueue(self._stage.next_transaction(_WAIT / 10 if busy else _WAIT, begin))
            self._commit_next()
        self._stage.catch_up()

    def _enqueue(self, transaction: Transaction | None) -> None:
        if transaction:
            self._queue.append(transaction)

    def _commit_next(self) -> None:
        # One that writes nothing still waits its turn, so that batches finish in order.
        while self._queue and not self._queue[0].offsets:
            self._settle()
        if self._queue and self._generation and not self._commit:
            self._commit = self._committer.start(self._queue[0], self._generation)

    def _collect(self, timeout: float) -> None:
        if not self._commit or not wait([self._commit], timeout).done:
            return
        commit, self._commit = self._commit, None
        try:
            commit.result()
        except Interrupted as cause:
            log.info("A commit failed and will be made good: %s", cause, extra={"role": self._terms.role})
            metrics.ABORTS.labels(self._terms.role).inc()
            self._commit_trouble, self._in_doubt, self._generation = str(cause), True, None
        else:
            self._settle()

    def _settle(self) -> None:
        transaction = self._queue.popleft()
        if transaction.offsets:
            self._held.update((number, offsets[number]) for number, offsets in transaction.offsets.items())
            metrics.COMMITS.labels(self._terms.role).inc()
        self._commit_trouble = ""
        self._stalls.overcome(Cause.COMMIT)
        transaction.finished(transaction.lost)

    def _follow_group(self) -> bool:
        """Hold what the group has assigned. False while this member is in no generation."""
        if (generation := self._membership.generation()) is None:
            self._generation = None
            time.sleep(_WAIT / 10)
            return False
        for number, stored in self._restorer.done().items():
            self._stage.take_up(number, stored)
            self._held[number] = stored.committed.get(number)
            self._restorer.taken_up(number)
            # The partition may have been away and back during the restore. So it is checked like the rest.
            self._generation, self._next_report = None, 0.0
        if generation != self._generation:
            self._generation = None
            owned = {number for number in generation.partitions if number < self._terms.partitions}
            self._reconcile(owned)
            self._generation = generation
            self._restorer.restore(owned - self._held.keys())
        return True

    def _reconcile(self, owned: set[int]) -> None:
        terms, kept = self._terms, owned & self._held.keys()
        self._committer.open()
        committed = self._admin.committed(terms.group, terms.topic, kept) if kept else {}
        if self._in_doubt and self._queue:
            offsets = self._queue[0].offsets
            if not terms.transactional:  # any part of it may have been written
                kept -= offsets.keys()
            elif any(committed.get(number) == each[number] for number, each in offsets.items()):
                self._settle()  # only the answer was lost
        self._in_doubt = False
        kept = {number for number in kept if committed.get(number) == self._held[number]}
        if owned != self._held.keys() | self._restorer.partitions:
            log.info("Assigned partitions %s of %s", sorted(owned), terms.topic, extra={"role": terms.role})
            metrics.REBALANCES.labels(terms.role).inc()
        if stale := self._held.keys() - kept:
            for transaction in self._queue:
                transaction.leave_out(stale)
            self._stage.drop(stale)
            self._held = {number: self._held[number] for number in kept}

    def _obstacles(self) -> Obstacles:
        in_group = self._membership.generation() is not None
        obstacles = self._stage.report(len(self._restorer.partitions), bool(in_group and self._generation))
        if self._queue:
            obstacles[Cause.COMMIT] = self._commit_trouble or "the brokers have not answered"
        if self._trouble:
            obstacles[Cause.BROKER] = self._trouble
        if not in_group:
            obstacles[Cause.GROUP] = str(self._membership.trouble or "")
        if self._restorer.partitions:
            obstacles[Cause.RESTORE] = ""
        return obstacles
