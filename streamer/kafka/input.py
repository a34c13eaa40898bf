"""Fetches and decodes the input, forwards the events that belong elsewhere, and buffers the rest.

The holder of state partition p reads input partition p, those added later that are p modulo the state's
partitions, and partition p of the forwarded topic. It forwards as soon as it has fetched, ahead of what it
has processed, since other replicas may be waiting for those events.
"""

from __future__ import annotations

import logging
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import msgspec
import numpy as np

from streamer import metrics
from streamer.events.batch import NO_TIME
from streamer.events.decode import Decoder
from streamer.events.fields import Fields
from streamer.events.raw import RawRecords
from streamer.kafka import checkpoint, forwarding
from streamer.kafka.buffer import DIRECT, Arrivals, EventBuffer, EventRun
from streamer.kafka.checkpoint import Checkpoint, Scan
from streamer.kafka.clients import Admin, Fetched, OutOfRange, Reader
from streamer.kafka.dead_letters import DeadLetter
from streamer.kafka.forwarding import Forward
from streamer.kafka.metadata import GroupMetadata
from streamer.kafka.partitioning import Routing
from streamer.kafka.progress import EndOffsetPoller, Frontier, InputProgress

log = logging.getLogger(__name__)

_READ_AHEAD = 100_000  # events, over all input partitions, beyond which fetching pauses
_FETCH_EVENTS = 20_000  # about the most that one fetch of a partition brings on top of that
_STRAYS = 8  # so many wrong times in a fetch do not count towards the time that it has reached


class _ReadAhead(NamedTuple):
    time: int
    fetched_at: float
    events: int


@dataclass(slots=True)
class _InputPartition:
    fetched: int  # the next offset to fetch
    scanned: int  # the next to forward or reject; further on while a restored partition is read again
    time: int = NO_TIME
    ahead: deque[_ReadAhead] = field(default_factory=deque)  # fetches that event time has yet to pass

    def reached(self) -> int:
        return max([self.time, *(fetch.time for fetch in self.ahead)])


@dataclass(slots=True)
class _HomePartition:
    start: Checkpoint
    fetched: int  # in the forwarded topic
    received: dict[int, int]  # by input partition, the offset after the last event forwarded from it


