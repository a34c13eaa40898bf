"""The parts wired together, with their settings."""
