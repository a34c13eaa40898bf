"""How many events of one activity had occurred by any time, in bounded space."""

import numpy as np
from numpy.typing import NDArray

_KNOTS = 256


class Arrivals:
    """A rising curve that is exact for the newest events and ever coarser for older ones."""

    def __init__(self) -> None:
        self.times, self.counts = np.empty(0), np.empty(0)

    @property
    def total(self) -> float:
        return float(self.counts[-1]) if len(self.counts) else 0.0

    def by(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.interp(times, self.times, self.counts, left=0) if len(self.times) else np.zeros(len(times))

    def add(self, times: NDArray[np.float64]) -> None:
        knots = np.union1d(self.times, times)
        self.times, self.counts = knots, self.by(knots) + np.searchsorted(np.sort(times), knots, "right")
        if len(knots) > 2 * _KNOTS:
            newer = np.geomspace(1, self.total, _KNOTS)
            kept = np.unique(np.searchsorted(self.counts, self.total + 1 - newer))
            self.times, self.counts = self.times[kept], self.counts[kept]
