"""Fixtures that give a test a real Apache Kafka."""

import contextlib
import os
import uuid

import pytest

from tests.support.broker import Broker, NoBroker
from tests.support.tools import unavailable


def docker_answers():
    import docker

    with contextlib.suppress(docker.errors.DockerException):
        return docker.from_env().ping()
    return False


@pytest.fixture(scope="session")
def local_broker():
    """The session's own broker, with SASL and TLS listeners. A test may stop it if it starts it again."""
    try:
        broker = Broker(secure=True)
    except NoBroker as error:
        unavailable(str(error))
    with broker:
        yield broker


@pytest.fixture(scope="session")
def brokers(request):
    """The address of a broker: STREAMER_TEST_BROKERS, else a container, else Kafka's own jars."""
    if address := os.environ.get("STREAMER_TEST_BROKERS"):
        yield address
    elif docker_answers():
        from testcontainers.kafka import KafkaContainer

        with KafkaContainer().with_kraft() as container:
            yield container.get_bootstrap_server()
    else:
        yield request.getfixturevalue("local_broker").address


@pytest.fixture
def topic():
    """A name that no other test uses, for a topic or a group."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(params=["kafka-python", "librdkafka"])
def library(request):
    """Runs the test with each client."""
    return request.param
