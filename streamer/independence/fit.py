"""Roughness-penalised maximum likelihood for an intensity that is linear in its coefficients.

A linear intensity can reach zero, where the likelihood has a wall. Below a floor the log-likelihood
therefore goes on as a parabola: it stays concave, pushes negative intensities back, and its score still
has mean zero at the true coefficients.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamer.independence.design import Response, Terms
from streamer.independence.histories import Floats, Integers

FLOOR = 0.25  # of the target's mean rate
_MOST_STEPS = 8
_CHUNK = 1024  # pieces at a time, which keeps the products in the cache
_CONVERGED = 1.0  # a step's squared length, in standard errors
_RIDGE = 1e-9


@dataclass(frozen=True)
class Fit:
    terms: Terms
    response: Response
    coefficients: Floats
    intensity: Floats
    variance: Floats  # the intensity as the last step weighed it, never below the floor
    information: Floats  # with the penalty
    inverse: Floats

    @property
    def weights(self) -> Floats:
        return self.response.exposure / self.variance

    @property
    def residuals(self) -> Floats:
        return (self.response.hits - self.response.exposure * self.intensity) / self.variance

    def log_likelihood(self) -> float:
        floor = _floor(self.response)
        above, below = np.maximum(self.intensity, floor), np.minimum(self.intensity - floor, 0)
        at_hits, between = np.log(above) + below / floor, self.intensity + below**2 / (2 * floor)
        return float(self.response.hits @ at_hits - self.response.exposure @ between)


def fit(terms: Terms, response: Response, start: Fit | None = None, steps: int = _MOST_STEPS) -> Fit:
    """Fisher scoring, from the intensity of `start` or else from a constant one."""
    floor = _floor(response)
    variance = start.variance if start else np.full(len(response.hits), floor / FLOOR)
    coefficients = np.zeros(len(terms))
    for step in range(steps):
        information = gram(terms.x, response.exposure / variance) + terms.penalty
        inverse = invert(information)
        moved = inverse @ (terms.x @ (response.hits / variance)) - coefficients
        coefficients = coefficients + moved
        intensity = coefficients @ terms.x
        if moved @ information @ moved < _CONVERGED or step == steps - 1:
            break
        # Undamped steps can cycle where the intensity crosses the floor.
        variance = (
            np.maximum(intensity, floor) if step < 2 else np.sqrt(variance * np.maximum(intensity, floor))
        )
    return Fit(terms, response, coefficients, intensity, variance, information, inverse)


class LeastSquares:
    """Quick comparisons of the sub-models of a fit that keep its weights and its first `fixed` terms."""

    def __init__(self, full: Fit, fixed: int) -> None:
        information, score = full.information, full.information @ full.coefficients
        projection = information[fixed:, :fixed] @ invert(information[:fixed, :fixed])
        self._information = information[fixed:, fixed:] - projection @ information[:fixed, fixed:]
        self._score = score[fixed:] - projection @ score[:fixed]

    def explained(self, columns: Integers) -> float:
        """About twice the log-likelihood that these further terms add."""
        score = self._score[columns]
        return float(score @ invert(self._information[np.ix_(columns, columns)]) @ score)


def gram(x: Floats, weights: Floats) -> Floats:
    roots, total = np.sqrt(weights), np.zeros((len(x), len(x)))
    for start in range(0, len(weights), _CHUNK):
        weighed = x[:, start : start + _CHUNK] * roots[start : start + _CHUNK]
        total += weighed @ weighed.T
    return total


def invert(information: Floats) -> Floats:
    """The inverse, or as good as one where terms are collinear or never active."""
    diagonal = np.diag(information)
    scale = np.outer(*2 * [np.sqrt(np.where(diagonal > 0, diagonal, np.inf))])
    return np.linalg.inv(information / scale + _RIDGE * np.eye(len(scale))) / scale


def _floor(response: Response) -> float:
    return FLOOR * max(response.hits.sum(), 1.0) / response.exposure.sum()
