"""The status page. Its figures come from the metrics; the graph, alerts and cases are handed to it."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from markupsafe import Markup

from streamer import metrics
from streamer.text import format_duration
from streamer.web.charts import Line, line_chart
from streamer.web.health import Health
from streamer.web.network import Edge, network_chart
from streamer.web.page import render
from streamer.web.readings import Reading, Span, by_label, total

Record = dict[str, Any]
_HISTORY = 300  # readings, one a second
_SMOOTHING = 5  # readings behind each point of a chart
_MOST_EDGES = 40


class StatusPage:
    """Any thread may call the `show_` methods: each only swaps a reference."""

    def __init__(self, title: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._title = title
        self._clock = clock
        self._readings = deque([Reading.take(clock())], maxlen=_HISTORY)
        self._alerts: list[Record] = []
        self._graph: tuple[Sequence[Edge], str] = ([], "This process does not run the monitor.")
        self._cases: Sequence[Record] = []

    def show_alerts(self, alerts: Iterable[Record]) -> None:
        """Add newly committed alerts. Those about one case are left out, since they hold its id."""
        about_the_process = [alert for alert in alerts if alert.get("case_id") is None]
        self._alerts = (about_the_process[::-1] + self._alerts)[:8]

    def show_graph(self, edges: Sequence[Edge], note: str) -> None:
        """The note says what the monitor is doing."""
        self._graph = (edges, note)

    def show_cases(self, forecasts: Sequence[Record]) -> None:
        """Only for made-up cases: the page has no authentication."""
        self._cases = forecasts

    def sample(self) -> None:
        if self._clock() - self._readings[-1].time >= 1:
            self._readings.append(Reading.take(self._clock()))

    def render(self, health: Health) -> str:
        readings = list(self._readings.copy())
        now = Reading.take(self._clock())
        models = sorted(now.scored, key=lambda model: (model == metrics.BASELINE, -len(model), model))
        edges, note = self._graph
        return render(
            "status.html",
            title=self._title,
            nonce=secrets.token_hex(),
            waits=health.waits(),
            devices=list(by_label(metrics.MODEL_INFO, "device")),
            recent=Span(readings[-10:][0], now),
            lasting=Span(readings[0], now),
            models=models,
            baseline=metrics.BASELINE,
            lag=total(metrics.CONSUMER_LAG),
            open_cases=total(metrics.OPEN_CASES),
            dead_letters=total(metrics.DEAD_LETTERS),
            charts=_charts(readings, models),
            graph=self._draw(edges) if edges else None,
            edges_left_out=max(0, len(edges) - _MOST_EDGES),
            note=note,
            alerts=self._alerts,
            cases=self._cases,
        )

    def _draw(self, edges: Sequence[Edge]) -> Markup:
        pairs = {
            (alert.get("source"), alert.get("target"))
            for alert in self._alerts
            if isinstance(alert.get("source"), str)
        }
        marked = [edge._replace(alerted=edge[:2] in pairs) for edge in edges]
        shown = set(sorted(marked, key=lambda edge: (edge.alerted, abs(edge.effect)))[-_MOST_EDGES:])
        return network_chart([edge for edge in marked if edge in shown])


def _charts(readings: list[Reading], models: list[str]) -> dict[str, Markup]:
    spans = [Span(readings[max(0, end - _SMOOTHING)], readings[end]) for end in range(1, len(readings))]
    ages = [span.end.time - readings[-1].time for span in spans]
    reach = next((seconds for seconds in (30, 60, 120) if len(readings) <= seconds), _HISTORY)

    def line(label: str, figures: Iterable[Any]) -> Line:
        return Line(label, ages, list(figures), dashed=label == metrics.BASELINE)

    def chart(title: str, lines: list[Line], **axis: Any) -> tuple[str, Markup]:
        ticks = [-reach, -reach / 2, 0]
        return title, line_chart(title, lines, x_ticks=ticks, x_format=_ago, height=140, **axis)

    throughput = [line("events a second", (span.rate for span in spans))]
    latency = [line(f"p{level}", (span.latency(level / 100) for span in spans)) for level in (50, 99)]
    accuracy = [line(model, (span.accuracy(model) for span in spans)) for model in models]
    return dict(
        [
            chart("Throughput", throughput, y_format="{:,g}".format),
            chart("Latency, record to forecast", latency, y_format=format_duration),
            chart("Next activity forecast rightly", accuracy, y_format="{:.0%}".format, y_range=(0, 1)),
        ]
    )


def _ago(age: float) -> str:
    return f"-{format_duration(-age)}" if age else "now"
