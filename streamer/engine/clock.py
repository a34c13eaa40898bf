"""Event time: the one rule by which cases fall due and expire. `docs/event-time.md` explains it.

Time that has passed cannot be taken back, so the clock moves only on evidence. It follows an event that
keeps the stream's pace, and a jump only once several cases in a row agree on it. It does not go back for
old events, nor past the wall clock, nor past an event that is still waiting to be read.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.events.batch import NO_TIME, SECOND
from streamer.state.journal_format import ClockPosition

NEVER = np.iinfo(np.int64).max
DAY = 86_400 * SECOND
VOTES = 8  # cases in a row that confirm a jump. With three events in ten wrong, that is once in 15,000
VOTES_OF_ONE_CASE = 64  # events in a row that do so however few cases they have
PACE_EVENTS = 32  # one event may move the clock as far as about this many before it did together
LEAST_REACH, FIRST_REACH = 10 * SECOND, DAY
LEAST_MARGIN = 30 * DAY  # nearer than this to the rest of the stream, no time is absurd
UNSET_CLOCKS, SET_CLOCKS = 365 * DAY, 20 * 365 * DAY  # in a stream later than 1990, 1970 means "not set"

_STATE = np.dtype(
    [
        *((name, "<i8") for name in ("time", "reach", "seen", "votes", "voter", "events_ahead")),
        ("ahead", "<i8", VOTES),  # the times that await confirmation; in a new stream, its first
        ("earliest", "<i8", VOTES),
    ]
)


class Progress(NamedTuple):
    """What only the reader of the events knows. Times are microseconds since 1970."""

    wall: int | None = None  # the wall clock; None for a file
    pending: int | None = None  # the earliest event time that is still to be read; NO_TIME if not known
    heard: int | None = None  # the wall-clock time up to which nothing is known to be left unread


class EventClock:
    def __init__(self) -> None:
        self.now = NO_TIME  # the furthest that time has got
        self._state = np.zeros(1, _STATE)
        self._state["time"], self._state["reach"], self._state["earliest"] = NO_TIME, FIRST_REACH, NEVER
        self._time = NO_TIME  # that events have agreed on
        self._seen, self._began = 0, NEVER  # up to VOTES events, and the time by which that many had come
        self._moved_at: int | None = None  # when they last moved it, by the wall clock
        self.wall: int | None = None
        self._behind: dict[int, int] = {}  # partitions that were taken over and have yet to reach `now`

    def follow(
        self, rows: NDArray[Any], partition: NDArray[np.int32], progress: Progress | int | None
    ) -> int:
        """Set each row's `clock` and `arrival`. Returns the time up to which cases fall due, or NO_TIME.

        A number in place of `progress` is that time, on the caller's word. None leaves time as it is.
        """
        if isinstance(progress, Progress):
            until = self._follow(rows, progress)
        else:
            until = NO_TIME if progress is None else progress
            rows["clock"] = np.maximum.accumulate(rows["time"])
            self._move_to(until, self.wall)
        if (
            isinstance(progress, Progress) and self._seen < VOTES
        ):  # its first time may itself be the wrong one
            rows["arrival"], self.now = NO_TIME, until
            return until
        if len(rows):
            passed = np.full(len(rows), self.now)
            for number, time in self._behind.items():
                passed[partition == number] = time
            _note_arrivals(rows, passed, until)
        self.now = max(self.now, until)
        if self._behind:
            self._behind = {n: max(time, until) for n, time in self._behind.items() if until < self.now}
        return until

    def sound_times(self) -> tuple[int, int]:
        """A time outside these is further from all the others than the stream is long."""
        if self._began == NEVER or self._time == NO_TIME:
            return NO_TIME, NEVER
        margin = max(self._time - self._began, LEAST_MARGIN)
        unset = UNSET_CLOCKS if self._time > SET_CLOCKS else NO_TIME
        return max(self._began - margin, unset), self._time + margin

    def position(self, partition: int) -> ClockPosition | None:
        """What `resume` takes."""
        time = self._behind.get(partition, self.now)
        return None if time == NO_TIME else ClockPosition(time, self.wall, int(self._state["reach"][0]))

    def resume(self, partition: int, position: ClockPosition | None, starts: NDArray[np.int64]) -> None:
        """Take over a partition at its `position`, with cases that began at `starts`."""
        earliest = np.concatenate([self._state["earliest"][0], starts])
        self._state["earliest"] = np.partition(earliest, VOTES - 1)[:VOTES]
        self._began = int(self._state["earliest"].max())
        self._behind[partition] = position.time if position else NO_TIME
        if position and position.time > self._time:
            self._state["reach"] = max(position.reach, LEAST_REACH)
            self._move_to(position.time, position.wall)
            self.now = max(self.now, position.time)

    def _follow(self, rows: NDArray[Any], progress: Progress) -> int:
        wall = self.wall = progress.wall
        time = self._time
        if len(rows):
            time, self._seen, self._began = _follow(
                self._state, rows, self.now, NEVER if wall is None else wall
            )
        if time != self._time or self._moved_at is None:
            self._time, self._moved_at = time, wall
        if progress.pending is not None:
            return min(time, progress.pending)
        if progress.heard is None or self._moved_at is None or time == NO_TIME:
            return time
        return max(time, min(time + progress.heard - self._moved_at, progress.heard))

    def _move_to(self, time: int, wall: int | None) -> None:
        if time > self._time:
            self._time, self._moved_at, self._seen = time, wall, VOTES
            self._state["time"], self._state["seen"], self._state["votes"] = time, VOTES, 0


@compiled
def _follow(states: Any, rows: Any, passed: int, wall: int) -> tuple[int, int, int]:
    state = states[0]
    for row in rows:
        time = min(row.time, wall)
        _note_early(state.earliest, time)
        if state.seen < VOTES:
            _begin(state, time)
        elif time > max(state.time, passed) + state.reach:
            _vote(state, time, row.slot)
        else:
            # A backfill has nothing to say about a jump. An event near the clock speaks against it.
            if state.votes and state.time - time < state.ahead[0] - state.time:
                state.votes = state.events_ahead = 0
            _accept(state, time)
        row.clock = state.time
    began = NO_TIME
    for time in state.earliest:
        began = max(began, time)
    return state.time, state.seen, began


@compiled
def _note_arrivals(rows: Any, passed: Any, until: int) -> None:
    latest = NO_TIME
    for i, row in enumerate(rows):
        latest = max(latest, row.time)
        row.arrival = max(min(row.clock, latest, until), passed[i])


@compiled
def _note_early(earliest: Any, time: int) -> None:
    latest = 0
    for k in range(VOTES):
        latest = k if earliest[k] > earliest[latest] else latest
    earliest[latest] = min(earliest[latest], time)


@compiled
def _begin(state: Any, time: int) -> None:
    """A new stream stands at the latest of its times that leads on from their median."""
    _insert(state.ahead, state.seen, time)
    state.seen += 1
    state.time = state.ahead[(state.seen - 1) // 2]
    for k in range(state.seen):
        if state.time < state.ahead[k] <= state.time + FIRST_REACH:
            state.time = state.ahead[k]


@compiled
def _vote(state: Any, time: int, case: int) -> None:
    state.events_ahead += 1
    if state.votes and case == state.voter and state.events_ahead < VOTES_OF_ONE_CASE:
        return
    _insert(state.ahead, state.votes, time)
    state.votes, state.voter = state.votes + 1, case
    if state.votes == VOTES:
        taken = 0
        while taken < VOTES and (taken == 0 or state.ahead[taken] <= state.time + state.reach):
            _accept(state, state.ahead[taken])
            taken += 1
        for k in range(taken, VOTES):
            state.ahead[k - taken] = state.ahead[k]
        state.votes -= taken
        state.events_ahead = state.events_ahead if state.votes else 0


@compiled
def _accept(state: Any, time: int) -> None:
    if time >= state.time:
        reach = state.reach - state.reach // PACE_EVENTS + min(time - state.time, state.reach)
        state.time, state.reach = time, max(reach, LEAST_REACH)


@compiled
def _insert(times: Any, count: int, time: int) -> None:
    """Into the first `count` of `times`, which are in order."""
    while count and times[count - 1] > time:
        times[count] = times[count - 1]
        count -= 1
    times[count] = time
