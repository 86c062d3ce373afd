"""The root of Semel's error tree."""


class SemelError(Exception):
    """A failure whose message is fit to show to a user: it names the cause and, where there is one, the fix."""
