"""How to reach a cluster, in terms that both client libraries understand."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from streamer.errors import StreamerError
from streamer.kafka.clients.tokens import AwsIam, TokenSource, tokens_in_use

TIMEOUT = 10.0
MAX_RECORD_BYTES = 8 << 20
BATCH_BYTES = 512 << 10  # before compression; brokers take 1 MB by default
FETCH_BYTES = 256 << 10  # for each partition
FETCH_WAIT_MS = 50  # a partition that is taken up again waits for the fetch in flight
GATHERED_BYTES, GATHERING_MS = 64 << 10, 200  # for a reader that need not be prompt

COMMON_OPTIONS = {"client.id": "streamer", "reconnect.backoff.max.ms": 1000, "metadata.max.age.ms": 30_000}
# A dead replica's partitions move after the session timeout, and its transaction ends after the other.
GROUP_OPTIONS = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 1000}
WRITER_OPTIONS = {
    "transaction.timeout.ms": 10_000,
    "acks": "all",
    "compression.type": "lz4",
    "batch.size": BATCH_BYTES,
    "linger.ms": 100,  # a flush ends the wait, so this only keeps a batch from leaving half full
    "retry.backoff.ms": 1,  # a transaction polls this often for the end of the one before
}

_GUARANTEE_OPTIONS = {
    "acks",
    "allow.auto.create.topics",
    "auto.offset.reset",
    "enable.auto.commit",
    "group.id",
    "isolation.level",
    "partition.assignment.strategy",
    "transactional.id",
}
_SECRET_OPTION = re.compile("password|secret|passphrase|key.pem|jaas|oauthbearer.config")


@dataclass(frozen=True)
class Connection:
    brokers: str
    library: str = "kafka-python"
    group: str = "streamer"  # librdkafka names a group even where it joins none, and ACLs may limit names
    protocol: str = "PLAINTEXT"
    ca_file: Path | None = None
    certificate_file: Path | None = None
    key_file: Path | None = None
    key_password: str | None = field(default=None, repr=False)
    mechanism: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    token_source: TokenSource | None = None  # for the mechanism OAUTHBEARER
    token_extensions: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float = TIMEOUT

    def __post_init__(self) -> None:
        if fixed := _GUARANTEE_OPTIONS & {name.replace("_", ".") for name in self.options}:
            raise StreamerError(f"The guarantee rests on {min(fixed)}; remove it from --kafka-option.")
        if self.library == "librdkafka" and not find_spec("confluent_kafka"):
            raise StreamerError(
                "--kafka-client librdkafka needs an extra: pip install 'forecast-streamer[rdkafka]'"
            )
        if isinstance(self.token_source, AwsIam) and not find_spec("aws_msk_iam_sasl_signer"):
            raise StreamerError(
                "--sasl-mechanism AWS_MSK_IAM needs an extra: pip install 'forecast-streamer[msk]'"
            )

    def without_secrets(self, text: str) -> str:
        """For words that come from a library or a broker, which may repeat what they were given."""
        options = (value for name, value in self.options.items() if _SECRET_OPTION.search(name))
        for secret in filter(None, (self.password, self.key_password, *options, *tokens_in_use())):
            text = text.replace(secret, "[hidden]")
        return text
