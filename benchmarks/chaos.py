"""Replicas of `streamer serve` under seeded faults, and a subscriber that checks what comes out.

python -m benchmarks.chaos [--client librdkafka] [--events N] [--faults N] [--seed N] [--light] [--broken]
"""

from __future__ import annotations

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

import msgspec
from confluent_kafka import Producer

from benchmarks.cluster import (
    LIBRARIES,
    ServeProcess,
    Subscriber,
    create,
    frame_of,
    kind_of,
    new_name,
    save_model,
    wait_for,
)
from benchmarks.tables import print_table
from streamer.events.simulate import Planted, order_to_cash
from streamer.forecast import ngram
from tests.support.broker import Broker

FAULTS = ("kill", "freeze", "scale", "model", "broker")


@dataclass(frozen=True)
class Trial:
    client: str = "kafka-python"
    events: int = 500_000
    faults: tuple[str, ...] = FAULTS * 6
    seed: int = 0
    broken: bool = False  # commit the forecasts apart from the state and the offsets
    flags: tuple[str, ...] = ()
    freeze: float = 9.0  # longer than the session timeout
    rate: float = 1500.0  # events a second


class Audit:
    """What a subscriber that reads committed records has seen, held against the input topic."""

    def __init__(self, brokers: str, name: str) -> None:
        self._output = Subscriber(brokers, [f"{name}-out", f"{name}-out.dead-letter"])
        self._input = Subscriber(brokers, [f"{name}-in"])
        self.records: set[tuple[int, int]] = set()
        self.answers, self.alerts, self.models, self._seq = Counter(), Counter(), Counter(), Counter()
        self.breaks = 0

    def read(self) -> int:
        """Returns how many records have been answered."""
        self.records.update((message.partition(), message.offset()) for message in self._input.poll(0))
        for message in self._output.poll(0.1):
            if (kind := kind_of(message)) == "dead letter":
                headers = dict(message.headers())
                self.answers[int(headers["partition"]), int(headers["offset"])] += 1
                continue
            record = msgspec.json.decode(message.value())
            if kind == "alert":
                self.alerts[record["id"]] += 1
                continue
            self.answers[record["origin"]["partition"], record["origin"]["offset"]] += 1
            self.models[record["model"]] += 1
            self.breaks += record["seq"] != self._seq[record["case_id"]] + 1
            self._seq[record["case_id"]] = record["seq"]
        return len(self.answers)

    def catch_up(self) -> int:
        """Read for a second, which is enough to pass what had been answered before."""
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline:
            self.read()
        return len(self.answers)

    def violations(self) -> dict[str, int]:
        return {
            "lost": len(self.records - self.answers.keys()),
            "repeated or invented": self.answers.total() - len(self.records & self.answers.keys()),
            "breaks in seq": self.breaks,
            "alerts twice": self.alerts.total() - len(self.alerts),
        }

    def close(self) -> None:
        self._output.close()
        self._input.close()


class Feed(Thread):
    """Sends at a steady pace, with a bad record now and then, and all that is left when hurried."""

    def __init__(self, brokers: str, topic: str, trial: Trial) -> None:
        super().__init__(daemon=True)
        events = order_to_cash(trial.events // 10, trial.seed, planted=Planted(day=90))[: trial.events]
        log, spoil = frame_of(events), random.Random(trial.seed).random
        lines = log.write_ndjson().splitlines()
        self.records = [
            (c, line[:20] if spoil() < 0.002 else line) for c, line in zip(log["case_id"], lines, strict=True)
        ]
        self.hurry, self.allowed = Event(), 0
        config = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "queue.buffering.max.messages": 0,
        }
        self._producer = Producer({"bootstrap.servers": brokers, "log_level": 0, **config})
        self._topic, self._gap = topic, 50 / trial.rate

    def run(self) -> None:
        for sent, (case, value) in enumerate(self.records):
            while (sent % 50 == 0 and not self.hurry.wait(self._gap)) and sent >= self.allowed:
                self._producer.poll(0)
            self._producer.produce(self._topic, value, case)
        self._producer.flush()


