"""Case histories and the batch step. No I/O and no clock."""
