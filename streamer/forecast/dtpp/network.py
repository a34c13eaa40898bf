"""The continuous-time attention network."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamer.attention.protocol import Attention
from streamer.forecast.dtpp.attributes import MISSING
from streamer.forecast.dtpp.scales import CLOCKS, RECENT
from streamer.forecast.waits import BINS

# How many half turns each clock's waves make from 0 to 1. Even numbers suit the clocks that wrap around.
_HALF_TURNS = {
    "gap": (1, 2, 3, 5, 8, 13, 21),
    "previous gap": (1, 2, 4),
    "age": (1, 2, 3, 5, 8, 13, 21),
    "position": (1, 2, 4),
    "time of day": (2, 4, 6, 8),
    "time of week": (2, 4, 6),
    "era": (0.5, 1),
}
_BUMPS = 24


@dataclass(frozen=True)
class DtppShape:
    activities: int
    width: int = 64
    layers: int = 2
    heads: int = 2
    head_width: int = 16
    probes: int = 4  # quantiles of the wait that a live forecast averages over
    dropout: float = 0.1
    fields: int = 0
    attribute_tokens: int = 1

    @property
    def inner(self) -> int:
        return self.heads * self.head_width

    @property
    def unknown(self) -> int:
        """The token of an activity that training never saw."""
        return self.activities

    @property
    def padding(self) -> int:
        """The token of what came before a run began."""
        return self.activities + 1


class Waves(nn.Module):
    """Sines and cosines of [..., clocks]."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, clocks: tuple[str, ...]) -> None:
        super().__init__()
        blocks = [torch.tensor([_HALF_TURNS[clock]]).float().repeat_interleave(2, 1) for clock in clocks]
        self.register_buffer("frequencies", math.pi * torch.block_diag(*blocks))
        self.width = self.frequencies.shape[1]
        self.register_buffer("phases", torch.arange(self.width) % 2 * (math.pi / 2))

    def forward(self, clocks: Tensor) -> Tensor:
        return functional.linear(clocks, self.frequencies.T, self.phases).sin_()


class Layer(nn.Module):
    def __init__(self, shape: DtppShape) -> None:
        super().__init__()
        self.shape = shape
        self.project = nn.Linear(shape.width, 3 * shape.inner)
        self.merge = nn.Linear(shape.inner, shape.width, bias=False)
        self.expand = nn.Linear(shape.width, 2 * shape.width)
        self.contract = nn.Linear(2 * shape.width, shape.width, bias=False)

    def forward(self, state: Tensor, index: int, attention: Attention, only: Tensor | None) -> Tensor:
        """The other events than `only` leave their keys and values, and are taken no further."""
        query, key, value = self.project(_normal(state)).unflatten(1, (3, self.shape.heads, -1)).unbind(1)
        if only is None:
            attended = attention.extend(index, query, key, value)
        else:
            attention.store(index, key, value)
            state, attended = state.index_select(0, only), attention.probe(index, query[only, None])
        attended = _tanh(attended.flatten(1))
        state = torch.addmm(state, attended, self.merge.weight.T)
        hidden = functional.dropout(self.expand(_normal(state)).relu_(), self.shape.dropout, self.training)
        return torch.addmm(state, hidden, self.contract.weight.T)


class WaitReweighting(nn.Module):
    """The history model of the wait: the Markov model's mass in each bin, reweighted by the case's state."""

    markov: Tensor  # [tokens, BINS] logs of masses
    trust: Tensor  # [tokens, 1] how much of the reweighting applies: 0 leaves the Markov model as it is
    basis: Tensor

    def __init__(self, shape: DtppShape) -> None:
        super().__init__()
        self.register_buffer("markov", torch.zeros(shape.unknown + 1, BINS))
        self.register_buffer("trust", torch.ones(shape.unknown + 1, 1))
        # Broad bumps move neighbouring bins together, and are learned sooner than the weak single bins.
        distance = torch.linspace(0, 1, _BUMPS)[:, None] - torch.linspace(0, 1, BINS)
        bumps = torch.exp(-(distance * _BUMPS / 2).square().clamp(max=20))
        self.register_buffer("basis", torch.cat([bumps, 0.3 * torch.eye(BINS)]))
        self.reweigh = nn.Linear(shape.width, _BUMPS + BINS)
        nn.init.zeros_(self.reweigh.weight)
        nn.init.zeros_(self.reweigh.bias)

    def forward(self, state: Tensor, token: Tensor) -> Tensor:
        """Logits, [asked, BINS]."""
        trust = self.trust.index_select(0, token)
        return torch.addcmul(self.markov.index_select(0, token), self.reweigh(state) @ self.basis, trust)


