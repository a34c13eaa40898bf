"""The sizes and the fixed tables of FEP's network, which its torch and its compiled form share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamer.attention.match import BIN_HEADS, HEADS, LABEL_HEADS
from streamer.attention.pool import CacheShape
from streamer.forecast.fep.banks import DISTANCES, KEY_WIDTH, STATISTICS
from streamer.forecast.fep.features import Feature
from streamer.forecast.fep.queries import SITUATION
from streamer.forecast.fep.recency import RECENCY
from streamer.forecast.waits import BINS

NEXT_VIEWS, WAIT_VIEWS = LABEL_HEADS + 1, BIN_HEADS + 1  # the attention heads, and then the linear model
NEXT_SOURCES, WAIT_SOURCES = NEXT_VIEWS + 6, WAIT_VIEWS + 5
CLUES = NEXT_SOURCES + NEXT_VIEWS + 8
_WAVES = [
    *((feature, period) for feature in (Feature.GAP, Feature.AGE) for period in (3.0, 9.0)),
    (Feature.HOUR, 24.0),
    (Feature.HOUR_OF_WEEK, 168.0),
    (Feature.HOUR_OF_WEEK, 84.0),
]


def _blur(width: float) -> NDArray[np.float32]:
    """[from, to]. Ties are no short wait, so their bin keeps to itself."""
    place = np.arange(BINS, dtype=np.float32)
    place[0] = -1000
    kernel = np.exp(-0.5 * ((place[:, None] - place) / width) ** 2)
    kernel[kernel < 1e-6] = 0
    return kernel / kernel.sum(1, keepdims=True)


BLUR = np.stack([_blur(width) for width in (0.3, 1.0, 4.0)])
BLURS = len(BLUR)
SCALES = np.where(np.arange(Feature.HOUR) < Feature.POSITION, 1 / 8, 1 / 2).astype(np.float32)
FREQUENCIES = np.array(
    [
        [2 * np.pi / period * (row == feature) for feature, period in _WAVES]
        for row in range(Feature.DAY_OF_MONTH)
    ],
    np.float32,
)


@dataclass(frozen=True)
class FepConfig:
    width: int = 64
    layers: int = 1
    heads: int = 4
    identity_width: int = 16  # of the random vector that stands for an activity
    judge_width: int = 24
    bank_limit: int = 256  # transitions a memory bank
    # Of a mature bank's answer, the share that is the linear model's whatever the network says. The network
    # is trained without it, and the two err differently.
    linear_share: float = 0.4

    @property
    def cache_shape(self) -> CacheShape:
        return CacheShape(self.layers, self.heads, self.width // self.heads, notes=KEY_WIDTH)

    @property
    def inputs(self) -> int:
        return self.identity_width + len(SCALES) + 2 * len(_WAVES)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each stored array. Compiled loops check no index, so weights are held to these as they load."""
        width, judge = self.width, self.judge_width
        layers: dict[str, tuple[int, ...]] = {
            "embed": (width, self.inputs),
            "encoder.norm": (width,),
            "key": (KEY_WIDTH, width),
            "survey": (width, DISTANCES * STATISTICS + SITUATION),
            "distance_survey": (32, STATISTICS + SITUATION),
            "distance_emphasis": (HEADS, 32),
            "intent": (width, width),
            "emphasis": (HEADS * DISTANCES, width),
            "query": (HEADS * (KEY_WIDTH + RECENCY), width),
            "findings": (width, width + 2 * HEADS + NEXT_VIEWS + WAIT_VIEWS),
            "activity.plan": (NEXT_SOURCES + judge + 1, width),
            "activity.judge.1": (judge, judge),
            "activity.judge.3": (1, judge),
            "wait.plan": (BLURS * WAIT_SOURCES + WAIT_VIEWS + 2, width),
        }
        block = {"attention_norm": (width,), "project": (3 * width, width), "merge": (width, width)}
        block |= {"feed_norm": (width,), "expand": (2 * width, width), "contract": (width, 2 * width)}
        layers |= {f"encoder.blocks.{i}.{name}": block[name] for i in range(self.layers) for name in block}
        return (
            {f"{name}.weight": shape for name, shape in layers.items()}
            | {f"{name}.bias": shape[:1] for name, shape in layers.items()}
            | {"distance_role": (DISTANCES, 32), "activity.read.weight": (judge, CLUES)}
        )
