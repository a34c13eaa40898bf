"""The one exception that users are meant to see."""


class StreamerError(ValueError):
    """A mistake that the user can fix. The message names the cause and the fix."""
