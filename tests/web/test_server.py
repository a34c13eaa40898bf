from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamer.errors import StreamerError
from streamer.web.health import Health
from streamer.web.server import serving
from streamer.web.status import StatusPage
from tests.support.web import get


def test_probes_follow_the_loops():
    now = [0.0]
    health = Health(patience=60, clock=lambda: now[0])
    with serving("127.0.0.1", 0, health, StatusPage("")) as url:

        def probes():
            return get(url + "healthz")[0], get(url + "readyz")[0]

        assert probes() == (200, 503)
        health.ready("monitor")
        health.not_ready("forecast", "restoring")
        assert probes() == (200, 503)
        assert get(url + "readyz")[1] == "forecast: restoring\n"
        health.ready("forecast")
        assert probes() == (200, 200)
        now[0] = 61
        health.beat("monitor")
        assert probes() == (503, 503)
        assert get(url + "healthz")[1] == "forecast: no progress for 61 s\n"
        health.beat("forecast")
        assert probes() == (200, 200)


def test_metrics_are_served_and_other_paths_are_not():
    with serving("127.0.0.1", 0, Health(), StatusPage("")) as url:
        names = {family.name for family in text_string_to_metric_families(get(url + "metrics?x=1")[1])}
        assert get(url + "templates/base.html")[0] == 404
    assert {"streamer_events", "streamer_inference_seconds", "streamer_consumer_lag"} <= names


def test_a_taken_port_is_refused_with_the_fix():
    with (
        serving("127.0.0.1", 0, Health(), StatusPage("")) as url,
        pytest.raises(StreamerError, match=r"already in use\. Choose another --port"),
        serving("127.0.0.1", urlsplit(url).port, Health(), StatusPage("")),
    ):
        pass
