"""The errors that users are meant to read."""

from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """Bad input. The message is one sentence that names the file and the cause."""


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    shown = [str(name) for name in islice(names, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")


class TrainingDivergedError(RuntimeError):
    def __init__(self, epoch: int, folder: str) -> None:
        super().__init__(
            f"The loss or the weights stopped being finite in epoch {epoch}; any earlier"
            f" checkpoint in {folder} is intact, and a lower learning rate may help."
        )
