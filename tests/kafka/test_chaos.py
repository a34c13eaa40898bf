"""Short runs of `benchmarks.chaos`."""

from dataclasses import replace

from benchmarks import chaos

_BRIEF = ("session.timeout.ms=2000", "heartbeat.interval.ms=300", "transaction.timeout.ms=3000")
SHORT = chaos.Trial(
    events=20_000,
    faults=chaos.FAULTS,
    flags=("--role", "forecast", *(word for option in _BRIEF for word in ("--kafka-option", option))),
    freeze=3.5,
    rate=1000,
)


def run(broker, trial, folder):
    return chaos.run(broker, trial, [chaos.ngram_flags(folder, seed) for seed in (0, 1)], folder)


def test_every_record_is_answered_once_through_every_kind_of_fault(local_broker, library, tmp_path):
    audit = run(local_broker, replace(SHORT, client=library), tmp_path)
    assert not any(audit.violations().values()), audit.violations()
    assert (len(audit.records), len(audit.models)) == (SHORT.events, 2)
    assert audit.alerts


def test_a_broken_commit_fails_the_check(local_broker, tmp_path):
    trial = replace(SHORT, client="librdkafka", events=8000, faults=("freeze", "scale"), broken=True)
    violations = run(local_broker, trial, tmp_path).violations()
    assert violations["repeated or invented"] and violations["breaks in seq"]
