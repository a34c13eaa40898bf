"""Corrects a model's confidence by how its recent forecasts turned out."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.forecast.ledger import SIZE, Outcomes
from streamer.forecast.protocol import LEVELS, P50, P90, Prediction

CONFIDENCE = np.array([0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 1.0])  # knots on the top probability
CONFIDENCE_TRUST = 20.0  # outcomes per knot for which the starting correction counts

# A place is a fractional index into LEVELS. A cell is one of STEPS parts of the stretch between two levels,
# with one more cell below the first level and one above the last.
STEPS = 8
PLACES = np.arange(len(LEVELS), dtype=float)
_CELL_TOPS = np.append(np.arange((len(LEVELS) - 1) * STEPS + 1) / STEPS, len(LEVELS) - 1)
_CELL_SHARES = np.diff(np.append(np.interp(_CELL_TOPS[:-1], PLACES, LEVELS), 1.0), prepend=0.0)
WAIT_TRUST = 50.0
ROUNDS = 4
MEDIAN_SLACK = 0.01  # how much of its accuracy the median may give up


class Correction(msgspec.Struct, frozen=True):
    shifts: list[float]  # added to the top probability at each knot
    places: list[float]  # where in the model's quantiles each of LEVELS truly lies


class Calibration:
    def __init__(self) -> None:
        self._top = np.zeros(SIZE, np.int64)
        self._confidence = np.zeros(SIZE)
        self._wait = np.zeros((SIZE, len(LEVELS)))
        self._random = np.random.default_rng(0)
        self._active = False
        self._shifts = self._first_shifts = np.zeros(len(CONFIDENCE))
        self._places = self._first_places = PLACES

    @property
    def correction(self) -> Correction | None:
        return Correction(self._shifts.tolist(), self._places.tolist()) if self._active else None

    def start_from(self, correction: Correction) -> None:
        self._shifts = self._first_shifts = np.array(correction.shifts)
        self._places = self._first_places = np.array(correction.places)
        self._active = True

    def apply(self, prediction: Prediction) -> Prediction:
        """The order of the activities never changes."""
        if not (self._active and prediction.support):
            return prediction
        top = prediction.next.argmax(axis=1)
        chances = _shift_top(prediction.next, top, CONFIDENCE, self._shifts)
        return replace(prediction, next=chances, wait=_quantiles_at(prediction.wait, self._places))

    def median(self, prediction: Prediction) -> NDArray[np.float64]:
        return _quantiles_at(prediction.wait, self._places[P50 : P50 + 1])[:, 0]

    def note(self, prediction: Prediction, rows: NDArray[np.int64], entries: NDArray[np.int64]) -> None:
        chances = prediction.next[rows]
        top = chances.argmax(axis=1)
        self._top[entries], self._confidence[entries] = top, chances[np.arange(len(rows)), top]
        self._wait[entries] = prediction.wait[rows]

    def fit(self, outcomes: Outcomes) -> None:
        """An outcome that could only be here by being quick also stands for its slower peers."""
        quantiles = self._wait[outcomes.entry]
        draws = self._random.random(len(quantiles))
        cell, reach = _cells(quantiles, outcomes.wait, outcomes.age, draws, LEVELS)
        reached = np.cumsum(_CELL_SHARES)[reach]
        weight = outcomes.weight * reached**2
        self._shifts = self._fit_shifts(outcomes, weight * reached**2)
        self._places = _spare_median(self._fit_places(cell, reach, weight), quantiles, outcomes.wait, weight)
        self._active = True

    def _fit_shifts(self, outcomes: Outcomes, weight: NDArray[np.float64]) -> NDArray[np.float64]:
        confidence = self._confidence[outcomes.entry]
        surprise = (self._top[outcomes.entry] == outcomes.next) - confidence
        place = np.interp(confidence, CONFIDENCE, np.arange(len(CONFIDENCE)))
        lower = np.minimum(place.astype(np.int64), len(CONFIDENCE) - 2)
        knots = np.append(lower, lower + 1)
        near = np.append(weight * (lower + 1 - place), weight * (place - lower))
        total = np.bincount(knots, near * np.tile(surprise, 2), len(CONFIDENCE))
        count = np.bincount(knots, near, len(CONFIDENCE))
        return (total + CONFIDENCE_TRUST * self._first_shifts) / (count + CONFIDENCE_TRUST)

    def _fit_places(
        self, cell: NDArray[Any], reach: NDArray[Any], weight: NDArray[Any]
    ) -> NDArray[np.float64]:
        """EM for data cut off on the right: each round adds the outcomes that must still be on their way."""
        seen, cut = (np.bincount(cells, weight, len(_CELL_SHARES)) for cells in (cell, reach))
        shares = _CELL_SHARES
        for _ in range(ROUNDS):
            missing = np.append(0.0, np.cumsum(cut / np.cumsum(shares))[:-1]) * shares
            counts = seen + missing + 1e-3 * _CELL_SHARES
            shares = counts / counts.sum()
        places = np.interp(LEVELS, np.cumsum(shares), _CELL_TOPS)
        places[P90 + 2 :] = np.maximum(places, PLACES)[P90 + 2 :]  # the far tail is seen too late to shorten
        return self._first_places + (places - self._first_places) * weight.sum() / (weight.sum() + WAIT_TRUST)


def _spare_median(
    places: NDArray[np.float64], quantiles: NDArray[Any], waits: NDArray[Any], weight: NDArray[Any]
) -> NDArray[np.float64]:
    """Move the median only as far as leaves its absolute error about the same."""
    tried = P50 + (places[P50] - P50) * np.linspace(0, 1, 5)
    errors = weight @ np.abs(_quantiles_at(quantiles, tried) - waits[:, None])
    median = tried[np.flatnonzero(errors <= errors[0] * (1 + MEDIAN_SLACK))[-1]]
    return np.concatenate([np.minimum(places[:P50], median), [median], np.maximum(places[P50 + 1 :], median)])


@compiled
def _quantiles_at(quantiles: Any, places: Any) -> Any:
    result = np.empty((len(quantiles), len(places)))
    for row in range(len(quantiles)):
        for k in range(len(places)):
            lower = min(int(places[k]), quantiles.shape[1] - 2)
            low, high = quantiles[row, lower], quantiles[row, lower + 1]
            result[row, k] = min(low + (places[k] - lower) * (high - low), high)
    return result


@compiled
def _shift_top(chances: Any, tops: Any, knots: Any, shifts: Any) -> Any:
    result = np.empty_like(chances)
    for row in range(len(chances)):
        top, second, rest, knot = chances[row, tops[row]], np.float32(0), np.float32(0), 0
        for k in range(chances.shape[1]):
            other = chances[row, k] if k != tops[row] else np.float32(0)
            second, rest = max(second, other), rest + other
        while knot < len(knots) - 2 and top > knots[knot + 1]:
            knot += 1
        part = (top - knots[knot]) / (knots[knot + 1] - knots[knot])
        wanted = top + shifts[knot] + part * (shifts[knot + 1] - shifts[knot])
        # It stays ahead of the runner-up, and leaves the others at least a quarter of what they had.
        wanted = (
            min(max(wanted, min(top, 1.001 * second / (second + rest))), 1 - rest / 4)
            if rest > 1e-30
            else top
        )
        scale = np.float32(max(1 - wanted, rest / 4) / max(rest, 1e-30))
        for k in range(chances.shape[1]):
            result[row, k] = chances[row, k] * scale
        result[row, tops[row]] = wanted
    return result


@compiled
def _cell(quantiles: Any, seconds: float, draw: float, levels: Any) -> int:
    """A wait that equals several quantiles gets a cell drawn from among theirs."""
    below = through = 0
    for quantile in quantiles:
        below += quantile < seconds * (1 - 1e-6)
        through += quantile <= seconds * (1 + 1e-6)
    if through > below:
        low = (levels[below - 1] + levels[below]) / 2 if below > 0 else 0.0
        high = (levels[through - 1] + levels[through]) / 2 if through < len(levels) else 1.0
        scale, value = levels, low + draw * (high - low)
        below = 0
        while below < len(levels) and levels[below] < value:
            below += 1
    else:
        scale, value = quantiles, seconds
    if below == 0 or below == len(levels):
        return 0 if below == 0 else (len(levels) - 1) * STEPS + 1
    part = (value - scale[below - 1]) / (scale[below] - scale[below - 1])
    return (below - 1) * STEPS + 1 + min(int(part * STEPS), STEPS - 1)


@compiled
def _cells(quantiles: Any, waits: Any, ages: Any, draws: Any, levels: Any) -> tuple[Any, Any]:
    cell, reach = np.empty(len(waits), np.int64), np.empty(len(waits), np.int64)
    for row in range(len(waits)):
        cell[row] = _cell(quantiles[row], waits[row], draws[row], levels)
        reach[row] = max(_cell(quantiles[row], ages[row], 1.0, levels), cell[row])
    return cell, reach
