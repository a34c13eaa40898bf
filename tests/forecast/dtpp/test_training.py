from dataclasses import replace

import numpy as np
import pytest
from prometheus_client import REGISTRY

from streamer.errors import StreamerError
from streamer.events.batch import SECOND, Events
from streamer.forecast.dtpp.scales import Scales
from streamer.forecast.dtpp.training import Recipe, fit
from streamer.forecast.protocol import P50, Runtime
from streamer.forecast.sequences import Sequences
from streamer.forecast.vocabulary import Vocabulary
from streamer.text import DAY, HOUR

QUICK = Recipe(most_steps=120, batch_events=192)


def log(activities, starts, gaps):
    """Cases of equal length, from [cases, events] activities and the gaps between them."""
    times = (starts[:, None] + np.cumsum(np.pad(gaps, ((0, 0), (1, 0))), 1)).ravel()
    ids = np.repeat(np.arange(len(starts)), activities.shape[1]).astype(str)
    return Events.of(ids, activities.ravel(), times * SECOND)[times.argsort(kind="stable")]


def process(cases, seed):
    """Step 0 waits for 09:00. Step 4's wait decides step 5, and step 6 repeats the choice of step 0."""
    random = np.random.default_rng(seed)
    starts, kind, slow = random.uniform(0, 300 * DAY, cases), *random.integers(2, size=(2, cases))
    steps = [np.where(kind, "A", "B"), *np.repeat([["m"], ["n"], ["o"], ["p"]], cases, 1)]
    steps += [np.where(slow, "slow", "quick"), np.where(kind, "end A", "end B")]
    gaps = random.uniform(50, 70, (cases, 6))
    gaps[:, 0] = (9 * HOUR - starts) % DAY
    gaps[:, 4] *= np.where(slow, 100, 1)
    return log(np.column_stack(steps), starts, gaps)


TEST = process(200, seed=1)


@pytest.fixture(scope="module")
def model():
    return fit(process(1500, seed=0), replace(QUICK, most_steps=250))


def forecast(model, events=TEST):
    vocabulary = Vocabulary()
    forecaster = model.start(Runtime(vocabulary))
    cases = Sequences.of_log(events, vocabulary)
    return forecaster.forecast(cases), cases, vocabulary


def test_the_wait_until_morning_is_learned_from_the_calendar(model):
    prediction, cases, _ = forecast(model)
    first = cases.offsets[:-1]
    assert model.time_model == "history"
    # Whatever ignores the hour is off by 6 hours.
    assert np.abs(prediction.wait[first, P50] - cases.gap_before(first + 1)).mean() < 3 * HOUR


def test_the_true_wait_tells_the_activity_but_a_live_forecast_does_not_use_it(model):
    prediction, _, vocabulary = forecast(model)
    assert model.given_time(TEST).correct[4::6].mean() > 0.97
    assert np.abs(prediction.next[4::7, vocabulary.codes["slow"]] - 0.5).mean() < 0.15


def test_attention_reaches_past_the_recent_activities(model):
    prediction, cases, _ = forecast(model)
    assert np.mean(prediction.next[5::7].argmax(1) == cases.activity[6::7]) > 0.97


def test_the_history_model_gives_the_data_a_higher_likelihood(model):
    markov = fit(process(1500, seed=0), replace(QUICK, time_model="markov"))
    assert len(np.unique(forecast(markov)[0].wait[::7], axis=0)) == 2
    assert (
        model.given_time(TEST).log_likelihood[::6].mean() > markov.given_time(TEST).log_likelihood[::6].mean()
    )


def test_an_unknown_activity_is_counted_and_the_case_carries_on(model):
    before = REGISTRY.get_sample_value("streamer_unknown_activities_total")
    prediction, cases, _ = forecast(
        model, replace(TEST, activity=np.where(TEST.activity == "n", "?", TEST.activity))
    )
    assert REGISTRY.get_sample_value("streamer_unknown_activities_total") == before + 200
    assert np.mean(prediction.next[3::7].argmax(1) == cases.activity[4::7]) > 0.97


def test_the_seed_decides_the_model():
    ids = [fit(TEST, replace(QUICK, most_steps=5, seed=seed)).folder.digests for seed in (0, 0, 1)]
    assert ids[0] == ids[1] != ids[2]


def test_training_stops_and_markov_is_kept_when_the_validation_log_disagrees():
    steps, random = [], np.random.default_rng(0)
    starts, first = random.uniform(0, DAY, 1000), random.choice(["A", "B"], 1000)

    def cases(slow):
        names = np.column_stack([first, np.full(1000, "m"), np.where(slow, "x", "y")])
        return log(names, starts, random.lognormal(5 * np.column_stack([0 * slow, slow])))

    model = fit(
        cases(first == "A"), QUICK, cases(first == "B"), lambda done, total: steps.append(done / total)
    )
    assert steps[-1] < 0.7 and model.time_model == "markov"


def test_cases_too_new_to_show_their_slow_waits_have_no_era_of_their_own():
    events = log(np.tile(["a", "b"], (300, 1)), np.arange(300) * DAY, np.resize([1, 100 * DAY], (300, 1)))
    cases = Sequences.of_log(events[events.time < 300 * DAY * SECOND], Vocabulary())
    era = Scales.fit(cases).clocks(cases, cases.offsets[:-1])[:, -1]
    assert era[0] < era[100] < era[200] == era[-1]


def test_a_log_with_no_transition_is_refused():
    with pytest.raises(StreamerError, match="two events"):
        fit(Events.of(["1", "2"], ["a", "b"], [0, 1]))
