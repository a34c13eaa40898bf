"""Each design's loss on one episode."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from streamer.attention.graphs import upload
from streamer.attention.match import Points, distances
from streamer.attention.plain import PlainAttention
from streamer.forecast import waits
from streamer.forecast.fep.banks import DISTANCES, KEY_WIDTH
from streamer.forecast.fep.cpu_forecaster import encode_whole
from streamer.forecast.fep.features import PERIODS, describe
from streamer.forecast.fep.network import TILE, FepNetwork, attend, tiles_of
from streamer.forecast.fep.queries import Queries
from streamer.forecast.fep.weights import layers_of
from streamer.forecast.protocol import LEVELS, P50
from streamer.training.paper.network import PaperNetwork
from streamer.training.pretraining.episodes import Episode

Network = FepNetwork | PaperNetwork
_TRAINED_EVENTS = 1200  # of the queries' histories; the rest are encoded without a gradient, far more cheaply
_LOG_SCORE_WEIGHT = 0.3


@dataclass(frozen=True)
class EpisodeLoss:
    loss: Tensor
    accuracy: float
    nmae: float

    @classmethod
    def of(
        cls, loss: Tensor, scores: Tensor, target: Tensor, guess: NDArray[np.float64], episode: Episode
    ) -> "EpisodeLoss":
        accuracy, wait = (scores.argmax(1) == target).float().mean().item(), episode.wait
        weight = min(len(target) / 64, 1) ** 0.5  # a few queries say little
        return cls(loss * weight, accuracy, min(float(np.abs(guess - wait).mean() / (wait.mean() + 1)), 3))


def objective(network: Network, episode: Episode, encoder_fixed: bool) -> EpisodeLoss:
    """With `encoder_fixed`, the Transformer's weights must never change again."""
    return (
        _match(network, episode, encoder_fixed)
        if isinstance(network, FepNetwork)
        else _paper(network, episode)
    )


def _paper(network: PaperNetwork, episode: Episode) -> EpisodeLoss:
    config, device, keys = network.config, network.key.weight.device, episode.keys
    slots = torch.randperm(
        max(config.activities, episode.queries.overall.shape[1]), dtype=torch.int32
    ).numpy()
    runs, successors = (
        episode.runs.recoded(slots[episode.runs.activity]),
        slots[keys.label[: len(episode.remembered)]],
    )
    normaliser, events = config.normaliser(episode.remembered_waits), np.arange(len(runs.time))
    inputs = network.inputs(runs, events, normaliser, torch.randn(len(slots), config.identity_width).numpy())
    hidden = network.encode(
        PlainAttention(runs.offsets, events, device=device), *(upload(a, device) for a in inputs)
    )
    memory = network.remember(
        hidden[episode.remembered], successors, normaliser.forward(episode.remembered_waits)
    )
    logits, guess = network.answer(hidden[episode.asked], *memory)
    target = network.capped(slots[episode.next])
    absent = ~np.isin(np.arange(config.activities), np.append(network.capped(successors), target))
    logits, truth = logits - 1e4 * upload(absent, device), upload(target, device)
    wait = guess.new_tensor(normaliser.forward(episode.wait))
    loss = functional.cross_entropy(logits, truth) + functional.mse_loss(guess, wait)
    return EpisodeLoss.of(
        loss, logits, truth, normaliser.inverse(guess.detach().double().cpu().numpy()), episode
    )


