"""The recent events that the monitor remembers, and the running counts that are derived from them."""

from __future__ import annotations

from bisect import bisect_left

import numpy as np

from streamer.events.batch import NO_TIME, SECOND
from streamer.monitor.reorder import MOST_ACTIVITIES
from streamer.monitor.screen import trials
from streamer.monitor.screen.compare import MOST_TRIALS, MOST_WINDOW, Trials
from streamer.monitor.screen.trials import BANDS, LANES
from streamer.monitor.statistics.histories import Histories, Integers
from streamer.text import DAY

_MOST_SUSPECTS = 256
_LEAST_STRATA = 65_536  # a process has its strata however few events are remembered
_REACH = int(16 * DAY) * SECOND
_NO_ROWS = np.zeros(0, np.int64)


class Memory:
    """Only `events` and `renewed` need to be stored: `reload` derives the rest."""

    def __init__(self, capacity: int) -> None:
        self.clock = NO_TIME
        self.renewed = np.full(MOST_ACTIVITIES, NO_TIME)  # where each activity's reference starts
        self._events = np.zeros(capacity, trials.EVENT)
        self._activity = np.zeros(capacity, np.int16)  # a copy that is quick to search
        self._lanes_hit = np.zeros((BANDS, capacity), np.int64)  # by each closed trial
        self._suspects = np.zeros((_MOST_SUSPECTS, 3), np.int64)
        self.reload(self._events[:0])

    @property
    def events(self) -> np.ndarray:
        return self._events[: self._size]

    @property
    def room(self) -> int:
        return len(self._events) - self._size

    def reload(self, events: np.ndarray) -> None:
        """Remember only `events`. The first of each case keeps what it knows of the case's earlier life."""
        capacity = len(self._events)
        self._buckets = np.full(capacity + 1, -1, np.int32)
        self._cursors = np.zeros(BANDS, np.int64)
        self._strata = np.zeros(max(capacity // 2, _LEAST_STRATA) + 1, trials.STRATUM)
        self._series = np.zeros((MOST_ACTIVITIES, BANDS), trials.SERIES)
        self._note_renewals()
        self._size = 0
        self._rows: dict[int, tuple[Integers, int]] = {}  # by activity, up to which row
        if len(events):
            self._events[: len(events)] = events
            self._advance(len(events))

    def append(self, arrivals: np.ndarray) -> list[list[int]]:
        """Add events in time order. Returns the (source, band, lane) that deserve a comparison."""
        new = self._events[self._size : self._size + len(arrivals)]
        new["time"] = new["born"] = arrivals["time"]
        new["activity"] = new["opener"] = arrivals["activity"]
        new["case"], new["previous"] = arrivals["case"], -1
        self.clock = max(self.clock, int(arrivals["time"][-1]))
        return self._suspects[: self._advance(len(arrivals))].tolist()

    def renew(self, activity: int, time: int) -> None:
        """Start the reference of every pair that includes `activity` afresh."""
        self.renewed[activity] = time
        self._note_renewals()

    def rows_of(self, activity: int) -> Integers:
        rows, start = self._rows.get(activity, (_NO_ROWS, 0))
        rows = np.append(rows, start + np.flatnonzero(self._activity[start : self._size] == activity))
        self._rows[activity] = rows, self._size
        return rows

    def trial_count(self, source: int, band: int) -> int:
        return int(self._series[source, band]["trials"])

    def trials(self, source: int, band: int, lane: int, activities: int) -> Trials:
        """The latest closed trials and, thinned so as to reach a few weeks back, the earlier ones."""
        rows = self.rows_of(source)
        rows = rows[: rows.searchsorted(self._cursors[band])][::-1]
        if len(rows) > MOST_TRIALS:
            time = self._events["time"]
            slots = time[rows[: MOST_WINDOW + 1]] // trials.SLOT[band]
            dense = int((slots > slots[-1]).sum())
            reach = bisect_left(rows, _REACH - time[rows[0]], key=lambda row: -time[row])
            step = max(1, (reach - dense) // (MOST_TRIALS - dense) + 1)
            rows = np.append(rows[:dense], rows[dense::step])[:MOST_TRIALS]
        shared = lane + LANES < activities
        return Trials(*trials.outcomes(self._events, self._lanes_hit[band], rows.copy(), band, lane, shared))

    def histories(self, names: list[str], start: int, stop: int) -> Histories:
        """The events between two times. Their times count from `stop`."""
        time = self.events["time"]
        rows = np.flatnonzero((time >= start) & (time <= stop))
        by_case = np.sort(self.events["case"][rows].astype(np.int64) << 31 | rows)
        events = self.events.take(by_case & (2**31 - 1))
        firsts = np.diff(events["case"].astype(np.int64), prepend=-1) != 0
        born = (events["born"][firsts] - stop) / SECOND
        activity, time = events["activity"].astype(np.int64), (events["time"] - stop) / SECOND
        return Histories(list(names), np.cumsum(firsts) - 1, activity, time, born, np.zeros(len(born)))

    def _advance(self, count: int) -> int:
        start, self._size = self._size, self._size + count
        self._activity[start : self._size] = self._events["activity"][start : self._size]
        return trials.advance(
            self._events, start, self._size, self.clock, self._buckets, self._cursors,
            self._strata, self._series, self._lanes_renewed, self._lanes_hit, self._suspects,
        )  # fmt: skip

    def _note_renewals(self) -> None:
        by_lane = self.renewed.reshape(-1, LANES).max(axis=0)
        self._lanes_renewed = np.append(by_lane, by_lane.max())