class InputReader:
    def __init__(
        self,
        reader: Reader,
        admin: Admin,
        metadata: GroupMetadata,
        poller: EndOffsetPoller,
        decoder: Decoder,
        fields: Fields,
    ) -> None:
        self.progress, self.buffer = InputProgress(poller), EventBuffer(metadata.partitions)
        self.moved: set[int] = set()  # homes whose checkpoint has changed
        self._forwards: list[Forward] = []
        self._dead_letters: list[DeadLetter] = []
        self._reader, self._admin, self._metadata, self._poller = reader, admin, metadata, poller
        self._decoder, self._fields, self._count = decoder, fields, metadata.partitions
        self._input_topic, self._forwarded_topic = metadata.input_topic, metadata.names.rekeyed
        self._inputs: dict[int, _InputPartition] = {}
        self._homes: dict[int, _HomePartition] = {}
        self._followed: set[tuple[str, int]] = set()
        self._paused: set[int] = set()
        self._overfull = False

    def add(self, home: int, start: Checkpoint) -> None:
        self._homes[home] = _HomePartition(start, start.forwarded, dict(start.received))
        for number, offset in start.offsets(home).items():
            self._add_input(number, offset, start.scanned.get(number, 0))
        self.moved.add(home)
        self.progress.begin_anew()
        self._update()

    def drop(self, homes: Collection[int]) -> None:
        for home in homes:
            del self._homes[home]
            self._follow(self._forwarded_topic, home, None)
        for number in [number for number in self._inputs if number % self._count in homes]:
            del self._inputs[number], self.progress.own[number]
            self._follow(self._input_topic, number, None)
        self.buffer.drop(homes)
        self.moved.difference_update(homes)
        self._forwards = [each for each in self._forwards if each.owner not in homes]
        self._dead_letters = [letter for letter in self._dead_letters if letter.owner not in homes]

    def ready(self, limit: int) -> int:
        """How many events can be taken now, up to `limit`."""
        if not (arrivals := self.buffer.arrivals):
            return 0
        due = self.buffer.due[:limit]
        # Order is given up before memory is.
        return len(due) if self._overfull else self.progress.may_go(due, arrivals.fetched_at[:limit])

    def take(self, count: int) -> Arrivals:
        arrivals = self.buffer.take(count)
        self.moved.update(arrivals.events.partition.tolist())
        return arrivals

    def fetch(self, limit: int, timeout: float) -> None:
        """Fetch, unless a batch is at hand. It waits only when there is nothing to do."""
        self._update()
        if (ready := self.ready(limit)) == limit and not self._poller.forwarding:
            return
        self._add_new_partitions()
        self._throttle(stuck=not ready)
        try:
            fetched = self._reader.poll(0 if ready else timeout / 10 if len(self.buffer) else timeout)
            self._receive({place: fetched[place] for place in fetched if place in self._followed})
        except OutOfRange as error:
            self._skip_deleted(error.topic, error.partition)
        except Exception:
            for topic, number in list(self._followed):  # so each is fetched again from where it stands
                self._follow(topic, number, None)
            raise
        finally:
            self._update()
        is_waiting = self.ready(limit) < min(limit, len(self.buffer)) or self._paused
        if is_waiting and self._poller.forwarding:
            self._poller.note_forwarding()
            self._poller.wake()

    def collect(self) -> tuple[list[Forward], list[DeadLetter], set[int]]:
        """What must be committed together with the positions, and the homes that have moved."""
        collected = self._forwards, self._dead_letters, self.moved
        self._forwards, self._dead_letters, self.moved = [], [], set()
        return collected

    def positions(self, homes: Collection[int]) -> dict[int, tuple[Checkpoint, dict[int, Scan]]]:
        """For each home, where a restart would go on, and how far its input has been forwarded."""
        offsets = {number: each.fetched for number, each in self._inputs.items()}
        forwarded = {home: self._homes[home].fetched for home in homes}
        received = {home: dict(self._homes[home].received) for home in homes}
        for waiting in self.buffer.waiting():
            if waiting.forwarded == DIRECT:
                offsets[waiting.source] = waiting.offset
            elif waiting.home in forwarded:
                forwarded[waiting.home] = min(forwarded[waiting.home], waiting.forwarded)
                received[waiting.home][waiting.source] = waiting.offset
        positions = {}
        for home in homes:
            inputs = {number: each for number, each in self._inputs.items() if number % self._count == home}
            position = msgspec.structs.replace(
                self._homes[home].start,
                offset=offsets[home],
                added={number: offsets[number] for number in inputs if number != home},
                scanned={
                    number: each.scanned for number, each in inputs.items() if each.scanned > offsets[number]
                },
                forwarded=forwarded[home],
                received=received[home],
            )
            positions[home] = (
                position,
                {number: Scan(each.scanned, each.reached()) for number, each in inputs.items()},
            )
        return positions

    def _receive(self, fetched: Mapping[tuple[str, int], Fetched]) -> None:
        inputs, parts = dict[int, Fetched](), list[Arrivals]()
        try:
            for (topic, number), (records, position) in fetched.items():
                if topic == self._input_topic:
                    inputs[number] = Fetched(records, position)
                elif topic == self._forwarded_topic:
                    parts += list(self._unpack(self._homes[number], records)) if len(records) else []
                    self._homes[number].fetched = max(self._homes[number].fetched, position)
                    self.moved.add(number)
                else:
                    self._metadata.apply(records, position)
            if filled := {number: records for number, (records, _) in inputs.items() if len(records)}:
                parts.append(self._route(filled))
            for number, (_, position) in inputs.items():
                self._move(number, position)
        finally:  # what has been counted as fetched is kept
            self.buffer.add(parts)

    def _route(self, fetched: Mapping[int, RawRecords]) -> Arrivals:
        """Decode all partitions at once, and keep the events that live here. Nothing changes if it raises."""
        records, now = RawRecords.concat(list(fetched.values())), time.time_ns() // 1000
        with metrics.STAGE_SECONDS.labels("decode").time():
            decoded = self._decoder.decode(records, now)
        ends = decoded.rows.searchsorted(list(accumulate(map(len, fetched.values()), initial=0))).tolist()
        spans = dict(zip(fetched, starmap(slice, pairwise(ends)), strict=True))
        events, cases = decoded.events, list(map(str.encode, decoded.events.case_id.tolist()))
        keyed = np.empty(len(events), bool)
        for number, span in spans.items():
            keyed[span] = all_keyed = all(fetched[number].key)
            if not self._metadata.routing:
                self._metadata.settle_routing(cases[span], number % self._count, all_keyed)
        homes = (self._metadata.routing or Routing(self._count)).homes(cases).astype(np.int32)

        for row, *why in decoded.rejected:
            if records.offset[row] >= self._inputs[number := int(records.partition[row])].scanned:
                self._dead_letters.append(DeadLetter.of(number % self._count, records, row, *why))
        if decoded.skipped:
            metrics.SKIPPED.labels("filtered").inc(decoded.skipped)
        source, appended = events.partition, np.asarray(records.timestamp, np.int64)[decoded.rows]
        arrivals = Arrivals.of(replace(events, partition=homes), source, appended, keyed, DIRECT, now)
        for number, span in spans.items():
            if len(times := events.time[span]):
                last = max(len(times) - 1 - _STRAYS, 0)
                self._inputs[number].time = int(np.partition(times, last)[last])
        if (at_home := homes == source % self._count).all():
            return arrivals
        for number, span in spans.items():
            if not at_home[span].all():
                self._forward(number, arrivals[span], bool(keyed[span.start]))
        return arrivals[at_home]

    def _forward(self, number: int, arrivals: Arrivals, keyed: bool) -> None:
        """Those of one partition's arrivals that live elsewhere."""
        partition, home, events = self._inputs[number], number % self._count, arrivals.events
        self._poller.note_forwarding()
        run = EventRun(events, arrivals.appended, number, keyed)
        unsent = run.rows((events.partition != home) & (events.offset >= partition.scanned))
        self._forwards += forwarding.address(unsent, self._forwarded_topic, home, self._fields)
        partition.ahead.append(_ReadAhead(partition.time, arrivals.fetched_at[-1], len(events)))

    def _unpack(self, home: _HomePartition, records: RawRecords) -> Iterator[Arrivals]:
        self._poller.note_forwarding()
        for run, offsets in forwarding.unpack(self._forwarded_topic, records, self._fields):
            # After a restore a record may be part processed, and without transactions it may come twice.
            received = home.received.get(run.source, 0)
            following = np.maximum.accumulate(np.append(received, run.events.offset + 1))
            home.received[run.source] = int(following[-1])
            now, new = time.time_ns() // 1000, run.events.offset >= following[:-1]
            arrivals = Arrivals.of(run.events, run.source, run.appended, run.keyed, offsets, now)
            yield arrivals if new.all() else arrivals[new]

    def _move(self, number: int, position: int) -> None:
        partition = self._inputs[number]
        partition.fetched = max(partition.fetched, position)
        partition.scanned = max(partition.scanned, position)
        self.progress.own[number].move(partition.fetched, partition.reached())
        self.moved.add(number % self._count)

    def _update(self) -> None:
        self.progress.update({number: home.fetched for number, home in self._homes.items()}, self._paused)

    def _add_input(self, number: int, offset: int, scanned: int) -> None:
        self._inputs[number] = _InputPartition(offset, max(offset, scanned))
        self.progress.own[number] = Frontier(offset)

    def _add_new_partitions(self) -> None:
        for number in self.progress.ends.input.keys() - self._inputs.keys():
            if number % self._count in self._homes:
                self._add_input(number, self._admin.edges(self._input_topic, [number], "start")[number], 0)
                self.moved.add(number % self._count)
                log.info("Reading the new partition %d of %s from its start", number, self._input_topic)

    def _throttle(self, stuck: bool) -> None:
        direct, forwarded = Counter[int](), 0
        for waiting in self.buffer.waiting():
            direct[waiting.source] += waiting.events * (waiting.forwarded == DIRECT)
            forwarded += waiting.events * (waiting.forwarded != DIRECT)
        room = _READ_AHEAD / max(len(self._inputs), 1)
        paused, self._paused = self._paused, set()
        for number, partition in self._inputs.items():
            while partition.ahead and self.progress.has_passed(*partition.ahead[0][:2]):
                partition.ahead.popleft()
            ahead = max(direct[number], sum(fetch.events for fetch in partition.ahead))
            if ahead > (room / 2 if number in paused else room):
                self._paused.add(number)
                # With times out of order, a full partition could otherwise wait for itself.
                if stuck and direct[number] and (median := self.buffer.median_time(number)) > partition.time:
                    partition.time = median
                    self._move(number, partition.fetched)
            self._follow(self._input_topic, number, None if number in self._paused else partition.fetched)
        self._overfull = forwarded > 2 * _READ_AHEAD + _FETCH_EVENTS * len(self._inputs)
        for number, home in self._homes.items():
            self._follow(self._forwarded_topic, number, None if self._overfull else home.fetched)
        self._follow(self._metadata.topic, 0, self._metadata.position)

    def _follow(self, topic: str, number: int, offset: int | None) -> None:
        if offset is None and (topic, number) in self._followed:
            self._reader.leave(topic, number)
            self._followed.remove((topic, number))
        elif offset is not None and (topic, number) not in self._followed:
            self._reader.follow(topic, number, offset)
            self._followed.add((topic, number))

    def _skip_deleted(self, topic: str, number: int) -> None:
        if (topic, number) not in self._followed:
            return
        self._follow(topic, number, None)
        group = self._metadata.names.group
        if topic == self._metadata.topic:
            raise checkpoint.recreated(group, topic)
        partition = self._inputs[number] if topic == self._input_topic else self._homes[number]
        start, end = (self._admin.edges(topic, [number], edge)[number] for edge in ("start", "end"))
        if partition.fetched > end:
            raise checkpoint.recreated(group, topic)
        if partition.fetched < start:
            metrics.EXPIRED_OFFSETS.inc()
            log.warning(
                "Offsets %d to %d of %s, partition %d, were deleted unread; going on after them",
                *(partition.fetched, start - 1, topic, number),
            )
            self._receive({(topic, number): Fetched(RawRecords.of([]), start)})
