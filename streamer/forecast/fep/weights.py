"""Stored weights: reading those of every format, and laying them out for the compiled loops."""

from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from streamer.attention.dense import packed
from streamer.attention.match import HEADS
from streamer.attention.simd import aligned
from streamer.errors import StreamerError
from streamer.forecast.fep.banks import DISTANCES, STATISTICS
from streamer.forecast.fep.config import (
    BLUR,
    BLURS,
    FREQUENCIES,
    NEXT_SOURCES,
    SCALES,
    WAIT_SOURCES,
    FepConfig,
)
from streamer.forecast.fep.cpu import DecoderLayers, EncoderLayers
from streamer.forecast.folder import Folder

Arrays = dict[str, NDArray[np.float32]]

WEIGHTS_FILE = "weights.safetensors"
FORMAT = 2
CLOSED = -30.0  # a logit that gives its input no say


def config_of(network: Any, design: str) -> dict[str, Any]:
    """What a folder's `config` says of its weights."""
    return {"design": design, "weights_format": FORMAT, "network": asdict(network.config)}


def read_weights(folder: Folder) -> tuple[FepConfig, Arrays]:
    version, stored = folder.config.get("weights_format", 1), folder.config["network"]
    if version > FORMAT:
        raise StreamerError(
            f"The FEP weights are in format {version}, and this streamer reads up to {FORMAT}. "
            "Upgrade streamer."
        )
    arrays = safetensors.numpy.load(folder.files[WEIGHTS_FILE])
    if version == 1:
        # They were trained on larger banks, and on streams too short to show how good the linear model gets.
        config = FepConfig(**stored | {"bank_limit": 1024, "linear_share": 0.7})
        return config, _from_format_1(arrays, config)
    config = FepConfig(**stored)
    if {name: array.shape for name, array in arrays.items()} != config.shapes:
        raise StreamerError("The FEP weights do not have the sizes that their model.json gives.")
    return config, arrays


def _from_format_1(old: Arrays, config: FepConfig) -> Arrays:
    """The same function in today's shapes: the inputs that have been added since get no say."""
    new = {name: np.zeros(shape, np.float32) for name, shape in config.shapes.items()}

    def grid(shape: tuple[int, int], *within: int) -> NDArray[np.int64]:
        return np.arange(shape[0] * shape[1]).reshape(shape)[: within[0], : within[1]].ravel()

    def after(count: int, start: int, name: str, axis: int) -> NDArray[np.int64]:
        return start + np.arange(old[name].shape[axis] - count)

    situation = np.arange(13)
    wait_gates = grid((BLURS, WAIT_SOURCES), BLURS, 8)
    rows = {
        "distance_role": np.arange(32),
        "emphasis": grid((HEADS, DISTANCES), HEADS, 32),
        "query": grid((HEADS, len(new["query.bias"]) // HEADS), HEADS, 16),
        "activity.plan": np.r_[:10, after(10, NEXT_SOURCES, "activity.plan.bias", 0)],
        "wait.plan": np.r_[wait_gates, after(len(wait_gates), BLURS * WAIT_SOURCES, "wait.plan.bias", 0)],
    }
    columns = {
        "survey.weight": np.r_[grid((DISTANCES, STATISTICS), 32, 5), DISTANCES * STATISTICS + situation],
        "distance_survey.weight": np.r_[:5, STATISTICS + situation],
        "activity.read.weight": np.r_[:10, after(10, NEXT_SOURCES, "activity.read.weight", 1)],
    }
    for name, array in old.items():
        new[name].fill(CLOSED if name in ("emphasis.bias", "activity.plan.bias", "wait.plan.bias") else 0)
        kept = rows.get(name.removesuffix(".weight").removesuffix(".bias"), slice(None))
        new[name][(kept, columns[name]) if name in columns else kept] = array
    return new


def layers_of(config: FepConfig, arrays: Arrays) -> tuple[EncoderLayers, DecoderLayers]:
    blocks, width = [f"encoder.blocks.{i}." for i in range(config.layers)], config.width

    def layer(name: str, outputs: slice = slice(None)) -> NDArray[np.float32]:
        return packed(arrays[f"{name}.weight"][outputs], arrays[f"{name}.bias"][outputs])

    def stacked(name: str, outputs: slice = slice(None)) -> NDArray[np.float32]:
        return aligned(np.stack([layer(block + name, outputs) for block in blocks]))

    norms = [block + norm for block in blocks for norm in ("attention_norm", "feed_norm")] + ["encoder.norm"]
    encoder = EncoderLayers(
        SCALES,
        packed(np.tile(FREQUENCIES.T, (2, 1)) / (2 * np.pi), np.repeat([0, 0.25], FREQUENCIES.shape[1])),
        layer("embed"),
        np.array([[arrays[f"{norm}.weight"], arrays[f"{norm}.bias"]] for norm in norms]),
        stacked("project", slice(width)),
        stacked("project", slice(width, None)),
        stacked("merge"),
        stacked("expand"),
        stacked("contract"),
        layer("key"),
    )
    decoder = DecoderLayers._make(
        [
            *map(layer, ("survey", "distance_survey")),
            arrays["distance_role"],
            *map(layer, ("distance_emphasis", "intent", "emphasis", "query", "findings", "activity.plan")),
            packed(arrays["activity.read.weight"]),
            *map(layer, ("activity.judge.1", "activity.judge.3", "wait.plan")),
            packed(np.concatenate(BLUR).T),
            packed(BLUR[1].T),
        ]
    )
    return encoder, decoder
