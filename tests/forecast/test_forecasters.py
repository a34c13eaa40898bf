"""What every model must do. A new kind of model joins by adding a line to FITS."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from streamer.events.batch import SECOND, Events
from streamer.events.simulate import order_to_cash
from streamer.forecast import ngram
from streamer.forecast.fep import model as fep
from streamer.forecast.folder import load_model, write_folder
from streamer.forecast.protocol import LEVELS, P50, Runtime
from streamer.forecast.sequences import WINDOW, Sequences
from streamer.forecast.vocabulary import Vocabulary
from streamer.training.dtpp import loop as dtpp

HISTORY, LIVE = order_to_cash(250, seed=1), order_to_cash(30, seed=2)
FITS = {
    "ngram": ngram.fit,
    "fep": fep.fit,
    "dtpp": lambda events: dtpp.fit(events, dtpp.Recipe("history", most_steps=60, batch_events=128)),
    "dtpp-markov": lambda events: dtpp.fit(events, dtpp.Recipe("markov", most_steps=60, batch_events=128)),
}
LEARNERS = {"ngram": ngram.NGram, "fep": fep.pretrained}


@cache
def fitted(kind):
    return FITS[kind](HISTORY)


@pytest.fixture(params=FITS)
def model(request):
    return fitted(request.param)


@pytest.fixture(params=LEARNERS)
def learner(request):
    return LEARNERS[request.param]()


def start(model, events=LIVE, names=(), **runtime):
    vocabulary = Vocabulary(names)
    forecaster = model.start(Runtime(vocabulary, **runtime))
    return forecaster, Sequences.of_log(events, vocabulary).windows(), vocabulary


def assert_same(got, expected, rows=slice(None), columns=slice(None)):
    np.testing.assert_allclose(got.next[:, columns], expected.next[rows], atol=2e-3)
    np.testing.assert_allclose(got.wait[:, P50], expected.wait[rows, P50], rtol=2e-2, atol=1e-3)


def assert_valid(prediction, sequences, vocabulary):
    rows = len(sequences.rows)
    assert prediction.next.shape == (rows, len(vocabulary)) and prediction.next.dtype == np.float32
    assert prediction.next.min() >= 0
    np.testing.assert_allclose(prediction.next.sum(1), 1, atol=1e-3)
    assert prediction.wait.shape == (rows, len(LEVELS))
    assert np.isfinite(prediction.wait).all() and (np.diff(prediction.wait, prepend=0) >= 0).all()
    assert np.isfinite(prediction.mean_wait).all() and prediction.mean_wait.min() >= 0
    assert prediction.support > 0


def accuracy(prediction, sequences):
    return np.mean(
        prediction.next[sequences.observed - 1].argmax(1) == sequences.activity[sequences.observed]
    )


def test_forecasts_are_distributions_that_beat_guessing(model):
    forecaster, sequences, vocabulary = start(model)
    prediction = forecaster.forecast(sequences)
    assert_valid(prediction, sequences, vocabulary)
    assert accuracy(prediction, sequences) > 0.6
    gaps = sequences.gap_before(sequences.observed)
    error = np.abs(prediction.wait[sequences.observed - 1, P50] - gaps).mean()
    assert error < np.abs(np.median(gaps) - gaps).mean()


def test_event_by_event_equals_all_at_once_so_later_events_change_nothing(model):
    forecaster, sequences, _ = start(model)
    whole = start(model)[0].forecast(sequences)
    for length in range(1, sequences.lengths.max() + 1):
        runs = np.flatnonzero(sequences.lengths >= length)
        step = forecaster.forecast(sequences.take(runs, np.full(len(runs), length)))
        assert_same(step, whole, sequences.offsets[runs] + length - 1)


def test_a_cache_that_is_too_small_changes_nothing(model):
    forecaster, sequences, _ = start(model, cache_bytes=1)
    assert_same(forecaster.forecast(sequences), start(model)[0].forecast(sequences))


def test_a_batch_that_is_encoded_a_part_at_a_time_gives_the_same(model, monkeypatch):
    forecaster, sequences, _ = start(model)
    ends = replace(sequences, asked=np.minimum(sequences.asked, 2))
    expected = forecaster.forecast(ends)
    monkeypatch.setattr("streamer.forecast.cached._EVENTS_AT_ONCE", 37)
    assert_same(start(model)[0].forecast(ends), expected)


def test_another_history_under_the_same_case_number_is_not_mistaken_for_it(model):
    forecaster, sequences, _ = start(model)
    expected = forecaster.forecast(sequences)
    assert_same(forecaster.forecast(replace(sequences, case=sequences.case[::-1].copy())), expected)


def test_an_imagined_event_is_forecast_as_a_real_one_and_leaves_no_trace(model):
    forecaster, sequences, _ = start(model)
    runs = np.flatnonzero(sequences.lengths >= 4)
    two, three, four = (sequences.take(runs, np.full(len(runs), length)) for length in (2, 3, 4))
    other = replace(three, activity=np.where(three.position == 2, three.activity[0], three.activity))
    forecaster.forecast(two)
    three, four = (replace(each, case=np.arange(len(runs))) for each in (three, four))
    going = four.take(np.arange(1, len(runs), 2))
    assert_same(forecaster.imagine(three), start(model)[0].forecast(three))
    assert_same(forecaster.imagine(going), start(model)[0].forecast(going))
    assert_same(forecaster.forecast(other), start(model)[0].forecast(other))


def test_the_engines_codes_do_not_matter(model):
    forecaster, sequences, vocabulary = start(model)
    other, recoded, reversed_vocabulary = start(model, names=vocabulary.names[::-1])
    columns = reversed_vocabulary.encode(vocabulary.names)
    assert_same(other.forecast(recoded), forecaster.forecast(sequences), columns=columns)


def test_unseen_activities_ties_and_very_long_cases_are_forecast(model):
    size = 3 * WINDOW
    gaps = np.resize([0, 1, 0, 90 * 86_400 * SECOND, SECOND], size)
    events = Events.of(["long"] * size, np.resize(["never seen", LIVE.activity[0]], size), np.cumsum(gaps))
    forecaster, sequences, vocabulary = start(model, events)
    assert_valid(forecaster.forecast(sequences), sequences, vocabulary)


def test_a_saved_model_is_the_same_model(model, tmp_path):
    write_folder(tmp_path / "model", model.kind, model.folder.config, model.folder.files)
    loaded = load_model(tmp_path / "model")
    assert (loaded.kind, loaded.id) == (model.kind, model.id)
    forecaster, sequences, _ = start(loaded)
    assert_same(forecaster.forecast(sequences), start(model)[0].forecast(sequences))


def test_learning_in_one_engine_leaves_the_model_as_it_was(model):
    forecaster, sequences, _ = start(model)
    before = forecaster.forecast(sequences)
    forecaster.learn(before)
    assert_same(start(model)[0].forecast(sequences), before)


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("gap", [0, 60])
def test_one_activity_with_one_wait_is_forecast_exactly(kind, gap):
    events = Events.of(np.tile(np.arange(20).astype(str), 4), ["a"] * 80, np.arange(80) // 20 * gap * SECOND)
    forecaster, sequences, vocabulary = start(FITS[kind](events), events)
    prediction = forecaster.forecast(sequences)
    assert_valid(prediction, sequences, vocabulary)
    np.testing.assert_allclose(prediction.wait[sequences.observed - 1, P50], gap, rtol=0.02)


def test_a_learner_knows_nothing_until_it_is_told_to_learn(learner):
    forecaster, sequences, _ = start(learner)
    forecaster.forecast(sequences)
    first = forecaster.forecast(sequences)
    assert first.support == 0 and not first.next.any()
    forecaster.learn(first)
    second = forecaster.forecast(sequences)
    assert second.support == len(sequences.observed) and accuracy(second, sequences) > 0.6


def test_a_snapshot_carries_what_was_learned_to_other_codes(learner):
    forecaster, sequences, vocabulary = start(learner)
    forecaster.learn(forecaster.forecast(sequences))
    heir, recoded, other_vocabulary = start(learner, names=vocabulary.names[::-1])
    heir.restore(forecaster.snapshot())
    got, expected = heir.forecast(recoded), forecaster.forecast(sequences)
    assert got.support == expected.support
    assert_same(got, expected, columns=other_vocabulary.encode(vocabulary.names))