class Cluster(ExitStack):
    """Three replicas, and the faults that befall them."""

    def __init__(
        self, broker: Broker, name: str, trial: Trial, models: list[list[object]], folder: Path
    ) -> None:
        super().__init__()
        self._broker, self._name, self._trial, self._models, self._folder = (
            broker,
            name,
            trial,
            models,
            folder,
        )
        self._random, self._started = random.Random(trial.seed), 0
        self.replicas = [self._start() for _ in range(3)]

    def kill(self) -> None:
        self._pick().close()
        self.replicas.append(self._start())
        if self._random.random() < 0.4:  # again, while it starts, joins or restores
            time.sleep(self._random.uniform(0, self._trial.freeze))
            self.replicas.pop().close()
            self.replicas.append(self._start())

    def freeze(self) -> None:
        replica = self._random.choice(self.replicas)
        replica.signal(signal.SIGSTOP)
        time.sleep(self._trial.freeze)
        replica.signal(signal.SIGCONT)

    def scale(self) -> None:
        """Down to two replicas, or up to four."""
        if len(self.replicas) > 2:
            self._retire(self._pick())
        else:
            self.replicas += [self._start(), self._start()]

    def model(self) -> None:
        """Roll every replica to the other model."""
        self._models.reverse()
        for _ in range(len(self.replicas)):
            self._retire(self.replicas.pop(0))
            self.replicas.append(self._start())

    def broker(self) -> None:
        self._broker.stop(self._random.choice([signal.SIGKILL, signal.SIGTERM]))
        self._broker.start()

    def await_ready(self) -> None:
        for replica in self.replicas:
            wait_for(replica.is_ready)

    def _pick(self) -> ServeProcess:
        return self.replicas.pop(self._random.randrange(len(self.replicas)))

    def _retire(self, replica: ServeProcess) -> None:
        if status := replica.stop():
            raise RuntimeError(f"SIGTERM gave status {status}:\n{replica.log.read_text()[-3000:]}")

    def _start(self) -> ServeProcess:
        self._started += 1
        trial, log = self._trial, self._folder / f"replica-{self._started}.log"
        flags = ["--kafka-client", trial.client, "--threads", 1, *self._models[0], *trial.flags]
        module = "benchmarks.broken_commit" if trial.broken else "streamer"
        replica = ServeProcess(self._broker.address, self._name, log, *flags, module=module)
        return self.enter_context(closing(replica))


def ngram_flags(folder: Path, seed: int) -> list[object]:
    return [
        "--model",
        save_model(folder / f"ngram-{seed}", ngram.fit(order_to_cash(200, seed + 1000)).folder),
    ]


def run(broker: Broker, trial: Trial, models: list[list[object]], folder: Path) -> Audit:
    """`models` holds the flags of the two models that replicas are rolled between."""
    name, pause = new_name(), random.Random(trial.seed).random
    create(broker.address, f"{name}-in", 6)
    feed = Feed(broker.address, f"{name}-in", trial)
    with Cluster(broker, name, trial, models, folder) as cluster:
        cluster.await_ready()
        with closing(Audit(broker.address, name)) as audit:
            feed.start()
            for done, fault in enumerate(trial.faults):
                answered = audit.catch_up()
                feed.allowed = len(feed.records) * (done + 1) // (len(trial.faults) + 1)
                wait_for(lambda before=answered: audit.read() > before)  # so that the fault meets work
                time.sleep(pause())
                print(f"fault {done + 1}: {fault}, after {answered:,} answers", file=sys.stderr)
                getattr(cluster, fault)()
                cluster.await_ready()
            feed.hurry.set()
            feed.join()
            _drain(cluster, audit, len(feed.records))
            return audit


def _drain(cluster: Cluster, audit: Audit, records: int) -> None:
    """Read until all is answered and the output has fallen quiet, or until it stays quiet without that."""
    seen, changed = None, time.monotonic()
    while time.monotonic() < changed + (2 if len(audit.answers) >= records <= len(audit.records) else 60):
        audit.read()
        if (now := (audit.answers.total(), audit.alerts.total(), len(audit.records))) != seen:
            seen, changed = now, time.monotonic()
        for replica in cluster.replicas:
            replica.check()
    if len(audit.records) != records:
        raise RuntimeError(f"{records} records were sent, but the input holds {len(audit.records)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--client", choices=LIBRARIES, default=LIBRARIES[0])
    parser.add_argument("--events", type=int, default=Trial.events)
    parser.add_argument("--faults", type=int, default=len(Trial.faults))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rekey", action="store_true")
    parser.add_argument("--light", action="store_true", help="n-grams in place of FEP, and a lighter JVM")
    parser.add_argument("--broken", action="store_true", help="break the commit; the check must then fail")
    given = parser.parse_args()
    faults = [FAULTS[number % len(FAULTS)] for number in range(given.faults)]
    random.Random(given.seed).shuffle(faults)
    flags = ("--rekey",) if given.rekey else ()
    trial = Trial(given.client, given.events, tuple(faults), given.seed, given.broken, flags)
    folder, started = Path(tempfile.mkdtemp(prefix="streamer-chaos-")), time.monotonic()
    print(f"The replicas' logs are in {folder}", file=sys.stderr)
    with Broker(quick=given.light) as broker:
        audit = run(
            broker, trial, [ngram_flags(folder, 1) if given.light else [], ngram_flags(folder, 0)], folder
        )
    facts = {
        "client": trial.client,
        "records": len(audit.records),
        "faults": len(faults),
        "models": len(audit.models),
    }
    facts |= {"alerts": len(audit.alerts), **audit.violations(), "seconds": round(time.monotonic() - started)}
    print_table([facts])
    sys.exit(any(audit.violations().values()))


if __name__ == "__main__":
    main()
