"""`serve --frozen`, restarted half-way through a log, against `replay --frozen`.

STREAMER_DATA=... python -m benchmarks.agreement
"""

import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from benchmarks.cluster import (
    ServeProcess,
    Subscriber,
    any_broker,
    frame_of,
    kind_of,
    new_name,
    real_log,
    save_model,
    wait_for,
)
from benchmarks.tables import print_table
from streamer.forecast.fep.model import fit

EXACT = ("case_id", "seq", "activity", "timestamp", "model", "support")


def differences(served: list[dict], replayed: list[dict]) -> dict[str, float]:
    """Each case's forecasts are paired in the order in which they were read."""
    unlike, chance, wait = abs(len(served) - len(replayed)), 0.0, 0.0
    for ours, theirs in zip(
        *(sorted(side, key=lambda f: f["case_id"]) for side in (served, replayed)), strict=False
    ):
        facts = [
            [*map(side.get, EXACT), side["wait"] is None, side["p_end"] is None] for side in (ours, theirs)
        ]
        if facts[0] != facts[1]:
            unlike += 1
        elif ours["wait"]:
            listed = {choice["activity"]: choice["p"] for choice in theirs["next"]}
            least = min(listed.values())  # near ties may swap places at the end of the list
            gaps = [abs(choice["p"] - listed.get(choice["activity"], least)) for choice in ours["next"]]
            chance = max(chance, *gaps, abs((ours["p_end"] or 0) - (theirs["p_end"] or 0)))
            wait = max(
                wait,
                *(abs(ours["wait"][name] - value) / (value + 1) for name, value in theirs["wait"].items()),
            )
    return {
        "unlike or unpaired": unlike,
        "largest gap in a chance": chance,
        "largest relative gap in a wait": wait,
    }


def streamer(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "streamer", *map(str, arguments)], check=True, capture_output=True)


def main() -> None:
    title, events = real_log()
    name, served = new_name(), []
    with tempfile.TemporaryDirectory() as temporary, any_broker() as brokers:
        folder = Path(temporary)
        frame_of(events).write_parquet(log := folder / "log.parquet")
        engine = [
            "--model",
            save_model(folder / "model", fit(events[:30_000]).folder),
            "--frozen",
            "--no-alerts",
        ]
        streamer("replay", log, "--out", folder / "out.jsonl", *engine)
        streamer("publish", log, "--brokers", brokers, "--topic", f"{name}-in")
        with closing(ServeProcess(brokers, name, folder / "log", *engine)) as first:
            wait_for(lambda: first.metric("forecasts_total") >= len(events) / 2)  # then kill -9
        with closing(ServeProcess(brokers, name, folder / "log", *engine)) as second:
            wait_for(
                lambda: (
                    second.is_ready()
                    and second.metric("forecasts_total")
                    and not second.metric("consumer_lag")
                )
            )
            after = int(second.metric("forecasts_total"))
            second.stop()
        with closing(Subscriber(brokers, [f"{name}-out"])) as subscriber:
            while messages := subscriber.poll(5):
                served += [msgspec.json.decode(m.value()) for m in messages if kind_of(m) == "forecast"]
        replayed = msgspec.json.Decoder().decode_lines((folder / "out.jsonl").read_bytes())
    gaps = {name: f"{gap:.2g}" for name, gap in differences(served, replayed).items()}
    print_table(
        [{"log": title, "events": len(events), "forecasts": len(served), "after the restart": after, **gaps}]
    )


if __name__ == "__main__":
    main()
