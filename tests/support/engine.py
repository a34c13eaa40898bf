"""A transparent model, streams that hit every rule, and a replica with its state topic."""

import json
import zlib
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from streamer.engine.core import EngineCore
from streamer.engine.options import EngineOptions
from streamer.engine.records import StepOutput
from streamer.events.batch import NO_TIME, SECOND, Events, Kind
from streamer.events.fields import Fields
from streamer.forecast.protocol import LEVELS, CacheUse, Prediction

ACTIVITIES = ["a", "b", "c", "rare"]
FACTS = ["closed_at", "deadline", "loaded_until", "heard", "due", "usual", "last", "warned_for", "missed_for"]
FIELDS = Fields(("team", "region"), ("amount",), ("owner",))
PATIENCE = 100  # seconds, at every high level of the wait


def fingerprint(window, skipped, started):
    """Of the (activity, time, attributes...) tuples that a model reads."""
    return zlib.crc32(repr((window, skipped, started)).encode()) % 10**9


class Echo:
    """Always forecasts the same, except that the mean wait is a fingerprint of what it was shown."""

    kind, id = "echo", "echo@1"

    def start(self, runtime):
        runtime.vocabulary.encode(ACTIVITIES)
        return EchoForecaster(runtime.vocabulary)


class EchoForecaster:
    learns = True

    def __init__(self, vocabulary):
        self.vocabulary = vocabulary

    def forecast(self, sequences):
        names = [self.vocabulary.names[code] for code in sequences.activity]
        values = np.hstack([sequences.labels, np.nan_to_num(sequences.numbers)]).astype(int).tolist()
        events = [(*event, *own) for *event, own in zip(names, sequences.time.tolist(), values, strict=True)]
        prints = [
            fingerprint(
                events[sequences.offsets[run] : row + 1],
                int(sequences.skipped[run]),
                int(sequences.started[run]),
            )
            for row, run in zip(sequences.rows, sequences.run[sequences.rows], strict=True)
        ]
        chances = np.zeros((len(prints), len(self.vocabulary)), np.float32)
        chances[:, :4] = 0.5, 0.3, 0.1999, 0.0001
        wait = np.tile(np.minimum(LEVELS * 2, 1) * PATIENCE, (len(prints), 1))
        return Prediction(chances, wait, np.array(prints, float), support=10_000)

    imagine = forecast

    def learn(self, prediction):
        pass

    def snapshot(self):
        return b""

    def cache_use(self):
        return CacheUse()


def events_of(*rows, **columns):
    """Rows are (case, activity, seconds) and perhaps a Kind."""
    cases, activities, seconds = ([row[column] for row in rows] for column in range(3))
    kinds = [row[3] if len(row) > 3 else Kind.EVENT for row in rows]
    return Events.of(cases, activities, np.multiply(seconds, SECOND), kind=kinds, **columns)


def random_events(seed, size, cases, late=0.1, ends=0.1, partitions=1):
    """With ties, late events, resends, deadlines, every Kind, and now and then a long pause."""
    random = np.random.default_rng(seed)
    time = np.cumsum(random.choice([0, 1, 7, 400], size, p=[0.3, 0.4, 0.29, 0.01]))
    time -= (random.random(size) < late) * random.integers(1, 300, size)
    case = random.integers(0, cases, size)
    return Events.of(
        [f"case {number}" for number in case],
        random.choice(ACTIVITIES, size, p=[0.4, 0.3, 0.2, 0.1]).tolist(),
        time * SECOND,
        kind=random.choice(list(Kind), size, p=[1 - ends, *[ends / 3] * 3]),
        event_id=random.integers(1, size + 2, size) * (random.random(size) < 0.3),
        deadline=np.where(random.random(size) < 0.1, (time + 50) * SECOND, NO_TIME),
        partition=case % partitions,
    )


def with_attributes(events, seed=0):
    """For FIELDS. Each event states about a third of them."""
    random = np.random.default_rng(seed)
    values = random.integers(1, 4, (len(events), 4)) * (random.random((len(events), 4)) < 0.3)
    return replace(
        events,
        labels=values[:, :2].astype(np.uint32),
        numbers=np.where(values[:, 2:3], values[:, 2:3], np.nan).astype(np.float32),
        carried=np.where(values[:, 3:], values[:, 3:].astype(str).astype(object), None),
    )


def streams(**fixed):
    choices = {
        "seed": st.integers(0, 10**6),
        "size": st.sampled_from([5, 60, 280]),
        "cases": st.sampled_from([1, 2, 30]),
        "late": st.sampled_from([0, 0.1]),
        "ends": st.sampled_from([0, 0.1]),
        "partitions": st.sampled_from([1, 3]),
    }
    return st.builds(random_events, **(choices | {name: st.just(value) for name, value in fixed.items()}))


batch_sizes = st.lists(st.sampled_from([1, 2, 7, 50, 1000]), min_size=1, max_size=4)


def split(events, sizes):
    """Batches of these sizes, over and over."""
    done = 0
    while done < len(events):
        for size in sizes:
            if done < len(events):
                yield events[done : (done := done + size)]


class Replica:
    """An engine, frozen unless told otherwise, and the compacted topic that holds its state."""

    def __init__(self, model=None, **options):
        self.models = [model or Echo()]
        self.options = EngineOptions(
            **({"frozen": True, "ends_declared": True, "scoring": False, "overdue_rate": 0.001} | options)
        )
        self.core = EngineCore(self.models, self.options)
        self.topic = {}
        self.bytes_written = 0

    def process(self, events, watermark=None, history=None):
        self.step = self.core.step(events, watermark, history)
        self.write(self.core.changes())
        self.core.learn(self.step)
        output = StepOutput(self.step.forecasts, self.step.alerts, self.step.alert_places)
        return [json.loads(line) for line in output.lines().split(b"\n")[:-1]]

    def send(self, *rows, **columns):
        """Event time follows the last row."""
        events = events_of(*rows, **columns)
        return self.process(events, int(events.time[-1]))

    def tick(self, seconds):
        return self.process(events_of(), seconds * SECOND)

    def write(self, records):
        for partition, key, value in records:
            self.bytes_written += len(key) + len(value or b"")
            self.topic.setdefault(partition, {})[key] = value
            if value is None:
                del self.topic[partition][key]

    def restart(self):
        self.core = EngineCore(self.models, self.options)
        for partition, records in self.topic.items():
            self.core.restore(partition, records)

    def state(self):
        """All that must survive a restart."""
        store, names, state = self.core.store, self.core.store.activities.texts, {}
        for partition, slots in store.slots.items():
            for case_id, slot in slots.items():
                places, attributes = store.places(np.array([slot])), store.attributes
                words = np.vstack(
                    [store.values[places, : attributes.width], store.stated(places), store.current[slot]]
                )
                values = words[:, : attributes.first_carried].tolist(), attributes.carried(words).tolist()
                events = [(time, id_, names[code]) for time, id_, code in store.events[places].tolist()]
                state[partition, case_id] = store.table[FACTS][slot].item(), events, values
        return state, self.core.open_cases


def forecasts_in(records):
    return [record for record in records if record["type"] == "forecast"]


def alerts_in(records, kind):
    return [record for record in records if record.get("kind") == kind]
