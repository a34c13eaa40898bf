"""Which likenesses between two histories go with a like outcome, measured on a memory bank itself.

The weekday decides everything in one process and nothing in another, and so may an attribute. No pretrained
weight can know which, so the network is told. For each distance it gets its spread, its correlation and its
ridge coefficient with unlike activities and with unlike waits, and whether it is a number's or a change's.
"""

from typing import Any

import numpy as np

from streamer.attention.match import Keys, Points, distances
from streamer.attention.simd import LANES, load, spread, store, total
from streamer.compiled import compiled, inlined
from streamer.forecast.fep.attributes import FieldState, coordinate_of
from streamer.forecast.fep.banks import ATTRIBUTE_AXES, STATISTICS, Banks
from streamer.forecast.fep.features import HISTORY_DISTANCES, PERIODS

_LEAST_SURVEYED = 8  # transitions
_PROBES, _PARTNERS = 192, 64
_RIDGE, _LEAST_SPREAD = 0.2, 0.02
_HALF_BELIEVED = 30  # effects measured on so many keys are halved


@compiled
def due_for_survey(table: Any, limit: int) -> list[int]:
    """Which likenesses matter changes far more slowly than the outcomes do."""
    return [
        activity
        for activity, bank in enumerate(table)
        if bank.size >= _LEAST_SURVEYED
        and bank.offered - bank.surveyed > min(bank.surveyed * 3 // 2, 24 * limit)
    ]


def survey(banks: Banks, activity: int, fields: FieldState) -> None:
    """Measure a bank's relevance, and choose the attribute axes that it compares."""
    bank = banks.table[activity]
    start, size = int(bank["start"]), int(bank["size"])
    if size < _LEAST_SURVEYED:
        return
    offered = _attribute_coordinates(banks.attributes, start, int(bank["held"]), fields)
    covariance = _covariance(banks.keys, offered, start, size)
    deviation = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(deviation + _LEAST_SPREAD, deviation + _LEAST_SPREAD)
    between, with_outcome = correlation[:-2, :-2], correlation[:-2, -2:]
    ridge = np.linalg.solve(between + _RIDGE * np.eye(len(between)), with_outcome)
    statistics = np.zeros((len(between), STATISTICS))
    statistics[:, 0] = 2 * deviation[:-2]
    statistics[:, 1:5] = np.arcsinh(10 * np.hstack([with_outcome, ridge])) * size / (size + _HALF_BELIEVED)
    bank["relevance"][:HISTORY_DISTANCES] = statistics[:HISTORY_DISTANCES]
    if len(offered):
        of_attributes = statistics[HISTORY_DISTANCES:]
        of_attributes[2 * fields.labels :: 2, 5] = of_attributes[1::2, 6] = 1
        _choose_axes(banks, bank, of_attributes, offered)
    bank["surveyed"] = bank["offered"]
    bank["version"] += 1


def _choose_axes(banks: Banks, bank: Any, statistics: Any, offered: Any) -> None:
    worth = statistics[:, 1:5].clip(0).sum(1)
    chosen = np.argsort(-worth, kind="stable")[: min(ATTRIBUTE_AXES, np.count_nonzero(worth))]
    columns = slice(bank["start"], bank["start"] + bank["held"])
    bank["axes"], bank["relevance"][HISTORY_DISTANCES:], banks.keys.attributes[:, columns] = -1, 0, 0
    bank["axes"][: len(chosen)] = chosen
    bank["relevance"][HISTORY_DISTANCES:][: len(chosen)] = statistics[chosen]
    banks.keys.attributes[: len(chosen), columns] = offered[chosen]


@compiled
def _attribute_coordinates(attributes: Any, start: int, count: int, fields: FieldState) -> Any:
    by_key, coordinates = attributes.T, np.empty((2 * len(attributes), count), np.float32)
    for axis in range(len(coordinates)):
        for key in range(count):
            coordinates[axis, key] = coordinate_of(fields, by_key, start + key, axis)
    return coordinates


@compiled
def _covariance(keys: Keys, attributes: Any, start: int, size: int) -> Any:
    """Of the distances from a probe to its partners, and then of how their activities and waits differ.

    Not by NumPy's matrix product, whose threads would go on spinning beside the engine's.
    """
    count, width = min(_PROBES, size), min(_PARTNERS, size // 2)
    axes, padded = HISTORY_DISTANCES + len(attributes) + 2, -(-width // LANES) * LANES
    pairs, sums = np.zeros((axes, padded), np.float32), np.zeros((axes, axes, LANES), np.float32)
    history = Keys(keys.coordinates, keys.sets, keys.attributes[:0], keys.vectors, keys.label, keys.bin)
    coordinates = np.empty((1, len(keys.coordinates)), np.float32)
    point = Points(coordinates, np.empty((1, len(keys.sets)), np.int64), coordinates)
    starts = np.empty(1, np.int64)
    for row in range(count):
        probe, first = row * size // count, row * 7919 % (size - width + 1)
        if first <= probe < first + width:  # no key is its own partner
            first = probe + 1 if probe + width < size else probe - width
        key, starts[0] = start + probe, start + first
        for axis in range(len(keys.coordinates)):
            point.coordinates[0, axis] = keys.coordinates[axis, key]
        for axis in range(len(keys.sets)):
            point.sets[0, axis] = keys.sets[axis, key]
        apart = distances(point, history, PERIODS, starts, padded)
        for at in range(0, apart.size, LANES):
            store(pairs, at, load(apart, at))
        for axis in range(len(attributes)):
            for j in range(width):
                gap = abs(attributes[axis, np.uint64(first + j)] - attributes[axis, probe])
                pairs[HISTORY_DISTANCES + axis, j] = min(gap, np.float32(1))
        for j in range(width):
            pairs[-2, j] = keys.label[start + first + j] != keys.label[key]
            pairs[-1, j] = min(abs(keys.bin[start + first + j] - keys.bin[key]), 8) / 8
        _add_products(pairs, width, sums)
    covariance = np.empty((axes, axes))
    for i in range(axes):
        for j in range(i + 1):
            covariance[i, j] = covariance[j, i] = total(load(sums, (i * axes + j) * LANES)) / (count * width)
    return covariance


@inlined
def _add_products(rows: Any, width: int, sums: Any) -> None:
    """Centre the first `width` of each row, and add the products of each two rows to `sums`, lane by lane."""
    axes, padded = rows.shape
    for i in range(axes):
        for column in range(width, padded):
            rows[i, column] = 0
        lanes = spread(0)
        for at in range(i * padded, (i + 1) * padded, LANES):
            lanes = lanes + load(rows, at)
        mean = total(lanes) / np.float32(width)
        for column in range(width):
            rows[i, column] -= mean
    for i in range(axes):
        for j in range(i + 1):
            products = load(sums, (i * axes + j) * LANES)
            for at in range(0, padded, LANES):
                products = products + load(rows, i * padded + at) * load(rows, j * padded + at)
            store(sums, (i * axes + j) * LANES, products)
