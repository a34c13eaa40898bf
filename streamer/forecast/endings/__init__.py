"""Whether and when cases end."""

from streamer.forecast.cases import Cases
from streamer.forecast.endings.model import ENDINGS_FILE, Endings, WithEndings

__all__ = ["ENDINGS_FILE", "Cases", "Endings", "WithEndings"]