class MarkHead(nn.Module):
    """The next activity given the wait: a query built from the candidate wait attends over the history."""

    def __init__(self, shape: DtppShape) -> None:
        super().__init__()
        self.shape = shape
        self.waves = Waves(("gap",))
        self.read_state = nn.Linear(shape.width, shape.inner + shape.width)
        self.read_wait = nn.Linear(self.waves.width, shape.inner + shape.width, bias=False)
        self.merge = nn.Linear(shape.inner, shape.width, bias=False)
        self.classify = nn.Linear(shape.width, shape.activities)
        self.shortcut = nn.Linear(shape.width, shape.activities, bias=False)

    def forward(self, state: Tensor, rank: Tensor, attention: Attention) -> Tensor:
        """Logits after each of [asked, probes] waits, as [asked, probes, activities]."""
        shape, parts = self.shape, [self.shape.inner, self.shape.width]
        waves, halves = self.waves(rank[..., None]), self.read_state(state)[:, None].split(parts, 2)
        # These are the network's largest tensors, so each is made once and then changed in place.
        query, hidden = (
            (waves @ weight.T).add_(half)
            for weight, half in zip(self.read_wait.weight.split(parts), halves, strict=True)
        )
        attended = attention.probe(shape.layers - 1, query.unflatten(2, (shape.heads, -1)))
        hidden = hidden.flatten(0, 1).addmm_(_tanh(attended.reshape(-1, shape.inner)), self.merge.weight.T)
        return self.classify(hidden.relu_()).unflatten(0, rank.shape).add_(self.shortcut(state)[:, None])


class Network(nn.Module):
    places: Tensor
    probe_levels: Tensor

    def __init__(self, shape: DtppShape) -> None:
        super().__init__()
        self.shape = shape
        self.embeddings = nn.Parameter(0.2 * torch.randn(RECENT, shape.padding + 1, shape.width))
        self.embeddings.data[0] *= 3
        self.register_buffer("places", torch.arange(RECENT) * (shape.padding + 1))
        self.waves = Waves(CLOCKS)
        self.read_clocks = nn.Linear(self.waves.width, shape.width)
        self.read_clocks.weight.data *= 0.3
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.wait = WaitReweighting(shape)
        self.mark = MarkHead(shape)
        self.untimed_mark = nn.Linear(shape.width, shape.activities)
        self.register_buffer("probe_levels", (torch.arange(shape.probes) + 0.5) / shape.probes)
        if shape.fields:
            # From zero, so that an attribute has only the say that training gives it.
            self.attributes = nn.Parameter(torch.zeros(shape.attribute_tokens, shape.width))
            self.read_changes = nn.Parameter(torch.zeros(2 * shape.fields, shape.width))

    def encode(self, attention: Attention, *inputs: Tensor, asked: Tensor | None = None) -> Tensor:
        """[events, RECENT] tokens, [events, CLOCKS] and any attributes to the states of all, or the asked."""
        recent, clocks, *attributes = inputs
        state = functional.embedding_bag(recent + self.places, self.embeddings.flatten(0, 1), mode="sum")
        state = self.read_clocks(self.waves(clocks)).add_(state)
        if attributes:
            tokens, changes = attributes
            values = functional.embedding_bag(tokens, self.attributes, mode="sum", padding_idx=MISSING)
            state = torch.addmm(state + values, changes, self.read_changes)
        for index, layer in enumerate(self.layers):
            state = layer(state, index, attention, asked if index + 1 == len(self.layers) else None)
        return functional.dropout(_normal(state), self.shape.dropout, self.training)

    def live(self, state: Tensor, token: Tensor, attention: Attention) -> tuple[Tensor, Tensor]:
        """The chances of each activity and of each wait bin, when the true wait is not known."""
        wait = self.wait(state, token).softmax(1)
        levels = self.probe_levels.expand(len(state), -1).contiguous()
        rank = (torch.searchsorted(wait.cumsum(1), levels) - 0.5).clamp_(min=0) / (BINS - 1)
        averaged = self.mark(state, rank, attention).softmax(2).mean(1)
        # A few quantiles miss an activity that only follows a rare wait. The untimed head keeps it.
        return averaged.lerp_(self.untimed_mark(state).softmax(1), 0.5), wait


def _tanh(values: Tensor) -> Tensor:
    """Several times quicker than torch's own on AMD processors."""
    return (2 * values).sigmoid_().mul(2).sub_(1)


def _normal(state: Tensor) -> Tensor:
    return functional.layer_norm(state, state.shape[-1:])
