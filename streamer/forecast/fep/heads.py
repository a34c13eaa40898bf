"""From what attention found to a distribution of the next activity, and one of the wait."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamer.attention.match import BIN_HEADS, LABEL_HEADS
from streamer.forecast.fep.briefing import Told
from streamer.forecast.waits import BINS

NEXT_VIEWS, WAIT_VIEWS = LABEL_HEADS + 1, BIN_HEADS + 1  # the attention heads, and then the habits


class ActivityHead(nn.Module):
    """Mixes the heads' averages with plain frequencies, then corrects each likely activity.

    The correction treats all activities alike, so their number is not fixed, and it lets evidence
    multiply, where a mixture can only average.
    """

    SOURCES = NEXT_VIEWS + 5
    CLUES = SOURCES + NEXT_VIEWS + 8

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.sizes = [self.SOURCES, hidden, 1]
        self.plan = nn.Linear(width, sum(self.sizes))
        self.read = nn.Linear(self.CLUES, hidden, bias=False)
        self.judge = nn.Sequential(
            nn.ReLU(True), nn.Linear(hidden, hidden), nn.ReLU(True), nn.Linear(hidden, 1)
        )
        with torch.no_grad():
            self.plan.bias[NEXT_VIEWS : self.SOURCES] = -3

    def forward(self, state: Tensor, shares: Tensor, told: Told) -> Tensor:
        """[queries, width] and [queries, NEXT_VIEWS, A] to probabilities [queries, A]."""
        gate, outlook, unlisted = self.plan(state).split(self.sizes, 1)
        rows, overall = len(state), told.overall
        in_case = told.visits[:, :1] * (overall[0] > 0)
        in_case = in_case / (in_case.sum(2, keepdim=True) + 1)
        successors = told.successors.index_select(0, told.shelf)
        sources = torch.cat([shares, successors, overall[:2].expand(rows, -1, -1), in_case], 1)
        mixed = (gate.softmax(1)[:, :, None] * sources).sum(1) + 1e-5 * overall[0]

        listed = told.shortlist.index_select(0, told.shelf)  # [queries, SHORTLIST]
        picked = torch.cat([sources, mixed[:, None]], 1).gather(
            2, listed[:, None].expand(-1, self.SOURCES + 1, -1)
        )
        count, nearness = told.visits.gather(2, listed[:, None].expand(-1, 2, -1)).unbind(1)
        seen, repeats = count.clamp(max=1), (overall[2].log() / 3)[listed]
        facts = [
            seen,
            count.log1p(),
            nearness,
            nearness == 1,
            repeats,
            seen * repeats,
            listed == told.echo[:, None],
        ]
        clues = torch.cat(
            [(picked + 1e-4).log_().div_(4).add_(1), picked[:, :NEXT_VIEWS], torch.stack(facts, 1)], 1
        )
        correction = self.judge(self.read(clues.transpose(1, 2)) + outlook[:, None])[..., 0] - unlisted
        corrected = mixed * torch.ones_like(mixed).scatter(1, listed, correction.clamp(-15, 15).exp())
        return corrected / corrected.sum(1, keepdim=True)


class WaitHead(nn.Module):
    """Mixes histograms of the wait at three degrees of blur, then lets each head sharpen the result."""

    SOURCES = WAIT_VIEWS + 4
    BLURS = (0.3, 1.0, 4.0)
    blur: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sizes = [len(self.BLURS) * self.SOURCES, WAIT_VIEWS + 1, 1]
        self.plan = nn.Linear(width, sum(self.sizes))
        self.register_buffer("blur", torch.stack([_blur(width) for width in self.BLURS]), persistent=False)
        with torch.no_grad():
            self.plan.weight *= 0.1
            self.plan.bias[: self.sizes[0]].view(-1, self.SOURCES)[:, WAIT_VIEWS:] = -2

    def forward(self, state: Tensor, shares: Tensor, told: Told) -> Tensor:
        """[queries, width] and [queries, WAIT_VIEWS, BINS] to probabilities [queries, BINS]."""
        gate, powers, tie = self.plan(state).split(self.sizes, 1)
        shelf = told.shelf_waits.index_select(0, told.shelf)[:, None]
        sources = torch.cat([shares, shelf, told.overall_waits.expand_as(shelf), told.own_waits], 1)
        by_blur = gate.softmax(1).unflatten(1, (-1, self.SOURCES)) @ sources
        mixed = by_blur.flatten(1) @ self.blur.flatten(0, 1) + 1e-5 * told.overall_waits
        opinions = (sources[:, : WAIT_VIEWS + 1] @ self.blur[1]).add_(3e-3).log_()
        tilt = (powers[:, :, None] * opinions).sum(1) + functional.pad(tie, (0, BINS - 1))
        return ((mixed + 1e-12).log() + tilt).softmax(1)


def _blur(width: float) -> Tensor:
    """[from, to]. Ties are no short wait, so their bin keeps to itself."""
    place = np.arange(BINS, dtype=np.float32)
    place[0] = -1000
    kernel = np.exp(-0.5 * ((place[:, None] - place) / width) ** 2)
    kernel[kernel < 1e-6] = 0
    return torch.from_numpy(kernel / kernel.sum(1, keepdims=True))
