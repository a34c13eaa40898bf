"""The paper's network: embedded outcomes as values, and decoders for the activity and a point in time."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from streamer.attention.flash import context_attention
from streamer.attention.pool import CacheShape
from streamer.attention.protocol import Attention
from streamer.forecast.fep.network import Encoder
from streamer.forecast.sequences import Sequences
from streamer.training.paper.normaliser import Gaps, Normaliser, Quantile, RobustLog


@dataclass(frozen=True)
class PaperConfig:
    times: Literal["quantile", "robust-log"]
    identities: Literal["permuted", "random"]
    width: int = 64
    layers: int = 2
    heads: int = 4
    expansion: int = 2
    activities: int = 100  # any beyond these share the last code

    @property
    def identity_width(self) -> int:
        return self.width // 2

    @property
    def cache_shape(self) -> CacheShape:
        return CacheShape(self.layers, self.heads, self.width // self.heads)

    def normaliser(self, gaps: Gaps) -> Normaliser:
        return Quantile(gaps) if self.times == "quantile" else RobustLog(gaps)


VARIANTS = {
    "quantile-permuted": PaperConfig("quantile", "permuted"),
    "quantile-random": PaperConfig("quantile", "random"),
    "robust-log-permuted": PaperConfig("robust-log", "permuted"),
    "robust-log-random": PaperConfig("robust-log", "random"),
}


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(True), nn.Linear(hidden, outputs))


class PaperNetwork(nn.Module):
    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.config, width, half = config, config.width, config.width // 2
        self.table = (
            nn.Parameter(torch.randn(config.activities, half)) if config.identities == "permuted" else None
        )
        self.time = _mlp(1, half, half)
        self.encoder = Encoder(width, config.layers, config.heads, config.expansion)
        self.key, self.query = nn.Linear(width, width), nn.Linear(width, width)
        self.time_value, self.activity_value = (
            _mlp(half, width, half),
            _mlp(config.activities, 2 * width, half),
        )
        self.time_head, self.activity_head = _mlp(half, width, 1), _mlp(half, 2 * width, config.activities)

    def inputs(
        self,
        sequences: Sequences,
        events: NDArray[np.int64],
        normaliser: Normaliser,
        random_table: NDArray[np.float32],
    ) -> list[NDArray[Any]]:
        """`random_table` stands for the activities unless the network has learned one."""
        activity = sequences.activity[events]
        numbers = np.column_stack(
            [normaliser.forward(sequences.gap_before(events)), sequences.position[events]]
        )
        return [
            numbers.astype(np.float32),
            random_table[activity] if self.table is None else self.capped(activity),
        ]

    def encode(self, attention: Attention, *inputs: Tensor) -> Tensor:
        """[events, width]"""
        (gap, position), identity = inputs[0].chunk(2, 1), inputs[1]
        identity = identity if self.table is None else self.table.index_select(0, identity)
        phases = position * 1e-4 ** torch.linspace(0, 1, self.config.width // 2, device=position.device)
        embedded = torch.cat([self.time(gap), identity], 1) + torch.cat([phases.sin(), phases.cos()], 1)
        return self.encoder(embedded, attention)

    def remember(self, hidden: Tensor, next_activity: NDArray[np.int32], wait: Gaps) -> tuple[Tensor, Tensor]:
        """Keys and values [1, heads, transitions, head width], from the states and normalised outcomes."""
        count = self.config.activities
        by_activity = self.activity_value(torch.eye(count, device=hidden.device) - 1 / count)
        outcome = [
            self.time_value(self.time(hidden.new_tensor(wait)[:, None])),
            by_activity[self.capped(next_activity)],
        ]
        return self._by_head(self.key(hidden)), self._by_head(torch.cat(outcome, 1))

    def answer(self, hidden: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [queries, activities] and the normalised wait [queries], by exact attention."""
        found = context_attention(self._by_head(self.query(hidden)), keys, values)
        about_time, about_activity = found[0].transpose(0, 1).flatten(1).chunk(2, 1)
        return self.activity_head(about_activity), self.time_head(about_time)[:, 0]

    def capped(self, activity: NDArray[np.int32]) -> NDArray[np.int64]:
        return np.minimum(activity, self.config.activities - 1, dtype=np.int64)

    def _by_head(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, (self.config.heads, -1)).transpose(0, 1).contiguous()[None]
