"""The FEP network, top to bottom. Nothing in it depends on which activities or attributes a process has.

This is what pretraining trains and a GPU runs. `cpu.py` computes the same in compiled loops.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from streamer.attention.match import HEADS, LABEL_HEADS, NO_EVIDENCE
from streamer.attention.protocol import Attention
from streamer.forecast.fep.banks import DISTANCES, KEY_WIDTH, STATISTICS
from streamer.forecast.fep.config import (
    BLUR,
    BLURS,
    CLUES,
    FREQUENCIES,
    NEXT_SOURCES,
    NEXT_VIEWS,
    SCALES,
    WAIT_SOURCES,
    WAIT_VIEWS,
    FepConfig,
)
from streamer.forecast.fep.features import Feature
from streamer.forecast.fep.queries import SITUATION, Queries
from streamer.forecast.fep.recency import RECENCY
from streamer.forecast.waits import BINS

TILE = 8  # queries of one bank that share a copy of its keys


class Attended(NamedTuple):
    labels: Tensor  # [queries, LABEL_HEADS, activities] shares
    bins: Tensor  # [queries, BIN_HEADS, BINS] shares
    evidence: Tensor  # [queries, 2, HEADS]: log of the total weight, and of the effective number of keys


class FepNetwork(nn.Module):
    frequencies: Tensor
    scales: Tensor

    def __init__(self, config: FepConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.register_buffer("frequencies", torch.tensor(FREQUENCIES), persistent=False)
        self.register_buffer("scales", torch.tensor(SCALES), persistent=False)
        self.embed = nn.Linear(config.inputs, width)
        self.encoder = Encoder(width, config.layers, config.heads)
        self.key = nn.Linear(width, KEY_WIDTH)

        self.survey = nn.Linear(DISTANCES * STATISTICS + SITUATION, width)
        self.distance_role = nn.Parameter(torch.randn(DISTANCES, 32) * 0.5)
        self.distance_survey = nn.Linear(STATISTICS + SITUATION, 32)
        self.distance_emphasis = nn.Linear(32, HEADS)
        self.intent = nn.Linear(width, width)
        self.emphasis = nn.Linear(width, HEADS * DISTANCES)
        self.query = nn.Linear(width, HEADS * (KEY_WIDTH + RECENCY))

        self.findings = nn.Linear(width + 2 * HEADS + NEXT_VIEWS + WAIT_VIEWS, width)
        self.activity = ActivityHead(width, config.judge_width)
        self.wait = WaitHead(width)
        with torch.no_grad():
            self.survey.weight *= 0.3
            self.emphasis.bias.normal_(-1.0, 1.0)  # so that heads differ from the start
            self.query.weight *= 0.3
            # Begin at the two estimates that are unbiased on their own: recent, and long-run.
            recency = self.query.bias.view(HEADS, -1)[:, KEY_WIDTH:]
            recency[0::2, [1, 4]], recency[1::2, 5] = 0.8, 0.8

    @classmethod
    def of(cls, config: FepConfig, arrays: dict[str, NDArray[np.float32]]) -> Self:
        with torch.random.fork_rng([]):
            network = cls(config).requires_grad_(False)
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return network

    def encode(self, attention: Attention, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each event's state [events, width] and key [events, KEY_WIDTH], from its identity and features.

        No statistic of the context enters here, so cached states never go stale.
        """
        return self.with_keys(self.encoder(self.embedded(*inputs), attention))

    def embedded(self, identity: Tensor, values: Tensor) -> Tensor:
        phases = values[:, : Feature.DAY_OF_MONTH] @ self.frequencies
        scaled = values[:, : Feature.HOUR] * self.scales
        return self.embed(torch.cat([identity, scaled, phases.sin(), phases.cos()], 1))

    def with_keys(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return hidden, functional.normalize(self.key(hidden), dim=1) * 2

    def ask(self, hidden: Tensor, queries: Queries[Tensor]) -> tuple[Tensor, Tensor]:
        """The queries' states, and their weights [queries, HEADS, DISTANCES + KEY_WIDTH + RECENCY]."""
        relevance, situation = queries.relevance, queries.situation
        survey = self.survey(torch.cat([relevance.flatten(1), situation], 1))
        state = functional.silu(self.intent(hidden) + survey.index_select(0, queries.bank))
        each = torch.cat([relevance, situation[:, None].expand(-1, DISTANCES, -1)], 2)
        earned = self.distance_emphasis(functional.silu(self.distance_survey(each) + self.distance_role))
        emphasis = self.emphasis(state) + earned.transpose(1, 2).flatten(1).index_select(0, queries.bank)
        penalties = -12 * (emphasis - 2.5).sigmoid().unflatten(1, (HEADS, -1))
        return state, torch.cat([penalties, self.query(state).unflatten(1, (HEADS, -1))], 2)

    def answer(self, state: Tensor, attended: Attended, queries: Queries[Tensor]) -> tuple[Tensor, Tensor]:
        """Probabilities of the next activity [queries, A] and of the wait's bin [queries, BINS]."""
        labels = torch.cat([attended.labels, queries.linear_next[:, None]], 1)
        bins = torch.cat([attended.bins, queries.linear_waits[:, None]], 1)
        purity = torch.cat([labels.square().sum(2), bins.square().sum(2).add(1e-2).log() / 2], 1)
        total, effective = attended.evidence.unbind(1)
        found = torch.cat([state, (total / 8).tanh() * 2, effective.clamp(max=7) / 3, purity], 1)
        state = functional.silu(self.findings(found))
        return self.activity(state, labels, queries), self.wait(state, bins, queries)


class Encoder(nn.Module):
    """The causal Transformer that turns histories into keys and queries alike."""

    def __init__(self, width: int, layers: int, heads: int, expansion: int = 2) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(EncoderBlock(width, heads, expansion * width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, attention: Attention) -> Tensor:
        """[events, width] in and out."""
        for layer, block in enumerate(self.blocks):
            hidden = block(hidden, layer, attention)
        return self.norm(hidden)


class EncoderBlock(nn.Module):
    def __init__(self, width: int, heads: int, feed_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, feed_width), nn.Linear(feed_width, width)

    def forward(self, hidden: Tensor, layer: int, attention: Attention) -> Tensor:
        projected = self.project(self.attention_norm(hidden)).unflatten(1, (3, self.heads, -1))
        hidden = hidden + self.merge(attention.extend(layer, *projected.unbind(1)).flatten(1))
        return hidden + self.contract(functional.relu(self.expand(self.feed_norm(hidden)), inplace=True))


def tiles_of(bank: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Group queries by bank: each tile's queries [tiles, TILE], its bank, and each query's place."""
    order, counts = np.argsort(bank, kind="stable"), np.bincount(bank)
    tiles = -(-counts // TILE)
    place = np.empty(len(bank), np.int64)
    place[order] = np.arange(len(bank)) + np.repeat(
        (tiles.cumsum() - tiles) * TILE - counts.cumsum() + counts, counts
    )
    members = np.zeros(tiles.sum() * TILE, np.int64)
    members[place] = np.arange(len(bank))
    return members.reshape(-1, TILE), np.repeat(np.arange(len(counts)), tiles), place


def attend(
    scores: Tensor, label: Tensor, bin: Tensor, size: Tensor, place: Tensor, activities: int
) -> Attended:
    """From scores [tiles, TILE, HEADS, keys] to what each query found. `size` of a tile's keys are real."""
    absent = torch.arange(scores.shape[3], device=scores.device) >= size[:, None]
    scores = scores + (absent * -1e4)[:, None, None]
    top = scores.detach().amax(3, keepdim=True)
    weights = (scores - top).clamp(min=-40).exp()
    total, found = weights.sum(3), (size > 0)[:, None, None, None]
    shares = []
    for heads, classes, count in (
        (slice(LABEL_HEADS), label, activities),
        (slice(LABEL_HEADS, HEADS), bin, BINS),
    ):
        index = classes.long().masked_fill(absent, 0)[:, None, None].expand_as(weights[:, :, heads])
        sums = scores.new_zeros(*index.shape[:3], count).scatter_add(3, index, weights[:, :, heads])
        shares.append(sums * (found / total[:, :, heads, None]))
    effective = 2 * (total / torch.linalg.vector_norm(weights, dim=3)).log()
    evidence = [torch.where(found[..., 0], top[..., 0] + total.log(), NO_EVIDENCE), effective * found[..., 0]]
    return Attended(
        *(part.flatten(0, 1).index_select(0, place) for part in (*shares, torch.stack(evidence, 2)))
    )


class ActivityHead(nn.Module):
    """Mixes the heads' averages with plain frequencies, then corrects each likely activity.

    The correction treats all activities alike, so their number is not fixed, and it lets evidence
    multiply, where a mixture can only average.
    """

    SOURCES = NEXT_SOURCES

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.sizes = [self.SOURCES, hidden, 1]
        self.plan = nn.Linear(width, sum(self.sizes))
        self.read = nn.Linear(CLUES, hidden, bias=False)
        self.judge = nn.Sequential(
            nn.ReLU(True), nn.Linear(hidden, hidden), nn.ReLU(True), nn.Linear(hidden, 1)
        )
        with torch.no_grad():
            self.plan.bias[NEXT_VIEWS : self.SOURCES] = -3

    def forward(self, state: Tensor, shares: Tensor, queries: Queries[Tensor]) -> Tensor:
        """[queries, width] and [queries, NEXT_VIEWS, A] to probabilities [queries, A]."""
        gate, leaning, unlisted = self.plan(state).split(self.sizes, 1)
        rows, overall = len(state), queries.overall
        in_case = queries.visits[:, :1] * (overall[0] > 0)
        in_case = in_case / (in_case.sum(2, keepdim=True) + 1)
        fair, recent = queries.successors.index_select(0, queries.bank).split([2, 1], 1)
        sources = torch.cat([shares, fair, overall[:2].expand(rows, -1, -1), in_case, recent], 1)
        mixed = (gate.softmax(1)[:, :, None] * sources).sum(1) + 1e-5 * overall[0]

        listed = queries.shortlist.index_select(0, queries.bank)  # [queries, SHORTLIST]
        picked = torch.cat([sources, mixed[:, None]], 1).gather(
            2, listed[:, None].expand(-1, self.SOURCES + 1, -1)
        )
        count, nearness = queries.visits.gather(2, listed[:, None].expand(-1, 2, -1)).unbind(1)
        seen, repeats = count.clamp(max=1), (overall[2].log() / 3)[listed]
        echoed = listed == queries.echo[:, None]
        facts = [seen, count.log1p(), nearness, nearness == 1, repeats, seen * repeats, echoed]
        clues = torch.cat(
            [(picked + 1e-4).log_().div_(4).add_(1), picked[:, :NEXT_VIEWS], torch.stack(facts, 1)], 1
        )
        correction = self.judge(self.read(clues.transpose(1, 2)) + leaning[:, None])[..., 0] - unlisted
        corrected = mixed * torch.ones_like(mixed).scatter(1, listed, correction.clamp(-15, 15).exp())
        return corrected / corrected.sum(1, keepdim=True)


class WaitHead(nn.Module):
    """Mixes histograms of the wait at three degrees of blur, then lets each head sharpen the result."""

    SOURCES = WAIT_SOURCES
    blur: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sizes = [BLURS * self.SOURCES, WAIT_VIEWS + 1, 1]
        self.plan = nn.Linear(width, sum(self.sizes))
        self.register_buffer("blur", torch.tensor(BLUR), persistent=False)
        with torch.no_grad():
            self.plan.weight *= 0.1
            self.plan.bias[: self.sizes[0]].view(-1, self.SOURCES)[:, WAIT_VIEWS:] = -2

    def forward(self, state: Tensor, shares: Tensor, queries: Queries[Tensor]) -> Tensor:
        """[queries, width] and [queries, WAIT_VIEWS, BINS] to probabilities [queries, BINS]."""
        gate, powers, tie = self.plan(state).split(self.sizes, 1)
        held, recent = queries.bank_waits.index_select(0, queries.bank).split(1, 1)
        own = queries.own_waits[:, :, None] == torch.arange(BINS, device=state.device)
        sources = torch.cat([shares, held, queries.overall_waits.expand_as(held), own, recent], 1)
        by_blur = gate.softmax(1).unflatten(1, (-1, self.SOURCES)) @ sources
        mixed = by_blur.flatten(1) @ self.blur.flatten(0, 1) + 1e-5 * queries.overall_waits
        opinions = (sources[:, : WAIT_VIEWS + 1] @ self.blur[1]).add_(3e-3).log_()
        tilt = (powers[:, :, None] * opinions).sum(1) + functional.pad(tie, (0, BINS - 1))
        return ((mixed + 1e-12).log() + tilt).softmax(1)
