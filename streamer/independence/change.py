"""The monitor's second stage: which source's kernel changed, and how.

One model covers the reference period and the live window. Each suspect has a kernel that holds
throughout and a second one that holds in the window alone. The local-independence test of that second
kernel says whether the dependence changed, and the suspects' rivalry for it says who is a bystander.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamer.events.batch import SECOND
from streamer.independence.basis import LagAxis, Spline
from streamer.independence.design import Design, Terms
from streamer.independence.fit import Fit, fit
from streamer.independence.histories import Histories
from streamer.independence.kernel import GRID, Kernel, main_cells, placed
from streamer.independence.screen import Suspicion
from streamer.independence.trials import UPPER
from streamer.independence.wald import at_optimum, one_step, wald

CONFIRMING_P = 1e-3
_SECOND_SOURCE_P = 1e-6
_TWIN_MARGIN = 2.0  # log-likelihood within which two sources cannot be told apart
_CLEAR = 3.0  # standard errors
_MOST_EVENTS, _MOST_PIECES = 30_000, 16_000


@dataclass(frozen=True)
class Level:
    """Extra events of the target for each source event, over the lags that changed."""

    value: float
    error: float
    kernel: Kernel

    @property
    def clear(self) -> bool:
        return abs(self.value) > _CLEAR * self.error


@dataclass(frozen=True)
class Change:
    source: str
    target: str
    given: list[str]
    p_value: float
    lags: tuple[float, float]
    before: Level
    after: Level
    moved: bool  # the opposite change took place at other lags

    @property
    def kind(self) -> str:
        """Whichever side is small beside the other, or cannot be told from zero, counts as no dependence."""
        rose = self.after.value > self.before.value
        low, high = (self.before, self.after) if rose else (self.after, self.before)
        if self.moved:
            return "dependence_changed"
        if not low.clear or abs(low.value) <= abs(high.value) / 3:
            return "dependence_appeared" if rose else "dependence_vanished"
        if not high.clear or abs(high.value) <= abs(low.value) / 3:
            return "dependence_vanished" if rose else "dependence_appeared"
        return "dependence_changed"


def support_of(band: int) -> int:
    """Microseconds; well past the band, so that a dependence that only moved is still seen."""
    return 8 * int(UPPER[band])


def explain(histories: Histories, suspicion: Suspicion) -> list[Change]:
    """The changes that account for a flagged shift; none if the test does not bear it out."""
    model = _ChangeModel(histories.sample(_MOST_EVENTS), suspicion)
    gains = {source: model.gain(source) for source in model.suspects}
    best = max(gains, key=gains.__getitem__)
    if (p_value := model.p_value(best, model.unchanged)) > CONFIRMING_P:
        return []
    twins = [source for source in gains if gains[source] >= gains[best] - _TWIN_MARGIN]
    others = [source for source in gains if source not in twins]
    changes = [model.describe(source, others, p_value) for source in twins]
    if suspicion.source in others:
        beside_best = model.p_value(suspicion.source, model.changed[best])
        if beside_best < _SECOND_SOURCE_P:
            rest = [source for source in gains if source != suspicion.source]
            changes.append(model.describe(suspicion.source, rest, beside_best))
    return changes


class _ChangeModel:
    def __init__(self, histories: Histories, suspicion: Suspicion) -> None:
        self.names, self.target, self.sign = histories.names, suspicion.target, 1 if suspicion.rose else -1
        self.suspects = [suspicion.source, *suspicion.rivals]
        self.opener = histories.opener()
        upper = UPPER[suspicion.band] / SECOND
        self.axis = axis = LagAxis(upper / 128, support_of(suspicion.band) / SECOND)
        peaks = np.linspace(0, axis.length, 11)
        self.spline = Spline.with_knots(axis, peaks[1:-1], 1)
        lowest = upper / 24 if suspicion.band else 0
        self.near = np.flatnonzero((axis.unwarp(peaks) >= lowest) & (axis.unwarp(peaks) <= 3 * upper))
        splines = dict.fromkeys([self.target, *self.suspects], self.spline)
        reference, start = (
            (time - suspicion.clock) / SECOND for time in (suspicion.reference, suspicion.start)
        )
        self.design = Design(histories, self.target, axis, splines, {}, _MOST_PIECES, reference)
        self.live = (self.design.time >= start).astype(float)
        self.unchanged = fit(self._background(self.suspects, True), self.design.response)
        self.changed: dict[int, Fit] = {}

    def gain(self, source: int) -> float:
        """The log-likelihood when only this source's kernel changes."""
        terms = Terms.join([self.unchanged.terms, self._change_near_band(source)])
        self.changed[source] = fit(terms, self.design.response, self.unchanged)
        return self.changed[source].log_likelihood()

    def p_value(self, source: int, null: Fit) -> float:
        grid = self.spline.table[GRID][:, self.near]
        return wald(one_step(null, self._change_near_band(source)), grid).p_value

    def describe(self, source: int, given: list[int], p_value: float) -> Change:
        background, kernel = self._background(given, source != self.opener), self.design.kernels[source]
        terms = Terms.join([background, kernel.times(1 - self.live), kernel.times(self.live)])
        estimate = at_optimum(fit(terms, self.design.response, self.changed[source]))
        before, after = (placed(self.spline, len(background) + at, len(terms)) for at in (0, len(kernel)))
        widths = np.diff(self.axis.edges)
        near_band = self.spline.table[:, self.near].sum(axis=1, keepdims=True) > 0.5
        cells = main_cells(self.axis, estimate, (after - before) * near_band, self.sign, 0.98)
        levels = [
            Level(
                *map(float, estimate.of(widths[cells] @ curve[cells])), Kernel.of(self.axis, estimate, curve)
            )
            for curve in (before, after)
        ]
        opposite = main_cells(self.axis, estimate, after - before, -self.sign, 0.98)
        back, error = estimate.of(widths[opposite] @ (after - before)[opposite])
        moved = -self.sign * back > max(_CLEAR * error, abs(levels[1].value - levels[0].value) / 2)
        lags = float(self.axis.edges[cells.start]), float(self.axis.edges[cells.stop])
        given_names = [self.names[code] for code in (self.target, *given)]
        return Change(self.names[source], given_names[0], given_names, p_value, lags, *levels, bool(moved))

    def _background(self, sources: list[int], by_age: bool) -> Terms:
        """The target's baseline may change too: that is no change in a dependence."""
        steady = self.design.background([self.target, *sources], 1, by_age)
        return Terms.join([steady, Terms.unpenalised(self.live[None])])

    def _change_near_band(self, source: int) -> Terms:
        kernel = self.design.kernels[source]
        return Terms(kernel.x[self.near] * self.live, kernel.penalty[np.ix_(self.near, self.near)])
