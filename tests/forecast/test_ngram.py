import numpy as np
import pytest

from streamer.events.batch import SECOND, Events
from streamer.forecast import ngram
from streamer.forecast.protocol import LEVELS, Runtime
from streamer.forecast.sequences import Sequences
from streamer.forecast.vocabulary import Vocabulary


def log(cases, gaps=1):
    names = [name for case in cases for name in case]
    ids = np.repeat(np.arange(len(cases)), [len(case) for case in cases]).astype(str)
    return Events.of(ids, names, np.cumsum(np.broadcast_to(gaps, len(names))) * SECOND)


def after(model, case):
    vocabulary = Vocabulary()
    prediction = model.start(Runtime(vocabulary)).forecast(Sequences.of_log(log([case]), vocabulary))
    return dict(zip(vocabulary.names, prediction.next[-1], strict=True)), prediction


def test_it_looks_four_activities_back_and_backs_off_when_they_are_new():
    model = ngram.fit(log(["AmnoX", "BmnoY"] * 50))
    assert after(model, "Amno")[0]["X"] > 0.95 and after(model, "Bmno")[0]["Y"] > 0.95
    assert after(model, "Cmno")[0]["X"] == pytest.approx(0.5, abs=0.02)


def test_recent_cases_outweigh_many_old_ones():
    assert after(ngram.fit(log(["ab"] * 3000 + ["ac"] * 400)), "a")[0]["c"] > 0.8


def test_wait_quantiles_follow_the_waits():
    gaps = np.random.default_rng(0).uniform(0, 1000, 6000)
    _, prediction = after(ngram.fit(log(["ab"] * 3000, gaps)), "a")
    np.testing.assert_allclose(prediction.wait[0], 1000 * LEVELS, atol=100)
    assert prediction.mean_wait[0] == pytest.approx(500, abs=20)


def test_a_full_table_keeps_what_is_in_use():
    noise = np.random.default_rng(0).integers(300, size=(6000, 8)).astype(str).tolist()
    model = ngram.fit(log([case for each in noise for case in (each, "abc")]))
    assert len(model.folder.files[ngram.COUNTS]) < 12 << 20
    assert after(model, "ab")[0]["c"] > 0.95