def _match(network: FepNetwork, episode: Episode, encoder_fixed: bool) -> EpisodeLoss:
    device = network.scales.device
    queries = Queries(*(upload(array, device) for array in episode.queries))
    hidden, remembered = _states(network, episode, encoder_fixed)
    state, weights = network.ask(hidden, queries)

    members, bank, place = tiles_of(episode.queries.bank)
    starts, sizes, keys = episode.starts[bank], episode.sizes[bank], episode.keys
    longest = -(-max(int(sizes.max()), 1) // 16) * 16
    points = Points._make(part[members.ravel()] for part in episode.points)
    apart = upload(distances(points, keys, PERIODS, starts.repeat(TILE), longest), device)
    columns = np.minimum(episode.starts[:, None] + np.arange(longest), len(keys.label) - 1)
    learned = functional.pad(network.with_keys(remembered)[1], (0, 0, 0, len(keys.label) - len(remembered)))
    vectors = torch.cat([learned, upload(keys.vectors[KEY_WIDTH:], device).T], 1)
    vectors = vectors.index_select(0, upload(columns.ravel(), device)).unflatten(0, columns.shape)
    penalties, asking = weights.index_select(0, upload(members.ravel(), device)).tensor_split([DISTANCES], 2)
    products = (
        asking.reshape(len(bank), -1, asking.shape[2]) @ vectors.index_select(0, upload(bank, device)).mT
    )
    scores = products.view(len(apart), -1, longest).baddbmm(penalties[:, :, : apart.shape[1]], apart)
    label, bin, size, where = (
        upload(array, device) for array in (keys.label[columns[bank]], keys.bin[columns[bank]], sizes, place)
    )
    attended = attend(scores.unflatten(0, members.shape), label, bin, size, where, queries.overall.shape[1])
    activity, histogram = network.answer(state, attended, queries)

    target = upload(episode.next, device).long()
    chance = activity.gather(1, target[:, None])[:, 0]
    activity_loss = -((chance + 1e-7).log() * (chance > 0)).mean()  # no model could name an unseen activity
    typical = 0.8 * episode.wait.mean() + 0.2 * episode.usual_wait + 1e-3
    shapes = episode.wait_shapes, episode.queries.bank.astype(np.int32)
    quantiles, _ = waits.summarise(histogram.detach().cpu().numpy(), *shapes, LEVELS)
    loss = activity_loss + _wait_loss(histogram, episode.wait, typical)
    return EpisodeLoss.of(loss, activity, target, quantiles[:, P50], episode)


def _states(network: FepNetwork, episode: Episode, encoder_fixed: bool) -> tuple[Tensor, Tensor]:
    """The Transformer's states at the queries, through which it learns, and at the remembered transitions."""
    runs, device, count = episode.runs, network.scales.device, len(episode.asked)
    if episode.states:
        return upload(episode.states[0][:count], device), upload(episode.states[0][count:], device)
    size = episode.queries.overall.shape[1], network.config.identity_width
    identities = np.random.default_rng(episode.seed).standard_normal(size, np.float32)
    wanted, back = np.unique(np.append(episode.asked, episode.remembered), return_inverse=True)
    arrays = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
    encoded, _ = encode_whole(layers_of(network.config, arrays)[0], network.config, identities, runs, wanted)
    states = encoded[back, :-KEY_WIDTH]
    hidden, remembered = upload(states[:count], device), upload(states[count:], device)
    if encoder_fixed:
        episode.states.append(states)
    elif torch.is_grad_enabled():
        offsets = runs.offsets[: runs.offsets.searchsorted(min(_TRAINED_EVENTS, episode.asked[-1] + 1)) + 1]
        events, asked = np.arange(offsets[-1]), episode.asked[episode.asked < offsets[-1]]
        values = describe(runs, events).values
        inputs = upload(identities[runs.activity[events]], device), upload(values, device)
        trained = network.encode(PlainAttention(offsets, events, device=device), *inputs)[0]
        hidden = torch.cat([trained.index_select(0, upload(asked, device)), hidden[len(asked) :]])
    return hidden, remembered


def _wait_loss(histogram: Tensor, wait: NDArray[np.float64], typical: float) -> Tensor:
    """The log score, which minds all scales, plus the ranked score in seconds, which minds the long."""
    true_bin = upload(waits.bin_of(wait), histogram.device)[:, None]
    log_score = -(histogram.gather(1, true_bin) + 1e-5).log().mean()
    widths = histogram.new_tensor(np.diff(np.minimum(waits.EDGES / typical, 30), prepend=0))
    passed = torch.arange(waits.BINS, device=histogram.device) >= true_bin
    return _LOG_SCORE_WEIGHT * log_score + ((histogram.cumsum(1) - passed.float()).square() @ widths).mean()
