"""Which likenesses between two histories go with a like outcome, measured on the context itself.

The weekday decides everything in one process and nothing in another. No pretrained weight can know which,
so the network is told.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.attention.match import Keys, measure
from streamer.compiled import vectorised
from streamer.forecast.fep.traits import DISTANCES, PERIODS

# Per distance: its spread, then for activity and for wait its correlation and its ridge coefficient.
STATISTICS = 5
_PROBES, _PARTNERS = 192, 64


def relevance_of(keys: Keys) -> NDArray[np.float32]:
    """[DISTANCES, STATISTICS], shrunk towards 0 when there are few keys."""
    if keys.size < 8:
        return np.zeros((DISTANCES, STATISTICS), np.float32)
    pairs = _centred_pairs(keys, PERIODS)
    covariance = (pairs @ pairs.T).astype(np.float64) / pairs.shape[1]
    spread = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(spread + 0.02, spread + 0.02)
    between, with_outcome = correlation[:DISTANCES, :DISTANCES], correlation[:DISTANCES, DISTANCES:]
    ridge = np.linalg.solve(between + 0.2 * np.eye(DISTANCES), with_outcome)
    effects = np.arcsinh(10 * np.hstack([with_outcome, ridge])) * keys.size / (keys.size + 30)
    return np.column_stack([2 * spread[:DISTANCES], effects]).astype(np.float32)


@vectorised
def _centred_pairs(keys: Keys, periods: Any) -> Any:
    """For pairs of keys, their distances and then how their activities and waits differ."""
    probes, partners = min(_PROBES, keys.size), min(_PARTNERS, keys.size // 2)
    pairs = np.empty((DISTANCES + 2, probes * partners), np.float32)
    block = np.empty((DISTANCES + 2, partners), np.float32)
    for i in range(probes):
        probe = i * keys.size // probes
        start = i * 7919 % (keys.size - partners + 1)
        if start <= probe < start + partners:  # a key must not be its own partner
            start = probe + 1 if probe + partners < keys.size else probe - partners
        own = keys.coordinates[:, probe].copy(), keys.sets[:, probe].copy()
        measure(own[0], own[1], keys, periods, start, start + partners, block)
        for j in range(partners):
            block[DISTANCES, j] = keys.label[start + j] != keys.label[probe]
            block[DISTANCES + 1, j] = min(abs(keys.bin[start + j] - keys.bin[probe]), 8) / 8
        for axis in range(DISTANCES + 2):
            row, out, total = block[axis], pairs[axis, i * partners :], np.float32(0)
            for j in range(partners):
                total += row[j]
            for j in range(partners):
                out[j] = row[j] - total / np.float32(partners)
    return pairs
