"""How `serve` listens to its monitor's process."""

from multiprocessing import Pipe
from threading import Event, Timer

from streamer.web.health import Health
from streamer.web.status import StatusPage
from streamer.workflows.serve_monitor import _Display, _relay


def starves(*messages):
    """The child says this much, stays silent for a second, and ends."""
    ours, theirs = Pipe()
    for message in messages:
        theirs.send(message)
    end = Timer(1, theirs.close)
    end.start()
    with ours:
        starved = _relay(ours, _Display(Health(), StatusPage("")), Event(), patience=0.3)
    end.cancel()
    return starved


def test_silence_is_starvation_only_once_the_monitor_has_given_up_its_share():
    assert not starves(("not_ready", "monitor", "restoring"), ("beat", "monitor"))
    assert starves(("ready", "monitor"), ("beat", "monitor"))
