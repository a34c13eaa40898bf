"""Made-up logs whose true chances are known, and a model that says what it is told to."""

from dataclasses import dataclass

import numpy as np

from streamer.events.batch import SECOND, Events, Kind
from streamer.forecast.protocol import LEVELS, CacheUse, Prediction
from streamer.text import DAY


def walks(rules, cases, days, seed=0, declare=(), until=None):
    """Cases that start evenly over `days`, at the first rule. A rule gives an activity's successors as
    (name, chance, mean wait in seconds), and what is left of the chance ends the case."""
    random, rows = np.random.default_rng(seed), []
    for case in range(cases):
        activity, time = next(iter(rules)), case / cases * days * DAY
        while activity:
            rows.append((f"{seed}-{case}", activity, round(time * SECOND)))
            draw, successors, activity = random.random(), rules.get(activity, []), None
            for name, chance, wait in successors:
                if (draw := draw - chance) < 0:
                    activity, time = name, time + random.exponential(wait)
                    break
    case, activity, time = zip(*sorted(rows, key=lambda row: row[2]), strict=True)
    kind = [Kind.LAST if name in declare else Kind.EVENT for name in activity]
    events = Events.of(case, activity, time, kind=kind)
    return events if until is None else events[events.time <= until * DAY * SECOND]


@dataclass
class Stubborn:
    """A model and its forecaster: always the same chances, and an exponential wait with this mean."""

    chances: dict[str, float]
    wait: float
    id: str = "stubborn@1"
    kind: str = "stubborn"
    learns = False

    def start(self, runtime):
        self._vocabulary = runtime.vocabulary
        self._codes = runtime.vocabulary.encode(list(self.chances))
        return self

    def forecast(self, sequences):
        rows = len(sequences.rows)
        chances = np.zeros((rows, len(self._vocabulary)), np.float32)
        chances[:, self._codes] = list(self.chances.values())
        wait = np.tile(-self.wait * np.log1p(-LEVELS), (rows, 1))
        return Prediction(chances, wait, np.full(rows, float(self.wait)), 1)

    imagine = forecast

    def learn(self, prediction):
        pass

    def snapshot(self):
        return b""

    def cache_use(self):
        return CacheUse()
