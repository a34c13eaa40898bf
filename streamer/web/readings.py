"""This process's own metrics, read back as rates and quantiles over a span of time."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from prometheus_client.metrics import MetricWrapperBase

from streamer import metrics


@dataclass(frozen=True)
class Reading:
    time: float
    events: float
    latency: dict[str, float]  # cumulative counts by upper bound
    scored: dict[str, float]  # these three by model
    correct: dict[str, float]
    covered: dict[str, float]

    @classmethod
    def take(cls, time: float) -> "Reading":
        scores = (
            by_label(counter, "model") for counter in (metrics.SCORED, metrics.CORRECT, metrics.COVERED)
        )
        return cls(time, total(metrics.EVENTS), by_label(metrics.END_TO_END_SECONDS, "le"), *scores)


@dataclass(frozen=True)
class Span:
    """What happened between two readings. A figure is None where nothing was counted."""

    start: Reading
    end: Reading

    @property
    def rate(self) -> float | None:
        return _ratio(self.end.events - self.start.events, self.end.time - self.start.time)

    def latency(self, level: float) -> float | None:
        """Interpolated within its bucket, as Prometheus does."""
        buckets = [(0.0, 0.0), *((float(bound), self._gain("latency", bound)) for bound in self.end.latency)]
        rank = level * buckets[-1][1]
        for (low, below), (high, upto) in pairwise(buckets):
            if below < rank <= upto:
                return low if high == float("inf") else low + (high - low) * (rank - below) / (upto - below)
        return None

    def accuracy(self, model: str) -> float | None:
        return _ratio(self._gain("correct", model), self._gain("scored", model))

    def coverage(self, model: str) -> float | None:
        return _ratio(self._gain("covered", model), self._gain("scored", model))

    def _gain(self, name: str, label: str) -> float:
        return getattr(self.end, name).get(label, 0.0) - getattr(self.start, name).get(label, 0.0)


def total(metric: MetricWrapperBase) -> float:
    return sum(sample.value for family in metric.collect() for sample in family.samples)


def by_label(metric: MetricWrapperBase, label: str) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for family in metric.collect():
        for sample in family.samples:
            if label in sample.labels:
                sums[sample.labels[label]] += sample.value
    return dict(sums)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None
