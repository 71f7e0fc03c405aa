"""Loading label files, with limits, and with errors that name the file."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import current_process
from pathlib import Path
from typing import Any, TypeVar

from mmrtad.errors import InputError
from mmrtad.utils.ranks import cores
from mmrtad.utils.text import MAX_SET_BYTES, MAX_SMALL_BYTES, load_text

_WORTH_PROCESSES = 10_000
_MAX_PROCESSES = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def load_lines(path: str | Path, limit: int = MAX_SMALL_BYTES) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in load_text(path, limit).splitlines() if line.strip()]


def load_json(path: str | Path) -> Any:
    """Parse a JSON file."""
    content = load_text(path, MAX_SET_BYTES)
    try:
        return json.loads(content)
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be a label file.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def load_if_labels(path: Path, load: Callable[[Path], Any], signs: Sequence[str]) -> Any:
    """Parse a file that was found in a folder. One that is broken and unrelated gives None.

    Args:
        signs: Words that mark a label file, in its name or near its start.
    """
    try:
        return load(path)
    except InputError:
        start = (path.name + first_characters(path)).lower()
        if any(sign in start for sign in signs):
            raise
        return None


def first_characters(path: str | Path) -> str:
    """The ASCII at the start of a file of any size or encoding, to tell what kind it is."""
    with open(path, "rb") as file:
        return file.read(2**16).replace(b"\0", b"").decode("ascii", "ignore")


@contextmanager
def fields_of(path: Path, format_name: str) -> Iterator[None]:
    """While picking a JSON file apart, blame the file for a missing key or a wrong type."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(
            f"{path} is not valid as {format_name}: the key {error} is missing."
        ) from error
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(
            f"{path} has a value of the wrong kind for {format_name}: {error}."
        ) from error


def map_files(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, over several processes where there are enough files to repay starting them."""
    workers = min(cores(), _MAX_PROCESSES)
    if len(items) < _WORTH_PROCESSES or workers == 1 or current_process().daemon:
        return [function(item) for item in items]
    pool = ProcessPoolExecutor(workers)
    try:
        return list(pool.map(function, items, chunksize=1000))
    finally:
        pool.shutdown(cancel_futures=True)
