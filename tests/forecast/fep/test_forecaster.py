from dataclasses import replace

import numpy as np
import pytest

from streamer.errors import StreamerError
from streamer.events.batch import SECOND
from streamer.events.fields import Fields
from streamer.forecast.fep import model as fep
from streamer.forecast.fep.banks import KEY_WIDTH
from streamer.forecast.fep.network import TILE, tiles_of
from streamer.forecast.folder import Folder
from streamer.forecast.protocol import Runtime
from streamer.forecast.sequences import Sequences
from streamer.forecast.vocabulary import Vocabulary
from streamer.training.pretraining.processes import simulate_process


def test_the_compiled_network_gives_what_torch_gives():
    cases = simulate_process(3, 2500).windows()
    random, count = np.random.default_rng(0), len(cases.time)
    cases = replace(
        cases,
        labels=np.roll(1 + cases.activity % 3, -1)[:, None].astype(np.uint32),
        numbers=random.random((count, 1), np.float32),
    )
    history, live = (cases.take(runs) for runs in np.split(np.arange(len(cases)), [len(cases) * 9 // 10]))

    def forecast(start):
        names = Vocabulary([f"step {code}" for code in range(cases.activity.max() + 1)])
        forecaster = start(Runtime(names, fields=Fields(("hint",), ("noise",))))
        forecaster.learn(forecaster.forecast(history))
        return forecaster.forecast(live)

    compiled, plain = forecast(fep.pretrained().start), forecast(fep.pretrained().start_in_torch)
    np.testing.assert_allclose(compiled.next, plain.next, atol=1e-4)
    np.testing.assert_allclose(compiled.mean_wait, plain.mean_wait, rtol=0.02)


def test_weights_of_other_sizes_than_stated_are_refused():
    folder = fep.pretrained().folder
    config = folder.config | {"network": folder.config["network"] | {"judge_width": 48}}
    with pytest.raises(StreamerError, match="sizes"):
        fep.load(Folder("fep", config, folder.files))


def test_queries_share_their_banks_keys_in_tiles():
    bank = np.random.default_rng(0).integers(5, size=4096)
    members, of_tile, place = tiles_of(bank)
    assert len(members) <= 4096 // TILE + 5
    assert (members.ravel()[place] == np.arange(4096)).all() and (of_tile[place // TILE] == bank).all()


def test_a_transition_has_its_key_though_its_first_event_was_encoded_only_in_passing():
    case = Sequences.of_cases(np.array([0, 8]), np.arange(8) % 3, np.arange(8) ** 2 * SECOND)

    def key_after(*earlier):
        forecaster = fep.pretrained().start(Runtime(Vocabulary("abc")))
        for sequences in earlier:
            forecaster.forecast(sequences)
        branch = replace(case.take(np.array([0]), np.array([4])), time=np.array([0, 1, 4, 5]) * SECOND)
        forecaster.learn(forecaster.forecast(branch))
        return forecaster.context.banks.keys.vectors[:KEY_WIDTH, forecaster.context.banks.held_columns()]

    assert key_after(case.take(np.array([0]), np.array([8]))) == pytest.approx(key_after(), abs=1e-5)


def test_an_activity_that_takes_over_a_code_inherits_nothing():
    names = Vocabulary(["rare", "end"])
    forecaster = fep.pretrained().start(Runtime(names))
    cases = Sequences.of_cases(np.arange(0, 21, 2), np.arange(20) % 2, np.arange(20) * SECOND)
    forecaster.learn(forecaster.forecast(cases))
    names.names[0], names.codes["new"] = "new", names.codes.pop("rare")
    forecaster.learn(forecaster.forecast(cases.take(np.array([0]))))
    assert forecaster.context.banks.table["offered"].sum() == 1
    assert b'"new"' in forecaster.snapshot() and b'"rare"' not in forecaster.snapshot()
