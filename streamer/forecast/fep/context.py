"""All that FEP has observed of a process: a memory bank per activity, a linear model and some tallies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.events.batch import NO_TIME, SECOND
from streamer.forecast.fep import learning, relevance
from streamer.forecast.fep.attributes import new_field_state
from streamer.forecast.fep.banks import KEY_WIDTH, new_banks
from streamer.forecast.fep.cues import HASHED_ROWS, INDEXED_ROWS, indexed_keys, refill_index
from streamer.forecast.fep.features import describe
from streamer.forecast.fep.learning import RunColumns, Totals
from streamer.forecast.fep.linear import USES, new_linear
from streamer.forecast.sequences import Sequences, offsets_of, spans
from streamer.forecast.waits import BINS

TOTAL_LIMIT = 65_536
_WIDTH_STEP = 16  # activities; compiled loops take them a vector at a time
_EVENTS_AT_ONCE = 8192
_LATEST_CASES = 20


class Context:
    """A query attends to the bank of its own latest activity, so its cost never grows with the stream."""

    def __init__(
        self, bank_limit: int, labels: int = 0, numbers: int = 0, total_limit: int = TOTAL_LIMIT
    ) -> None:
        self.bank_limit, self.total_limit = bank_limit, total_limit
        self.fields = new_field_state(labels, numbers)
        self.banks, self.linear = new_banks(labels + numbers), new_linear(labels + numbers)
        self.totals = Totals(np.zeros((3, 0)), np.zeros(BINS), np.ones((1, 2), np.int64))
        self.support, self.now, self._unsurveyed = 0, 0.0, False
        self.widen(1)

    @property
    def activities(self) -> int:
        return len(self.banks.table)

    def widen(self, activities: int, step: int = _WIDTH_STEP) -> None:
        if activities > self.activities or self.activities % step:
            activities = -(-max(activities, self.activities * 9 // 8) // step) * step
            tallies = np.pad(self.totals.tallies, ((0, 0), (0, activities - self.activities)))
            self.totals, self.linear = self.totals._replace(tallies=tallies), self.linear.widened(activities)
            self.banks = self.banks.widened(activities)

    def learn(
        self, runs: Sequences, events: NDArray[np.int64], keys: NDArray[np.float32] | None = None
    ) -> None:
        """Take in these events of a stream, which ascend. `keys` are those of the event before each."""
        if not len(events):
            return
        times = runs.time[events]
        order = times.argsort(kind="stable")
        # Failing the engine's clock, a high rank: one event from the far future must not age all the rest.
        now = (times[order[-1 - len(order) // 500]] if runs.now == NO_TIME else runs.now) / SECOND
        self._take_in(runs, events, order, keys, float(now), by_case=False)

    def learn_history(self, runs: Sequences) -> None:
        """Take in the asked events of an export, whose oldest case comes first.

        One that was cut at a date is a stream so far, with cases still waiting. In one of whole cases the
        latest events are those of the slowest cases, so it is taken case by case instead.
        """
        rows = runs.rows
        by_time = rows[runs.time[rows].argsort(kind="stable")]
        times = runs.time[by_time]
        self.widen(int(runs.activity.max()) + 1)
        end, began = times[-1 - len(times) // 5000], np.unique(runs.started)[-_LATEST_CASES:]
        if end - began[-1] <= began[-1] - began[0]:  # cases were still arriving at its end
            for start in range(0, len(rows), _EVENTS_AT_ONCE):
                self.learn(runs, np.sort(by_time[start : start + _EVENTS_AT_ONCE]))
            self.settle()
            return
        self.now = float(times[-1 - len(times) // 500] / SECOND)
        learning.add_events(self.banks.cohorts, runs.activity[by_time], times)
        for start in range(0, len(rows), _EVENTS_AT_ONCE):
            events = rows[start : start + _EVENTS_AT_ONCE]
            self._take_in(runs, events, np.arange(len(events)), None, self.now, by_case=True)
        self.settle(by_case=True)
        self.linear.mix[:, 1] = 0  # nothing was replayed, and nothing is owed

    def settle(self, by_case: bool = False) -> None:
        """Rebuild every bank. With very many activities, the fullest give way."""
        for activity in np.flatnonzero(self.banks.table["held"]).tolist():
            learning.refresh(self.banks, self.linear, activity, self.now, self.bank_limit, by_case)
        self._unsurveyed = True
        if self.banks.table["size"].sum() > self.total_limit and self.bank_limit > 1:
            self.bank_limit = self.bank_limit * 3 // 4
            self.settle(by_case)

    def survey(self) -> None:
        """Measure relevance again on the banks that have changed enough."""
        if self._unsurveyed:
            self._unsurveyed = False
            for activity in relevance.due_for_survey(self.banks.table, self.bank_limit):
                relevance.survey(self.banks, activity, self.fields)

    def forget(self, activity: int) -> None:
        """Clear what followed an activity, so that another can have its code."""
        bank = self.banks.table[activity]
        bank["size"] = bank["held"] = bank["offered"] = bank["surveyed"] = bank["relevance"] = 0
        bank["axes"], bank["horizon"], self.banks.cohorts["length"][activity] = -1, np.inf, 0
        bank["version"] += 1
        for by_activity in self.linear[3:]:
            by_activity[activity] = 0

    def remembered(self, columns: NDArray[np.int64]) -> tuple[Sequences, NDArray[np.int64]]:
        """Runs that hold the histories of the transitions in these columns, and each one's first event."""
        transitions, histories = self.banks.transitions[columns], self.totals.histories
        starts, lengths = transitions["history"].copy(), transitions["length"].copy()
        extension = learning.extensions(histories, starts, lengths, (-lengths).argsort(kind="stable"))
        longest, run_of = np.unique(extension, return_inverse=True)
        heads, offsets = starts[longest], offsets_of(lengths[longest])
        activity, time = histories[spans(heads + 1, lengths[longest])].T.copy()
        runs = runs_of(offsets, activity, time, histories[heads, 0], histories[heads, 1])
        return runs, offsets[run_of] + lengths - 1

    def _take_in(
        self, runs: Sequences, events: Any, order: Any, keys: Any, now: float, by_case: bool
    ) -> None:
        run_of, before, crowded, rows = learning.needs(
            self.banks.table, runs.offsets, runs.activity, events, self.bank_limit
        )
        for activity, room in crowded.tolist():
            self.banks = self.banks.with_room(activity, room)
        if self.totals.histories[0, 0] + rows > len(self.totals.histories):
            self._compact_histories(rows)
        transitions, rebuilt = learning.take_in(
            self.banks,
            self.linear,
            self.fields,
            self.totals,
            RunColumns(runs.offsets, runs.activity, runs.time, runs.skipped, runs.started),
            events,
            run_of,
            order,
            describe(runs, before),
            np.zeros((len(events), KEY_WIDTH), np.float32) if keys is None else keys,
            min(self.now, now) if self.support else -np.inf,
            now,
            self.bank_limit,
            by_case,
        )
        self.now, self.support = now, self.support + transitions
        self._unsurveyed |= rebuilt
        if self.linear.row_index[-1, 1] > INDEXED_ROWS * 7 // 8:
            self._drop_rare_cues()
        if rebuilt and self.banks.table["size"].sum() > self.total_limit:
            self.settle(by_case)

    def _compact_histories(self, more: int) -> None:
        """Drop the histories of transitions that are no longer held."""
        transitions, columns = self.banks.transitions, self.banks.held_columns()
        sizes = transitions["length"][columns] + 1
        used = 1 + int(sizes.sum())
        histories = np.empty((2 * used + 4 * more + (1 << 14), 2), np.int64)
        histories[0] = used
        histories[1:used] = self.totals.histories.take(spans(transitions["history"][columns], sizes), 0)
        transitions["history"][columns] = 1 + offsets_of(sizes)[:-1]
        self.totals = self.totals._replace(histories=histories)

    def _drop_rare_cues(self) -> None:
        """Free half of the attributes' rows. Ids that never come again would otherwise take them all."""
        keys, progress = indexed_keys(self.linear.row_index), self.linear.progress[HASHED_ROWS:]
        uses = progress[: len(keys), USES].clip(0, 255).astype(np.uint8)
        kept = np.sort(uses.argsort(kind="stable")[-INDEXED_ROWS // 2 :])
        for rows in (self.linear.rows[HASHED_ROWS:], progress):
            rows[: len(kept)], rows[len(kept) : len(keys)] = rows[kept], 0
        progress[: len(kept), USES] -= 0.5 * (uses[kept] < 255)  # so that a value that has gone makes way
        refill_index(self.linear.row_index, keys[kept])


def runs_of(offsets: Any, activity: Any, time: Any, skipped: Any, started: Any) -> Sequences:
    """Remembered runs, asking about every event."""
    count = len(offsets) - 1
    columns = activity.astype(np.int32), time.copy(), np.arange(count), np.diff(offsets)
    return Sequences(offsets, *columns, skipped.astype(np.int64), started.copy(), np.ones(count, bool))
