"""What the case alerts learn from the stream, so that they fire at their set rates whatever the model."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

BINS, STEP = 1024, 0.04  # of a score, which is a natural logarithm
ALARMS_TO_TRUST, ALARMS_REMEMBERED = 3, 40
REFRESH = 64  # scores

TRIALS_TO_PROVE, TRIALS_REMEMBERED, MISSES_TO_PROVE = 30, 150, 0.07


class Threshold:
    """The level that a share `rate` of the recent scores exceeded; `prior` until there are enough."""

    def __init__(self, rate: float, prior: float) -> None:
        self.level = prior
        self.counts = np.zeros(BINS)
        self._rate = rate
        self._waiting: list[NDArray[Any]] = []
        self._unread = 0

    def add(self, scores: NDArray[Any]) -> None:
        self._waiting.append(scores)
        self._unread += len(scores)
        if self._unread >= REFRESH or len(self._waiting) >= REFRESH:
            bins = np.clip(np.concatenate(self._waiting) / STEP + BINS // 2, 0, BINS - 1).astype(np.int64)
            fading = np.exp(-len(bins) * self._rate / ALARMS_REMEMBERED)
            self._waiting, self._unread = [], 0
            self.load(self.counts * fading + np.bincount(bins, minlength=BINS))

    def load(self, counts: NDArray[np.float64]) -> None:
        self.counts = counts
        above = np.cumsum(counts[::-1])
        alarms = self._rate * above[-1]
        if alarms >= ALARMS_TO_TRUST:
            passed = int(above.searchsorted(alarms))
            unused = (above[passed] - alarms) / counts[BINS - 1 - passed]
            self.level = float(BINS // 2 - 1 - passed + unused) * STEP


class TrackRecord:
    """The activities after which the wait has been forecast well enough to call a case overdue.

    A young stream has shown its quick transitions and none of its slow ones, so at first every slow
    case looks stuck. An activity stays proven, or an outage that stops all cases would go unreported.
    """

    def __init__(self, rate: float, proven: int) -> None:
        self._tolerated = MISSES_TO_PROVE + 2 * rate
        self.proven = np.ones(proven, bool)
        self._trials, self._misses = np.zeros(proven), np.zeros(proven)

    def widen(self, activities: int) -> None:
        if more := activities - len(self.proven):
            self.proven = np.pad(self.proven, (0, more))
            self._trials, self._misses = np.pad(self._trials, (0, more)), np.pad(self._misses, (0, more))

    def add(self, in_time: NDArray[Any], missed: NDArray[Any]) -> None:
        """The activities of silences that ended before they were due, and of those that did not."""
        misses = np.bincount(missed, minlength=len(self.proven))
        trials = np.bincount(in_time, minlength=len(self.proven)) + misses
        fading = np.exp(-trials / TRIALS_REMEMBERED)
        self._trials, self._misses = self._trials * fading + trials, self._misses * fading + misses
        self.proven |= (self._trials >= TRIALS_TO_PROVE) & (self._misses <= self._tolerated * self._trials)
