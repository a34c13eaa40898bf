import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.errors import StreamerError
from streamer.events.batch import SECOND
from streamer.forecast import waits
from streamer.forecast.fep import snapshot
from streamer.forecast.fep.cohorts import Cohorts, band_of
from streamer.forecast.fep.context import Context, Lesson
from streamer.forecast.fep.traits import Trait, describe
from streamer.forecast.fep.transitions import no_keys
from streamer.forecast.sequences import Sequences, offsets_of
from streamer.forecast.vocabulary import Vocabulary

START, QUICK, SLOW, RARE = range(4)


def stream(context, second_activity, wait, batch=500):
    """Teach cases of two events, one beginning each second, up to the moment when the last begins."""
    began = np.arange(len(wait))
    times = np.column_stack([began, began + wait]).ravel() * SECOND
    activity = np.column_stack([np.full(len(wait), START), second_activity]).ravel()
    cases = Sequences.of_cases(np.arange(0, len(times) + 1, 2), activity, times)
    order = np.argsort(times, kind="stable")
    order = order[times[order] <= began[-1] * SECOND]
    for events in map(np.sort, np.array_split(order, len(order) // batch + 1)):
        observed = events[events % 2 == 1]
        histories = snapshot.histories_of(cases, observed - 1)
        context.learn(Lesson.of(cases, events, observed, no_keys(len(observed)), histories))
    context.settle()
    return context.shelves[START]


def test_a_full_shelf_keeps_slow_transitions_in_their_true_share():
    slow = np.random.default_rng(0).random(30_000) < 0.4
    shelf = stream(Context(shelf_limit=400), np.where(slow, SLOW, QUICK), np.where(slow, 10_000, 1))
    assert len(shelf) == 400
    assert np.mean(shelf.facts["next"] == SLOW) == pytest.approx(0.4, abs=0.07)


def test_cases_that_still_wait_count_towards_the_slow_successor():
    slow = np.random.default_rng(0).random(1000) < 0.5
    shelf = stream(Context(), np.where(slow, SLOW, QUICK), np.where(slow, 700, 1))
    assert np.mean(shelf.facts["next"] == SLOW) < 0.3
    long_run = shelf.successors[1]
    assert long_run[SLOW] / long_run.sum() == pytest.approx(0.5, abs=0.08)


def test_a_full_shelf_favours_the_recent_and_keeps_a_rare_successor():
    following = np.where(np.arange(20_000) == 5, RARE, QUICK)
    shelf = stream(Context(shelf_limit=200), following, np.ones(20_000, int))
    assert np.median(shelf.facts["time"]) > 19_000
    assert np.mean(shelf.facts["time"] < 15_000) > 0.05
    assert RARE in shelf.facts["next"]


def test_with_many_activities_the_total_stays_within_its_limit():
    context, activity = Context(total_limit=500), np.random.default_rng(0).integers(0, 40, 5000)
    case = Sequences.of_cases(np.array([0, 5000]), activity, np.arange(5000) * SECOND).windows()
    context.learn(Lesson.of(case, case.rows, case.observed, no_keys(4999), case.observed))
    assert 300 < sum(map(len, context.shelves.values())) <= 500
    assert all(map(len, context.shelves.values())) and context.support == 4999


def test_kaplan_meier_leaves_out_the_cases_that_never_go_on():
    cohorts, times = Cohorts(), np.arange(1000.0)
    cohorts.add_events(times)
    cohorts.add_transitions(times[:900:4], waits.bin_of(np.full(225, 100.0)))
    [chances] = cohorts.waits(1000, memories=(1e6,))
    assert chances[band_of(waits.bin_of(100.0))] == chances.sum() == pytest.approx(0.25, abs=0.02)


def test_a_snapshot_restores_every_transition():
    slow = np.random.default_rng(0).random(600) < 0.5
    context, names = Context(shelf_limit=100), ["start", "quick", "slow"]
    shelf = stream(context, np.where(slow, SLOW, QUICK), np.where(slow, 50, 1))
    adopted, stored = [], snapshot.pack(context, names)
    restored = snapshot.unpack(stored, Context(), adopted.extend, lambda runs: no_keys(len(runs.time)))
    twin = restored.shelves[START]
    assert adopted == names
    assert twin.facts.tolist() == shelf.facts.tolist()
    np.testing.assert_array_equal(twin.cohorts.followed, shelf.cohorts.followed)
    assert restored.support == context.support


@given(st.lists(st.lists(st.integers(0, 1), min_size=2, max_size=5), min_size=1, max_size=8))
def test_a_snapshot_holds_each_history_and_no_run_that_another_extends(cases):
    activity, lengths = np.concatenate(cases), np.array([len(case) for case in cases])
    runs = Sequences.of_cases(offsets_of(lengths), activity, np.zeros(len(activity), np.int64))
    observed, context = runs.observed, Context()
    histories = snapshot.histories_of(runs, observed - 1)
    context.learn(Lesson.of(runs, runs.rows, observed, no_keys(len(observed)), histories))
    kept, events, _ = snapshot.contents(context)
    shelved = [history for shelf in context.shelves.values() for history in shelf.source[: len(shelf)]]
    assert snapshot.histories_of(kept, events).tolist() == shelved
    extended = {history[:end] for history in shelved for end in range(len(history))}
    assert len(kept) == len(set(shelved) - extended)


def test_a_damaged_or_newer_snapshot_is_refused(monkeypatch):
    context = Context()
    stream(context, np.full(10, QUICK), np.ones(10, int))
    with monkeypatch.context() as later:
        later.setattr(snapshot, "FORMAT", snapshot.FORMAT + 1)
        newer = snapshot.pack(context, ["a", "b"])
    for content, message in ((newer, "Upgrade streamer"), (newer[:-5], "damaged")):
        with pytest.raises(StreamerError, match=message):
            snapshot.unpack(content, Context(), Vocabulary().encode, no_keys)


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 5000])), min_size=1, max_size=30))
def test_traits_say_what_their_names_do(history):
    activity, gaps = np.array(history).T
    case = Sequences.of_cases(np.array([0, len(history)]), activity, gaps.cumsum() * SECOND)
    traits = describe(case, case.rows)
    for event, (values, sets) in enumerate(zip(traits.values, traits.sets, strict=True)):
        past = activity[: event + 1].tolist()
        earlier = [i for i in range(event) if past[i] == past[-1]]
        assert np.exp(values[Trait.OCCURRENCES]) == pytest.approx(len(earlier) + 1)
        assert values[Trait.ECHO] == (past[earlier[-1] + 1] if earlier else -1)
        assert sets.tolist() == [
            sum(1 << code for code in members)
            for members in (
                set(past),
                {c for c in past if past.count(c) > 1},
                set(past[-4:]),
                set(past[-10:]),
            )
        ]
        for other in range(event):
            same = activity[max(other - 2, 0) : other].tolist() == past[-3:-1]
            assert (traits.values[other, Trait.PREVIOUS_2] == values[Trait.PREVIOUS_2]) == same


def test_habits_find_a_sharp_effect_of_the_hour_on_both_outcomes():
    began = np.random.default_rng(0).integers(0, 100 * 86_400, 4000)
    night = began // 3600 % 24 < 6
    times = np.column_stack([began, began + np.where(night, 50_000, 60)]).ravel() * SECOND
    activity = np.column_stack([np.full(4000, START), np.where(night, SLOW, QUICK)]).ravel()
    cases, context = Sequences.of_cases(np.arange(0, 8001, 2), activity, times), Context()
    taught, asked = cases.observed[:3000], cases.observed[3000:] - 1
    context.learn(Lesson.of(cases, taught - 1, taught, no_keys(3000), taught))
    next, wait = context.habits.forecast(cases.activity[asked], describe(cases, asked).points, 3)
    np.testing.assert_allclose(next[:, SLOW], night[3000:], atol=0.2)
    np.testing.assert_allclose(wait[:, waits.bin_of(1000.0) :].sum(1), night[3000:], atol=0.2)
