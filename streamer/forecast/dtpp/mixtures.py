"""The Markov time model: for each activity, a mass at zero and a mixture of log-normals."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtr

Floats = NDArray[np.float64]

MOST_COMPONENTS = 6
_WAITS_PER_COMPONENT = 15
_LARGEST_SAMPLE = 3000
_LEAST_VARIANCE = 1e-3  # of the log wait, so that a timer's constant wait keeps a finite density
_LOG_RANGE = (-16.0, 25.0)  # from under a microsecond to millennia


@dataclass(frozen=True)
class Mixtures:
    """One row per activity, and a last row, fitted to all waits, for the unknown activity."""

    zero: Floats  # [rows] the chance of a tie
    weight: Floats  # [rows, components]; with `zero` each row sums to 1
    centre: Floats  # of the log of seconds
    spread: Floats
    longest: Floats  # [rows] the longest wait seen

    @classmethod
    def fit(cls, activity: NDArray[Any], gap: Floats, activities: int, seed: int) -> Mixtures:
        ends = np.cumsum(np.bincount(activity, minlength=activities))
        groups = [*np.split(gap[np.argsort(activity, kind="stable")], ends[:-1]), gap]
        logs = np.log(gap[gap > 0]) if gap.any() else np.zeros(1)
        pooled, broad = _components(logs, seed), (logs.mean(), logs.std() + 1)
        zero, longest = np.zeros((2, len(groups)))
        table = np.zeros((3, len(groups), MOST_COMPONENTS + 1))
        table[2] = 1
        for row, gaps in enumerate(groups):
            gaps = gaps if len(gaps) else gap
            positive = gaps[gaps > 0]
            own = _components(np.log(positive), seed) if len(positive) and gaps is not gap else pooled
            # Half an observation goes to a broad component, so that no wait is impossible.
            table[:, row, 0] = (0.5 / (len(positive) + 0.5), *broad)
            table[:, row, 1 : own.shape[1] + 1] = own
            table[0, row, 1:] *= 1 - table[0, row, 0]
            zero[row] = (len(gaps) - len(positive) + 0.01) / (len(gaps) + 0.02)
            longest[row] = gaps.max()
        return cls(zero, table[0] * (1 - zero[:, None]), table[1], table[2], longest)

    def cdf(self, log_wait: Floats) -> Floats:
        """For [rows or 1, points] logs of positive waits, the chance of a wait no longer."""
        standard = (log_wait[..., None] - self.centre[:, None]) / self.spread[:, None]
        return self.zero[:, None] + (self.weight[:, None] * ndtr(standard)).sum(-1)

    def quantiles(self, levels: Floats) -> Floats:
        """[rows, levels] seconds, by bisection."""
        low, high = (np.full((len(self.zero), len(levels)), bound) for bound in _LOG_RANGE)
        for _ in range(30):
            middle = (low + high) / 2
            short = self.cdf(middle) < levels
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return np.where(levels <= self.zero[:, None], 0.0, np.exp(high))

    def means(self) -> Floats:
        """A wide log-normal's mean lies far beyond its data, so each is held to the longest wait seen."""
        means = np.exp(np.minimum(self.centre + self.spread**2 / 2, _LOG_RANGE[1]))
        return (self.weight * np.minimum(means, self.longest[:, None])).sum(1)

    def masses(self, edges: Floats) -> Floats:
        """[rows, bins]: bin 0 holds ties, bin b ends at `edges[b]`, and the last has no end."""
        below = self.cdf(np.log(edges[None, 1:-1]))
        return np.diff(np.column_stack([self.zero, below]), prepend=0, append=1)

    def log_density(self, rows: NDArray[Any], gap: Floats) -> Floats:
        """Per second; for a tie, the log of its chance."""
        log_gap = np.log(np.where(gap > 0, gap, 1))
        standard = (log_gap[:, None] - self.centre[rows]) / self.spread[rows]
        heights = self.weight[rows] / (self.spread[rows] * np.sqrt(2 * np.pi))
        return np.where(gap > 0, logsumexp(-(standard**2) / 2, 1, heights) - log_gap, np.log(self.zero[rows]))


def _components(logs: Floats, seed: int) -> Floats:
    """Weights, centres and spreads as [3, components], by EM, adding components while the BIC falls."""
    # Only fitting needs scikit-learn, which is slow to import.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    if len(logs) < 2 * _WAITS_PER_COMPONENT:
        return np.array([[1.0], [logs.mean()], [np.sqrt(logs.var() + 1 / len(logs) ** 2 + _LEAST_VARIANCE)]])
    sample = np.random.default_rng(seed).permutation(logs)[:_LARGEST_SAMPLE, None]
    most = min(MOST_COMPONENTS, len(sample) // _WAITS_PER_COMPONENT, len(np.unique(sample)))
    fits: list[tuple[float, GaussianMixture]] = []
    for count in range(1, most + 1):
        mixture = GaussianMixture(count, covariance_type="diag", reg_covar=_LEAST_VARIANCE, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            score = mixture.fit(sample).bic(sample)
        if fits and score >= fits[-1][0]:
            break
        fits.append((score, mixture))
    best = fits[-1][1]
    return np.array([best.weights_, best.means_[:, 0], np.sqrt(best.covariances_[:, 0])])
