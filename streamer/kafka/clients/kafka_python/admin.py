"""Topics, offsets and groups with kafka-python."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource

from streamer.kafka.clients.connection import Connection
from streamer.kafka.clients.diagnosis import require_topic
from streamer.kafka.clients.errors import Access, Interrupted, TopicRejected, Unanswered
from streamer.kafka.clients.kafka_python.config import CONSUMER_OPTIONS, build, translated
from streamer.kafka.clients.protocol import Edge, Offset, Topic, TopicHealth

_REJECTIONS = (
    errors.InvalidConfigurationError,
    errors.InvalidPartitionsError,
    errors.InvalidReplicationFactorError,
    errors.InvalidRequestError,
    errors.PolicyViolationError,
)


class KafkaPythonAdmin:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._admin: KafkaAdminClient | None = build(KafkaAdminClient, connection, {})
        self._lock = Lock()  # a connection that is busy or still opening would count as a broker that is down
        self._idle_consumers: dict[str, list[KafkaConsumer]] = defaultdict(list)  # by group

    def topic(self, name: str) -> Topic | None:
        if (found := self._describe(name)) is None:
            return None
        return Topic(len(found["partitions"]), str(found.get("topic_id") or "").replace("-", ""))

    def topic_health(self, name: str) -> TopicHealth | None:
        if (found := self._describe(name)) is None:
            return None
        counts = ((len(part["isr_nodes"]), len(part["replica_nodes"])) for part in found["partitions"])
        return TopicHealth(*min(counts), _allows(found, "WRITE"))

    def topic_config(self, name: str) -> dict[str, str]:
        access = Access("DescribeConfigs", [name])
        with self._asking(access) as admin:
            described = admin.describe_configs([ConfigResource("topic", name)], config_filter="all")
        if entries := described["topic"][name]:
            return {key: entry["value"] for key, entry in entries.items()}
        # kafka-python drops the reply's error, so the cause has to be found another way.
        require_topic(self, name)
        if (found := self._describe(name)) and not _allows(found, "DESCRIBE_CONFIGS"):
            raise access.denied("topic")
        raise Interrupted(f"the broker does not tell the settings of {name}: is DescribeConfigs allowed?")

    def create_topic(
        self, name: str, partitions: int, config: Mapping[str, str], *, validate_only: bool = False
    ) -> None:
        asked = {name: {"num_partitions": partitions, "configs": config}}
        with self._asking(Access("Create", [name])) as admin:
            [answer] = admin.create_topics(asked, validate_only=validate_only, raise_errors=False)["topics"]
            error = errors.for_code(answer["error_code"])
            if error in _REJECTIONS:
                raise TopicRejected(answer["error_message"] or error.description)
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(answer["error_message"])

    def delete_topic(self, name: str) -> None:
        with self._asking(Access("Delete", [name])) as admin:
            admin.delete_topics([name])

    def delete_records(self, topic: str, before: Mapping[int, int]) -> None:
        with self._asking(Access("Delete", [topic])) as admin:
            for partition, offset in before.items():  # asked together, their errors would lose their type
                admin.delete_records({TopicPartition(topic, partition): offset})

    def edges(self, topic: str, partitions: Collection[int], edge: Edge) -> dict[int, int]:
        spec = OffsetSpec.EARLIEST if edge == "start" else OffsetSpec.LATEST
        isolation = "read_committed" if edge == "stable" else "read_uncommitted"
        asked = {TopicPartition(topic, number): spec for number in partitions}
        try:
            with self._asking(Access("Describe", [topic])) as admin:
                found = admin.list_partition_offsets(asked, isolation)
        except Unanswered:
            require_topic(self, topic)
            raise
        return {place.partition: entry.offset for place, entry in found.items()}

    def committed(
        self, group: str, topic: str, partitions: Collection[int], stable: bool = True
    ) -> dict[int, Offset]:
        places, access = (
            [TopicPartition(topic, number) for number in partitions],
            Access("Read", [topic], group),
        )
        if stable:  # the admin client cannot ask for that
            with translated(access), self._consumer_of(group) as consumer:
                timeout_ms = self._connection.timeout * 1000
                found = {place: consumer.committed(place, True, timeout_ms) for place in places}
        else:
            with self._asking(access) as admin:
                found = admin.list_group_offsets({group: places})[group]
        return {  # librdkafka ends what it commits with a null byte
            place.partition: Offset(entry.offset, (entry.metadata or "").removesuffix("\0"))
            for place, entry in found.items()
            if entry and entry.offset >= 0
        }

    def members(self, group: str) -> int:
        with self._asking(Access("Describe", group=group)) as admin:
            found = admin.describe_groups([group])[group]
            if found["error"] and errors.GroupIdNotFoundError.__name__ not in found["error"]:
                raise errors.KafkaError(found["error"])
        return len(found["members"])

    def delete_group(self, group: str) -> None:
        with self._asking(Access("Delete", group=group)) as admin:
            outcome = admin.delete_groups([group])[group]
            if outcome not in ("OK", errors.GroupIdNotFoundError.__name__):
                raise getattr(errors, outcome)(group)

    def close(self) -> None:
        if self._admin:
            self._admin.close()
        for consumers in self._idle_consumers.values():
            for consumer in consumers:
                consumer.close()

    def _describe(self, name: str) -> dict[str, Any] | None:
        with self._asking(Access("Describe", [name])) as admin:
            [found] = admin.describe_topics([name])
            error = errors.for_code(found["error_code"])
            if error not in (errors.NoError, errors.UnknownTopicOrPartitionError):
                raise error(name)
        return found if error is errors.NoError else None

    @contextmanager
    def _asking(self, access: Access) -> Iterator[KafkaAdminClient]:
        """A client that failed is replaced: it would go on asking a group's former coordinator."""
        with self._lock:
            admin = self._admin = self._admin or build(KafkaAdminClient, self._connection, {})
            try:
                with translated(access):
                    yield admin
            except Interrupted:
                self._admin = None
                admin.close()
                raise

    @contextmanager
    def _consumer_of(self, group: str) -> Iterator[KafkaConsumer]:
        """For one caller at a time, and never after a failure: it would hand on an earlier call's answer."""
        idle, consumer = self._idle_consumers[group], None
        with suppress(IndexError):
            consumer = idle.pop()
        consumer = consumer or build(KafkaConsumer, self._connection, {"group.id": group, **CONSUMER_OPTIONS})
        try:
            yield consumer
        except Exception:
            consumer.close()
            raise
        idle.append(consumer)


def _allows(topic: Mapping[str, Any], operation: str) -> bool:
    allowed = topic.get("authorized_operations")
    return not allowed or operation in allowed
