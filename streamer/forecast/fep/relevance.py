"""Which likenesses between two histories go with a like outcome, measured on the context itself.

The weekday decides everything in one process and nothing in another. No pretrained weight can know which,
so the network is told.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from streamer.attention.match import Keys, Points, distances
from streamer.forecast.fep.traits import DISTANCES, PERIODS

# Per distance: its spread, then for activity and for wait its correlation and its ridge coefficient.
STATISTICS = 5
_PROBES, _PARTNERS = 192, 64
_LAGS, _NEWEST = np.array([(1, 2, 3), (5, 8, 12), (20, 30, 45), (70, 110, 170)]), 384
PERSISTENCE = 2 * len(_LAGS)


def relevance_of(keys: Keys) -> NDArray[np.float32]:
    """[DISTANCES, STATISTICS], shrunk towards 0 when there are few keys."""
    if keys.size < 8:
        return np.zeros((DISTANCES, STATISTICS), np.float32)
    # In torch, since NumPy's BLAS threads would go on spinning on the cores that torch's need.
    pairs = torch.from_numpy(_pairs(keys))
    pairs = (pairs - pairs.mean(2, keepdim=True)).flatten(1)
    covariance = (pairs @ pairs.T).double().numpy() / pairs.shape[1]
    spread = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(spread + 0.02, spread + 0.02)
    between, with_outcome = correlation[:DISTANCES, :DISTANCES], correlation[:DISTANCES, DISTANCES:]
    ridge = np.linalg.solve(between + 0.2 * np.eye(DISTANCES), with_outcome)
    effects = np.arcsinh(10 * np.hstack([with_outcome, ridge])) * keys.size / (keys.size + 30)
    return np.column_stack([2 * spread[:DISTANCES], effects]).astype(np.float32)


def persistence_of(keys: Keys, newest_first: NDArray[np.int64]) -> NDArray[np.float32]:
    """[PERSISTENCE]: how outcomes correlate with those a few transitions earlier, which shows drift."""
    label, bin = keys.label[newest_first], keys.bin[newest_first]
    by_chance = np.square(np.bincount(label) / len(label)).sum()
    shares = np.bincount(bin) / len(bin)
    wait = (shares.cumsum() - shares / 2 - 0.5)[bin]  # ranks, centred
    newer = np.arange(min(len(label), _NEWEST))
    older = newer + _LAGS[..., None]
    paired = older < len(label)
    alike = label.take(older, mode="clip") == label[newer], wait.take(older, mode="clip") * wait[newer]
    correlations = np.stack([(alike[0] - by_chance) / (1.02 - by_chance), alike[1] / (wait.var() + 0.005)])
    return np.arcsinh(10 * (correlations * paired).sum((2, 3)) / (paired.sum((1, 2)) + 60)).ravel()


def _pairs(keys: Keys) -> NDArray[np.float32]:
    """[DISTANCES + 2, probes, partners]: their distances, then how their activities and waits differ."""
    count, width = min(_PROBES, keys.size), min(_PARTNERS, keys.size // 2)
    probes = np.arange(count) * keys.size // count
    starts = np.arange(count) * 7919 % (keys.size - width + 1)
    beside = np.where(probes + width < keys.size, probes + 1, probes - width)
    starts = np.where(
        (starts <= probes) & (probes < starts + width), beside, starts
    )  # no key is its own partner
    partners = starts[:, None] + np.arange(width)
    points = Points(keys.coordinates.T[probes], keys.sets.T[probes])
    pairs = np.empty((DISTANCES + 2, count, width), np.float32)
    pairs[:DISTANCES] = distances(points, keys, PERIODS, starts, width).transpose(1, 0, 2)
    pairs[DISTANCES] = keys.label[partners] != keys.label[probes, None]
    pairs[DISTANCES + 1] = np.minimum(np.abs(keys.bin[partners] - keys.bin[probes, None]), 8) / 8
    return pairs
