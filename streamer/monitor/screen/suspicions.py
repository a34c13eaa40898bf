"""From the running counts' hints to the pairs that are worth a closer look."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from streamer.monitor.screen.compare import LEAST_WINDOW, Shift, Trials, compare
from streamer.monitor.screen.memory import Memory
from streamer.monitor.screen.trials import LANES

_LEAST_HITS = 8
_LEAST_REFERENCE = 1000  # trials that the test is given, where there are so many


@dataclass(frozen=True)
class Attribution:
    """What the local-independence test said of a suspicion's source."""

    p_value: float
    given: list[int]  # the rivals that were allowed for
    twins: list[int]  # sources that fit as well


@dataclass(frozen=True)
class Suspicion:
    """A pair whose trials have shifted. Times are microseconds."""

    source: int
    target: int
    band: int
    sign: int
    since: int  # where the reference period starts
    start: int  # about where it ends and the live window starts
    due: int  # when to look at it next
    looks: int = 0
    attribution: Attribution | None = None
    group: str = ""  # of the alert that has said what was known so far


class Screen:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._resting: dict[tuple[int, int, int], int] = {}  # until the series has had so many trials

    def rests(self, source: int, band: int, lane: int) -> bool:
        return self._memory.trial_count(source, band) < self._resting.get((source, band, lane), 0)

    def look(
        self, source: int, band: int, lane: int, activities: int, busy: Callable[[int, int], bool]
    ) -> Suspicion | None:
        """Compare the newest trials with the reference, for each target in the lane that is not `busy`."""
        count = self._memory.trial_count(source, band)
        targets = [
            target
            for target in range(lane, activities, LANES)
            if target != source and not busy(source, target)
        ]
        trials, renewed = self._memory.trials(source, band, lane, activities), self._memory.renewed
        time, best, best_target, best_known = trials.time, Shift(0, 0.0, 0.0), 0, 0
        for target in targets:
            known = int((time >= max(renewed[source], renewed[target])).sum())
            hit = trials.hits[:known] >> (target // LANES) & 1
            if hit.sum() >= _LEAST_HITS:
                shift = compare(Trials(*(column[:known] for column in trials))._replace(hits=hit), band)
                if shift.strength > best.strength:
                    best, best_target, best_known = shift, target, known
        # The further from a flag, the more trials it will take to get there.
        self._resting[source, band, lane] = count + (
            16 if best.strength > 0.7 else 32 if best.strength > 0.5 else 64
        )
        if best.strength < 1:
            return None
        # Should the test not bear this out, it takes a good deal more evidence to be worth another.
        self._resting[source, band, lane] = count + max(LEAST_WINDOW, best.window // 2)
        oldest = min(best_known, best.window + max(_LEAST_REFERENCE, 2 * best.window)) - 1
        since, start = int(time[oldest]), int(time[best.window - 1])
        return Suspicion(source, best_target, band, 1 if best.difference > 0 else -1, since, start, start)
