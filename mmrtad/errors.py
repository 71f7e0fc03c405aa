"""The errors that users are meant to read."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class InputError(ValueError):
    """Bad input. The message is one sentence that names the file and the cause."""


class UnreadFilesError(InputError):
    """A job wrote its results, but an I/O error kept it from reading some of its files."""


class TrainingDivergedError(RuntimeError):
    """The loss or the weights stopped being finite."""

    def __init__(self, epoch: int, folder: str) -> None:
        super().__init__(
            f"The loss or the weights stopped being finite in epoch {epoch}; any earlier"
            f" checkpoint in {folder} is intact, and a lower learning rate may help."
        )


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Raise an `InputError` for a file that the system cannot open or write."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        raise InputError(f"{error.filename}: {error.strerror}.") from error


def list_first(names: Iterable[object], limit: int = 5) -> str:
    """Join the first few names, for a message."""
    shown = [str(name) for name in islice(names, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")
