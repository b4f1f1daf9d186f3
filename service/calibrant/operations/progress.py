"""How a long operation tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[str, float | None], None]  # a stage's name, and its share done if that is known


def silently(stage: str, share: float | None) -> None:
    """The progress of a caller that shows none."""
