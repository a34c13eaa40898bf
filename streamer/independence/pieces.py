"""The time at risk, cut into pieces on which the intensity is held constant.

Cuts fall at growing lags after each event, so they depend on the past alone and the likelihood of the
pieces is exact. Simultaneous events do not precede one another.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.independence.basis import CELLS, LagAxis
from streamer.independence.histories import Floats, Histories, Integers


@dataclass(frozen=True)
class Pieces:
    anchor: Integers  # the latest event before the piece
    lag: Floats  # from that event to the middle of the piece, had no further event cut it short
    exposure: Floats
    hits: Floats  # events of the target at the end of the piece

    def __len__(self) -> int:
        return len(self.anchor)

    def __getitem__(self, rows: NDArray[np.bool_]) -> Pieces:
        return Pieces(*(getattr(self, field.name)[rows] for field in fields(self)))

    def thinned(self, most: int) -> Pieces:
        """About `most` pieces: all that end in a hit, and a sample of the rest that stands for them."""
        empty = self.hits == 0
        if len(self) <= most:
            return self
        share = min(1.0, max(most - (~empty).sum(), most / 2) / max(empty.sum(), 1))
        kept = self[~empty | (np.random.default_rng(0).random(len(self), np.float32) < share)]
        return replace(kept, exposure=np.where(kept.hits == 0, kept.exposure / share, kept.exposure))


def cut_pieces(
    histories: Histories, modelled: NDArray[np.bool_], target: int, axis: LagAxis
) -> tuple[Histories, Pieces]:
    """The pieces, and the events that anchor them: those `modelled`, and those that start a time at risk."""
    patience = max(histories.patience(), axis.support)
    starts = histories.firsts() | (np.diff(histories.time, prepend=0.0) > patience)
    ends = np.append(starts[1:], True)
    stops = np.minimum(histories.time[ends] + patience, histories.stop[histories.case[ends]])
    kept = starts | modelled[histories.activity]
    events, spell = histories.where(kept), (np.cumsum(starts) - 1)[kept]

    anchors = np.flatnonzero((np.diff(spell, append=-1) != 0) | (np.diff(events.time, append=np.inf) != 0))
    hits = np.diff(np.cumsum(events.activity == target)[anchors], append=0)
    time, spell = events.time[anchors], spell[anchors]
    goes_on = np.diff(spell, append=-1) == 0
    gap = np.where(goes_on, np.diff(time, append=0.0), stops[spell] - time)

    steps = np.arange(int(axis.warp(gap.max()) / axis.step) + 3) * axis.step
    cuts, middles = axis.unwarp(steps), axis.unwarp(steps + axis.step / 2)
    counts = np.searchsorted(cuts, gap)
    owner = np.repeat(np.arange(len(anchors)), counts)
    bounds = np.cumsum(counts)
    place = np.arange(len(owner)) - (bounds - counts)[owner]
    piece_hits = np.zeros(len(owner))
    piece_hits[bounds[goes_on] - 1] = hits[goes_on]
    exposure = np.minimum(cuts[place + 1], gap[owner]) - cuts[place]
    return events, Pieces(anchors[owner], middles[place], exposure, piece_hits)


def filtered(events: Histories, pieces: Pieces, slot: Integers, tables: Floats, axis: LagAxis) -> Floats:
    """[slots, functions, pieces]: each function of `tables` summed over the past events in its slot."""
    sums = np.zeros((len(tables), tables.shape[2], len(pieces)))
    _add_past(
        sums, tables, slot[events.activity], events.case, events.time, pieces.anchor, pieces.lag,
        axis.finest, axis.support, CELLS / axis.length,
    )  # fmt: skip
    return sums


@compiled
def _add_past(
    sums: Floats,
    tables: Floats,
    slot: Integers,
    case: Integers,
    time: Floats,
    anchors: Integers,
    lags: Floats,
    finest: float,
    support: float,
    cells_per_unit: float,
) -> None:
    for piece in range(len(anchors)):
        anchor = event = anchors[piece]
        while event >= 0 and case[event] == case[anchor]:
            lag = time[anchor] - time[event] + lags[piece]
            if lag > support:
                break
            if slot[event] >= 0:
                cell = min(int(np.log(1.0 + lag / finest) * cells_per_unit), CELLS - 1)
                for function in range(tables.shape[2]):
                    sums[slot[event], function, piece] += tables[slot[event], cell, function]
            event -= 1
