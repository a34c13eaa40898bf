"""Attending over the shelves on a GPU, from copies that stay there."""

import numpy as np
import torch
from torch import Tensor

from streamer.attention.graphs import upload
from streamer.attention.match import Attended, plain_distances, plain_match
from streamer.forecast.fep.reading import nothing_found
from streamer.forecast.fep.shelf import Shelf
from streamer.forecast.fep.traits import PERIODS
from streamer.forecast.waits import BINS


class ResidentShelves:
    """One row of equal width per activity. Coordinates stay float32, since tags must compare exactly."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._periods = upload(PERIODS, device)
        self._sizes = torch.zeros(0, dtype=torch.int64, device=device)
        self._columns: list[Tensor] = []
        self._copied: dict[int, tuple[Shelf, int]] = {}
        self.shape = (0, 0)  # when it changes, the tensors are new ones

    def update(self, shelves: dict[int, Shelf]) -> None:
        """Copy those of these shelves, by activity, that have changed."""
        needed = max(shelves) + 1, max(map(len, shelves.values()))
        if not self._columns or any(need > held for need, held in zip(needed, self.shape, strict=True)):
            self._grow(
                *(
                    max(held, 1 << (need - 1).bit_length())
                    for need, held in zip(needed, self.shape, strict=True)
                )
            )
        for code, shelf in shelves.items():
            if self._copied.get(code) != (shelf, shelf.version):
                self._copied[code], self._sizes[code] = (shelf, shelf.version), len(shelf)
                for column, source in zip(self._columns, shelf.keys.columns, strict=True):
                    column[code, ..., : len(shelf)] = upload(
                        np.ascontiguousarray(source[..., : len(shelf)]), self._device
                    )

    def read(
        self, weights: Tensor, activity: Tensor, coordinates: Tensor, sets: Tensor, activities: int
    ) -> Attended:
        sizes = self._sizes.index_select(0, activity)
        key_coordinates, key_sets, vectors, label, bin = (c.index_select(0, activity) for c in self._columns)
        apart = plain_distances(coordinates, sets, key_coordinates, key_sets, self._periods)
        absent = torch.arange(self.shape[1], device=self._device) >= sizes[:, None]
        scores = (weights @ torch.cat([apart, vectors.float()], 1)).masked_fill(absent[:, None], -1e9)
        found = plain_match(scores, label.masked_fill(absent, 0), bin, activities, BINS)
        empty, nothing = (sizes == 0)[:, None, None], nothing_found(len(sizes), activities, self._device)
        return Attended(
            *(torch.where(empty, blank, each) for blank, each in zip(nothing, found, strict=True))
        )

    def _grow(self, rows: int, width: int) -> None:
        samples = [torch.from_numpy(column) for column in Shelf().keys.columns]
        self._columns = [s.new_zeros(rows, *s.shape[:-1], width, device=self._device) for s in samples]
        self._columns[2] = self._columns[2].to(self._dtype)
        self._sizes, self._copied, self.shape = self._sizes.new_zeros(rows), {}, (rows, width)
