"""The decomposable Transformer point process: a model of the wait, and of the activity given the wait."""
