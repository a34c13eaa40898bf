"""A log's own scale of time, which makes milliseconds and years equally readable to the network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.events.batch import SECOND
from streamer.forecast.dtpp.mixtures import Floats
from streamer.forecast.sequences import Sequences
from streamer.forecast.waits import BINS, EVEN_SHAPE

RECENT = 3  # activities that an event's input names
CLOCKS = ("gap", "previous gap", "age", "position", "time of day", "time of week", "era")
_DAY = 86_400 * SECOND
_RANKS = np.linspace(0, 1, BINS)


@dataclass(frozen=True)
class Scales:
    """Bin 0 holds ties, and bin b the waits above `edges[b - 1]`, up to `edges[b]` seconds."""

    edges: Floats  # [BINS]
    shape: Floats  # [BINS, points] quantiles of the waits within each bin
    ages: Floats  # [BINS] the same kind of edges, for the time since a case began
    eras: Floats  # [2, points] times, and the share of cases begun by then

    @classmethod
    def fit(cls, cases: Sequences) -> Scales:
        gaps = np.sort(cases.gap_before(cases.observed))
        edges = _edges(gaps)
        groups = np.split(gaps, np.searchsorted(gaps, edges[:-1], "right"))
        points = np.linspace(0, 1, EVEN_SHAPE.shape[1])
        shape = [np.quantile(g if len(g) else edge, points) for g, edge in zip(groups, edges, strict=True)]
        ages = _edges(np.sort(cases.time - cases.started[cases.run]) / SECOND)
        return cls(edges, np.array(shape), ages, _eras(cases, gaps))

    def bin(self, gap: Floats) -> NDArray[np.int64]:
        return np.minimum(np.searchsorted(self.edges, gap), BINS - 1)

    def rank(self, gap: Floats) -> Floats:
        """A wait's place among the log's waits, from 0 for a tie to 1."""
        return _rank(gap, self.edges)

    def clocks(self, sequences: Sequences, events: NDArray[np.int64]) -> NDArray[np.float32]:
        """[events, CLOCKS], each from 0 to about 1."""
        run, position, time = sequences.run[events], sequences.position[events], sequences.time[events]
        started = sequences.started[run]
        clocks = np.empty((len(events), len(CLOCKS)), np.float32)
        clocks[:, 0] = self.rank(sequences.gap_before(events))
        clocks[:, 1] = self.rank(sequences.gap_before(events - (position > 0))) * (position > 0)
        clocks[:, 2] = _rank((time - started) / SECOND, self.ages)
        clocks[:, 3] = 1 - 8 / (8 + position + sequences.skipped[run])
        clocks[:, 4] = time % _DAY / _DAY
        clocks[:, 5] = time % (7 * _DAY) / (7 * _DAY)
        clocks[:, 6] = np.interp(started, *self.eras)
        return clocks


def recent_activities(
    sequences: Sequences, events: NDArray[np.int64], tokens: NDArray[Any], padding: int
) -> NDArray[np.int64]:
    """[events, RECENT]: each event's token and those before it. `tokens` has one per activity code."""
    back = np.arange(RECENT)
    recent = tokens[sequences.activity.take(events[:, None] - back, mode="clip")]
    return np.where(back <= sequences.position[events, None], recent, padding)


def _edges(ordered: Floats) -> Floats:
    """Bins are narrow where waits are many, and where they are long: those make most of the error."""
    positive = ordered[ordered > 0] if ordered.any() else np.ones(1)
    weights = np.minimum(positive, np.quantile(positive, 0.98))
    share = np.cumsum(0.6 / len(positive) + 0.4 * weights / weights.sum())
    return np.append(0.0, positive.take(np.searchsorted(share, _RANKS[1:]), mode="clip"))


def _eras(cases: Sequences, gaps: Floats) -> Floats:
    """Cases too new to have shown their slow waits share an era with older ones, as do all future cases."""
    starts = np.quantile(cases.started.astype(np.float64), _RANKS)
    watched = starts <= cases.time.max() - np.quantile(gaps, 0.9) * SECOND
    return np.array([starts, _RANKS])[:, : max(watched.sum(), 1)]


def _rank(seconds: Floats, edges: Floats) -> Floats:
    return np.interp(seconds, edges, _RANKS)
