"""The paper's network: embedded outcomes as values, and small decoders for the activity and a point in time."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from streamer.attention.cache import CacheShape
from streamer.attention.protocol import Attention
from streamer.forecast.fep.encoder import Encoder
from streamer.forecast.fep.paper.normaliser import Gaps, Normaliser, Quantile, RobustLog
from streamer.forecast.sequences import Sequences


@dataclass(frozen=True)
class PaperConfig:
    times: Literal["quantile", "robust-log"]
    identities: Literal["permuted", "random"]
    width: int = 64
    layers: int = 2
    heads: int = 4
    activities: int = 100  # any beyond these share the last code

    @property
    def identity_width(self) -> int:
        return self.width // 2

    @property
    def cache_shape(self) -> CacheShape:
        return CacheShape(self.layers, self.heads, self.width // self.heads)

    def normaliser(self, gaps: Gaps) -> Normaliser:
        return Quantile(gaps) if self.times == "quantile" else RobustLog(gaps)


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
        self.encoder = Encoder(width, config.layers, config.heads)
        self.key, self.query = nn.Linear(width, width), nn.Linear(width, width)
        self.time_value, self.activity_value = (
            _mlp(half, width, half),
            _mlp(config.activities, 2 * width, half),
        )
        self.time_head, self.activity_head = _mlp(half, width, 1), _mlp(half, 2 * width, config.activities)

    def encode(
        self,
        sequences: Sequences,
        events: NDArray[np.int64],
        attention: Attention,
        normaliser: Normaliser,
        random_table: Tensor,
    ) -> Tensor:
        """[events, width]. `random_table` stands for the activities unless the network has learned one."""
        table = random_table if self.table is None else self.table
        gap, position = normaliser.forward(sequences.gap_before(events)), sequences.position[events]
        identity = table[self.capped(sequences.activity[events])]
        rates = 1e-4 ** torch.linspace(0, 1, self.config.width // 2, device=table.device)
        phases = self._column(position) * rates
        inputs = torch.cat([self.time(self._column(gap)), identity], 1) + torch.cat(
            [phases.sin(), phases.cos()], 1
        )
        return self.encoder(inputs, attention)

    def remember(self, hidden: Tensor, next_activity: NDArray[np.int32], wait: Gaps) -> tuple[Tensor, Tensor]:
        """Keys and values [1, heads, transitions, head width], from the states and normalised outcomes."""
        count = self.config.activities
        by_activity = self.activity_value(torch.eye(count, device=hidden.device) - 1 / count)
        outcome = [self.time_value(self.time(self._column(wait))), by_activity[self.capped(next_activity)]]
        return self._by_head(self.key(hidden)), self._by_head(torch.cat(outcome, 1))

    def answer(self, hidden: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [queries, activities] and the normalised wait [queries], by exact attention."""
        found = functional.scaled_dot_product_attention(self._by_head(self.query(hidden)), keys, values)
        about_time, about_activity = found[0].transpose(0, 1).flatten(1).chunk(2, 1)
        return self.activity_head(about_activity), self.time_head(about_time)[:, 0]

    def capped(self, activity: NDArray[np.int32]) -> Tensor:
        return (
            torch.from_numpy(np.minimum(activity, self.config.activities - 1))
            .to(self.key.weight.device)
            .long()
        )

    def _column(self, numbers: NDArray) -> Tensor:
        return torch.from_numpy(numbers).to(self.key.weight)[:, None]

    def _by_head(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, (self.config.heads, -1)).transpose(0, 1).contiguous()[None]
