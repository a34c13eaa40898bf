"""Activity names and their integer codes."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


class Vocabulary:
    """Gives each name the next free code. A code never changes."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self.codes: dict[str, int] = {}
        self.encode(list(names))

    def __len__(self) -> int:
        return len(self.names)

    def encode(self, names: list[str]) -> NDArray[np.int32]:
        """The codes of `names`, adding those that are new."""
        for name in dict.fromkeys(names):
            if name not in self.codes:
                self.codes[name] = len(self.names)
                self.names.append(name)
        return np.fromiter(map(self.codes.__getitem__, names), np.int32, len(names))
