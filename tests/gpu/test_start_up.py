"""Choosing a GPU and getting it ready. No test here needs one."""

import subprocess
import sys

import pytest
import torch

from streamer.attention import cache as kv
from streamer.attention.graphs import Graphs
from streamer.attention.kernels import flash_kernel
from streamer.engine.core import EngineCore
from streamer.engine.devices import choose_device
from streamer.engine.options import EngineOptions
from streamer.engine.running import capture_graphs, run_through
from streamer.errors import StreamerError
from streamer.events.simulate import order_to_cash
from streamer.forecast.fep.model import FepModel, pretrained


def test_a_card_that_torch_has_no_kernels_for_gives_way_to_the_cpu(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert choose_device("auto") == "cpu"
    assert "Using the CPU" in caplog.text and "no kernel image" in caplog.text
    with pytest.raises(StreamerError, match="no kernel image"):
        choose_device("cuda")


@pytest.mark.parametrize("has_driver", [False, True])
def test_the_default_model_loads_torch_only_to_look_for_a_gpu(has_driver):
    script = f"""
import sys, streamer
from streamer.engine import devices
from streamer.events.simulate import order_to_cash
from streamer.forecast.fep.model import fit
devices._has_driver = lambda: {has_driver}
engine = streamer.Engine(fit(order_to_cash(20)))
engine.process([{{"case_id": "A", "activity": "Order", "timestamp": "2024-03-02"}}])
engine.explain("A")
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(has_driver)


def test_live_traffic_captures_no_graph_of_the_encoder(monkeypatch):
    def zeros(query, *_):
        return torch.zeros_like(query), torch.zeros(query.shape[1], len(query))

    captured, run = set(), Graphs.run

    def noting(graphs, key, *arguments):
        result = run(graphs, key, *arguments)
        captured.update(each for each in graphs._graphs if each[0][0] != "decode")
        return result

    monkeypatch.setattr(kv, "choose_kernel", lambda *_: flash_kernel("zeros", zeros))
    monkeypatch.setattr(Graphs, "run", noting)
    monkeypatch.setattr(FepModel, "start", FepModel.start_in_torch)
    core = EngineCore([pretrained()], EngineOptions(alerts=False, scoring=False, durable=False, device="cpu"))
    capture_graphs(core)
    before = set(captured)
    assert sum(len(turn.step.forecasts) for turn in run_through(core, order_to_cash(60))) > 500
    assert len(before) == 20 and captured == before
