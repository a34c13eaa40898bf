"""The GPU path against the CPU's. Without a GPU it runs on the CPU, around a stand-in for FlashAttention."""

from dataclasses import asdict, replace
from functools import cache

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.overrides import TorchFunctionMode

from streamer.attention import cache as kv
from streamer.attention.flash import context_attention
from streamer.attention.graphs import Graphs
from streamer.attention.kernels import choose_kernel, flash_kernel
from streamer.events.simulate import order_to_cash
from streamer.forecast.fep import model as fep
from streamer.forecast.fep.weights import WEIGHTS_FILE
from streamer.forecast.folder import Folder
from streamer.forecast.protocol import P50, Runtime
from streamer.forecast.sequences import Sequences
from streamer.forecast.vocabulary import Vocabulary
from streamer.training.dtpp import loop as dtpp
from streamer.training.pretraining.designs import new_network
from tests.support import flash

HISTORY, LIVE = order_to_cash(150, seed=1), order_to_cash(40, seed=2)
META = torch.device("meta")
KINDS = ["fep", "paper", "dtpp"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@cache
def model_of(kind):
    if kind == "dtpp":
        return dtpp.fit(HISTORY, dtpp.Recipe("history", most_steps=30, batch_events=128))
    if kind == "fep":
        return fep.fit(HISTORY)
    torch.manual_seed(0)
    network = new_network("quantile-random")
    config = {"design": "quantile-random", "network": asdict(network.config)}
    weights = {WEIGHTS_FILE: safetensors.torch.save(network.state_dict())}
    return fep.load(Folder("fep", config, weights)).with_history(HISTORY)


def stream(model, device, in_torch=True):
    """Forecasts for a prefill, then for events that come one at a time and are learned, and for a path."""
    vocabulary = Vocabulary()
    start = model.start_in_torch if in_torch and type(model) is fep.FepModel else model.start
    forecaster = start(Runtime(vocabulary, device=device, cache_bytes=1 << 20))
    cases = Sequences.of_log(LIVE, vocabulary)
    runs = np.flatnonzero(cases.lengths >= 8)
    for length in range(4, 8):
        prediction = forecaster.forecast(cases.take(runs, np.full(len(runs), length)))
        forecaster.learn(prediction)
        yield prediction
    yield forecaster.imagine(replace(cases.take(runs, np.full(len(runs), 8)), case=np.arange(len(runs))))
    yield forecaster.forecast(cases)


def shapes_only(query, *_):
    return torch.empty_like(query), torch.empty(query.shape[1], len(query), device="meta")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.mark.parametrize("kind", KINDS)
def test_forecasts_match_the_cpus_within_bfloat16_rounding(kind, device, monkeypatch):
    expected = list(stream(model_of(kind), "cpu", in_torch=False))
    if device == "cpu":
        monkeypatch.setattr(kv, "choose_kernel", lambda *_: flash.stand_in())
    for got, wanted in zip(stream(model_of(kind), device), expected, strict=True):
        np.testing.assert_allclose(got.next, wanted.next, atol=0.02)
        # A median can jump between two modes, so a few may differ widely.
        assert np.isclose(got.wait[:, P50], wanted.wait[:, P50], rtol=0.1, atol=1).mean() > 0.95


@pytest.mark.parametrize("kind", KINDS)
def test_what_graphs_capture_never_reads_a_value_on_the_host(kind, monkeypatch):
    """Tensors on the meta device have no values, and refuse to mix with the host's."""
    captured = []

    def record(_, call):
        captured.append(call())
        return call

    monkeypatch.setattr(kv, "choose_kernel", lambda *_: flash_kernel("meta", shapes_only))
    monkeypatch.setattr(Graphs, "_record", record)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: torch.ones(tensor.shape))
    next(stream(model_of(kind), "meta"))
    assert len(captured) == (1 if kind == "dtpp" else 2)


def test_feps_read_of_a_large_batch_never_copies_a_bank_for_each_query(monkeypatch):
    sizes = []

    class Sizes(TorchFunctionMode):
        def __torch_function__(self, function, _types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            sizes.append(result.nbytes if isinstance(result, torch.Tensor) else 0)
            return result

    vocabulary = Vocabulary()
    monkeypatch.setattr(kv, "choose_kernel", lambda *_: flash_kernel("meta", shapes_only))
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: torch.ones(tensor.shape))
    forecaster = fep.fit(order_to_cash(500, seed=1)).start(Runtime(vocabulary, frozen=True, device="meta"))
    cases, banks = Sequences.of_log(order_to_cash(500, seed=2), vocabulary), forecaster.context.banks
    with Sizes():
        forecaster.predict(cases, torch.empty(len(cases.rows), 72, device=META))
    a_bank = sum(part[..., : banks.table["size"].max()].nbytes for part in banks.keys)
    assert 0 < max(sizes) < len(cases.time) * a_bank / 5


@needs_gpu
def test_flash_attention_passes_its_check_and_graphs_are_captured(caplog):
    assert choose_kernel(torch.device("cuda")).packed
    list(stream(model_of("fep"), "cuda"))
    assert "CUDA graphs are off" not in caplog.text


@needs_gpu
def test_attention_split_over_a_long_context_is_exact():
    query, keys, values = (torch.randn(1, 4, count, 32, device="cuda") for count in (99, 20_001, 20_001))
    keys, values = keys.bfloat16(), values.bfloat16()
    expected = torch.nn.functional.scaled_dot_product_attention(query * 3, keys.float(), values.float())
    torch.testing.assert_close(context_attention(query * 3, keys, values), expected, atol=0.02, rtol=0.02)
