"""The `Quix` baseline: Quix Streams keeps each history in its state store and calls `recompute`.

`benchmarks.serve` runs it, with Quix Streams on the path. It prints its events a second.
"""

import sys
import time
from datetime import datetime

from quixstreams import Application

from benchmarks.baselines import Recompute
from streamer.forecast.folder import load_model

WARM_UP, MEASURED = 2.0, 10.0


def main(brokers: str, input_topic: str, model: str, state_folder: str) -> None:
    recompute, handled = Recompute(load_model(model)), []
    recompute.forecast(["warm", "up"], [0, 1])
    app = Application(
        broker_address=brokers,
        consumer_group=f"{input_topic}-quix",
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        state_dir=state_folder,
        loglevel="ERROR",
    )

    def forecast(event: dict, state) -> dict:
        activities, times = state.get("history", ([], []))
        activities.append(event["activity"])
        times.append(int(datetime.fromisoformat(event["timestamp"]).timestamp() * 1e6))
        state.set("history", (activities, times))
        handled.append(time.monotonic())
        if handled[-1] > handled[0] + WARM_UP + MEASURED:
            app.stop()
        return {**event, "seq": len(times), **recompute.forecast(activities, times)}

    app.dataframe(app.topic(input_topic)).apply(forecast, stateful=True).to_topic(
        app.topic(f"{input_topic}-quix")
    )
    app.run()
    measured = [moment for moment in handled if moment > handled[0] + WARM_UP]
    print(len(measured) / (measured[-1] - measured[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
