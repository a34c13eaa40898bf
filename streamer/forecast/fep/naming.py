"""FEP's own numbering of activities."""

import numpy as np
from numpy.typing import NDArray

from streamer.forecast.vocabulary import Vocabulary

UNKNOWN = ""  # no activity has this name


class Naming:
    """Codes follow the order in which FEP met the activities, so their names cannot sway a forecast.

    When frozen, all that the stored history lacks share one code, whatever order they arrive in.
    """

    def __init__(self, shared: Vocabulary, frozen: bool) -> None:
        self.own = Vocabulary([UNKNOWN])
        self._shared, self._frozen = shared, frozen
        self._own_codes = np.empty(0, np.int32)

    def adopt(self, names: list[str]) -> None:
        """Change to a snapshot's numbering."""
        self._shared.encode([name for name in names if name != UNKNOWN])
        self.own, self._own_codes = Vocabulary(names), np.empty(0, np.int32)

    def to_own(self, shared_codes: NDArray[np.int32]) -> NDArray[np.int32]:
        if len(self._own_codes) < len(self._shared):
            if not self._frozen:
                self.own.encode(self._shared.names)
            self._own_codes = np.array([self.own.codes.get(name, 0) for name in self._shared.names], np.int32)
        return self._own_codes[shared_codes]

    def to_shared(self, by_own_code: NDArray[np.float32]) -> NDArray[np.float32]:
        """Reorder the columns. The last own codes may have none yet."""
        return by_own_code.take(np.where(self._own_codes < by_own_code.shape[1], self._own_codes, 0), 1)
