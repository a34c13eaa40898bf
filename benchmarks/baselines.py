"""What a user would write instead of the engine: the same weights and context, and no cache."""

import numpy as np
import torch
from torch.nn import functional

from streamer.forecast.protocol import P10, P50, P90, Runtime
from streamer.forecast.sequences import Sequences, window_start
from streamer.forecast.vocabulary import Vocabulary

TOP_K = 5


class OneCase:
    """Causal attention over one whole history, as direct calls of torch's own."""

    def __init__(self, sink):
        self.sink, self.layers = sink, {}

    def extend(self, layer, query, key, value):
        self.store(layer, key, value)
        attended = functional.scaled_dot_product_attention(
            self._by_head(query), *self.layers[layer], is_causal=True
        )
        return attended[0].transpose(0, 1)[int(self.sink) :]

    def store(self, layer, key, value):
        self.layers[layer] = self._by_head(key), self._by_head(value)

    def probe(self, layer, query):
        return functional.scaled_dot_product_attention(query.transpose(1, 2), *self.layers[layer]).transpose(
            1, 2
        )

    def previous(self, notes):
        return notes[-2:][:1]

    def _by_head(self, rows):
        return (functional.pad(rows, (0, 0, 0, 0, 1, 0)) if self.sink else rows).transpose(0, 1)[None]


class Recompute:
    """Encodes a case's history again for each event. Like the engine, it reads at most a window of it."""

    def __init__(self, model):
        self.vocabulary = Vocabulary()
        runtime = Runtime(self.vocabulary, frozen=True)
        self.forecaster = model.start(runtime)
        # The history goes through torch, as a user's would. FEP's memory is read by the compiled loops.
        self.is_fep = model.kind == "fep"
        self.encoder = (
            getattr(model, "model", model).start_in_torch(runtime) if self.is_fep else self.forecaster
        )

    @torch.inference_mode()
    def forecast(self, activities, times_us):
        start = int(window_start(len(activities) - 1))
        activity, time = self.vocabulary.encode(activities[start:]), np.array(times_us[start:], np.int64)
        one = np.ones(1, np.int64)
        run = Sequences(
            np.array([0, len(time)]), activity, time, one, one, start * one, times_us[0] * one, one > 0
        )
        inputs = map(torch.from_numpy, (run.rows, *self.encoder.prepare(run, np.arange(len(time)))))
        return self._records(run, self.encoder.encode(OneCase(self.encoder.shape.sink), *inputs))[0]

    def forecast_batch(self, cases, events):
        """`events` index into whole `cases`. Only attention is padded, which flatters the baseline."""
        prefixes = cases.take(cases.run[events], cases.position[events] + 1).windows()
        return self._records(
            prefixes, self.encoder.uncached(self.encoder.encode, self.encoder.prepare, prefixes)
        )

    def _records(self, runs, encoded):
        prediction = self.forecaster.predict(runs, encoded.numpy() if self.is_fep else encoded)
        top = np.argsort(-prediction.next, 1)[:, :TOP_K]
        chances, waits = np.take_along_axis(prediction.next, top, 1), prediction.wait[:, [P10, P50, P90]]
        names = self.vocabulary.names
        return [
            {
                "next": [{"activity": names[code], "p": p} for code, p in zip(codes, ps, strict=True)],
                "wait": {"p10": p10, "p50": p50, "p90": p90, "mean": mean},
            }
            for codes, ps, (p10, p50, p90), mean in zip(
                top.tolist(), chances.tolist(), waits.tolist(), prediction.mean_wait.tolist(), strict=True
            )
        ]
