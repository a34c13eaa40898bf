"""The shipped FEP network. Nothing in it depends on which activities a process has, or how many."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamer.attention.cache import CacheShape
from streamer.attention.match import HEADS, Attended
from streamer.attention.protocol import Attention
from streamer.forecast.fep.briefing import SITUATION, Told
from streamer.forecast.fep.encoder import Encoder
from streamer.forecast.fep.heads import NEXT_VIEWS, WAIT_VIEWS, ActivityHead, WaitHead
from streamer.forecast.fep.relevance import STATISTICS
from streamer.forecast.fep.standing import STANDING
from streamer.forecast.fep.traits import DISTANCES, Trait
from streamer.forecast.fep.transitions import KEY_WIDTH

_WAVES = [
    *((trait, period) for trait in (Trait.GAP, Trait.AGE) for period in (3.0, 9.0)),
    (Trait.HOUR, 24.0),
    (Trait.HOUR_OF_WEEK, 168.0),
    (Trait.HOUR_OF_WEEK, 84.0),
]


@dataclass(frozen=True)
class FepConfig:
    width: int = 64
    layers: int = 2
    heads: int = 4
    identity_width: int = 16  # of the random vector that stands for an activity
    judge_width: int = 24

    @property
    def cache_shape(self) -> CacheShape:
        return CacheShape(self.layers, self.heads, self.width // self.heads, notes=KEY_WIDTH)


class FepNetwork(nn.Module):
    frequencies: Tensor
    scales: Tensor

    def __init__(self, config: FepConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        frequencies = torch.zeros(Trait.DAY_OF_MONTH, len(_WAVES))
        for wave, (trait, period) in enumerate(_WAVES):
            frequencies[trait, wave] = 2 * math.pi / period
        self.register_buffer("frequencies", frequencies, persistent=False)
        scales = torch.where(torch.arange(Trait.HOUR) < Trait.POSITION, 1 / 8, 1 / 2)
        self.register_buffer("scales", scales, persistent=False)
        self.embed = nn.Linear(config.identity_width + Trait.HOUR + 2 * len(_WAVES), width)
        self.encoder = Encoder(width, config.layers, config.heads)
        self.key = nn.Linear(width, KEY_WIDTH)

        self.survey = nn.Linear(DISTANCES * STATISTICS + SITUATION, width)
        self.distance_role = nn.Parameter(torch.randn(DISTANCES, 32) * 0.5)
        self.distance_survey = nn.Linear(STATISTICS + SITUATION, 32)
        self.distance_emphasis = nn.Linear(32, HEADS)
        self.intent = nn.Linear(width, width)
        self.emphasis = nn.Linear(width, HEADS * DISTANCES)
        self.query = nn.Linear(width, HEADS * (KEY_WIDTH + STANDING))

        self.findings = nn.Linear(width + 2 * HEADS + NEXT_VIEWS + WAIT_VIEWS, width)
        self.activity = ActivityHead(width, config.judge_width)
        self.wait = WaitHead(width)
        with torch.no_grad():
            self.survey.weight *= 0.3
            self.emphasis.bias.normal_(-1.0, 1.0)  # so that heads differ from the start
            self.query.weight *= 0.3
            # Begin at the two estimates that are unbiased on their own: recent, and long-run.
            standing = self.query.bias.view(HEADS, -1)[:, KEY_WIDTH:]
            standing[0::2, [1, 4]], standing[1::2, 5] = 0.8, 0.8

    def encode(self, attention: Attention, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each event's state [events, width] and key [events, KEY_WIDTH], from its identity and traits.

        No statistic of the context enters here, so cached states never go stale.
        """
        identity, traits = inputs
        phases = traits[:, : Trait.DAY_OF_MONTH] @ self.frequencies
        features = torch.cat([identity, traits[:, : Trait.HOUR] * self.scales, phases.sin(), phases.cos()], 1)
        hidden = self.encoder(self.embed(features), attention)
        return hidden, functional.normalize(self.key(hidden), dim=1) * 2

    def ask(self, hidden: Tensor, told: Told) -> tuple[Tensor, Tensor]:
        """The queries' states, and their weights [queries, HEADS, DISTANCES + KEY_WIDTH + STANDING]."""
        relevance, situation = told.relevance, told.situation
        survey = self.survey(torch.cat([relevance.flatten(1), situation], 1))
        state = functional.silu(self.intent(hidden) + survey.index_select(0, told.shelf))
        each = torch.cat([relevance, situation[:, None].expand(-1, DISTANCES, -1)], 2)
        earned = self.distance_emphasis(functional.silu(self.distance_survey(each) + self.distance_role))
        emphasis = self.emphasis(state) + earned.transpose(1, 2).flatten(1).index_select(0, told.shelf)
        penalties = -12 * (emphasis - 2.5).sigmoid().unflatten(1, (HEADS, -1))
        return state, torch.cat([penalties, self.query(state).unflatten(1, (HEADS, -1))], 2)

    def answer(self, state: Tensor, attended: Attended, told: Told) -> tuple[Tensor, Tensor]:
        """Probabilities of the next activity [queries, A] and of the wait's bin [queries, BINS]."""
        labels = torch.cat([attended.labels, told.habit_next[:, None]], 1)
        bins = torch.cat([attended.bins, told.habit_waits[:, None]], 1)
        purity = torch.cat([labels.square().sum(2), bins.square().sum(2).add(1e-2).log() / 2], 1)
        total, effective = attended.evidence.unbind(1)
        found = torch.cat([state, (total / 8).tanh() * 2, effective.clamp(max=7) / 3, purity], 1)
        state = functional.silu(self.findings(found))
        return self.activity(state, labels, told), self.wait(state, bins, told)
