"""Loading label files, with limits, and with errors that name the file."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import current_process
from pathlib import Path
from typing import Any, TypeVar

from mmrtad.errors import InputError

MAX_SET_BYTES = 2**31  # a file that describes a whole set
MAX_SMALL_BYTES = 2**24  # a file for one image, or a list of classes
_WORTH_PROCESSES = 10_000
_MAX_PROCESSES = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def load_bytes(path: str | Path, limit: int = MAX_SMALL_BYTES) -> bytes:
    """Read a file of at most `limit` bytes."""
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit >> 20:,} MiB.")
        return file.read()


def load_text(path: str | Path, limit: int = MAX_SMALL_BYTES) -> str:
    """Read a text file of at most `limit` bytes."""
    try:
        return load_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it with the UTF-8 encoding.") from error


def load_lines(path: str | Path, limit: int = MAX_SMALL_BYTES) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in load_text(path, limit).splitlines() if line.strip()]


def load_json(path: str | Path) -> Any:
    """Parse a JSON file."""
    content = load_bytes(path, MAX_SET_BYTES)
    try:
        return json.loads(content)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it with the UTF-8 encoding.") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be a label file.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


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
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path} has a value of the wrong kind for {format_name}: {error}."
        ) from error


def map_files(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, over several processes where there are enough files to repay starting them."""
    workers = min(os.cpu_count() or 1, _MAX_PROCESSES)
    if len(items) < _WORTH_PROCESSES or workers == 1 or current_process().daemon:
        return [function(item) for item in items]
    pool = ProcessPoolExecutor(workers)
    try:
        return list(pool.map(function, items, chunksize=1000))
    finally:
        pool.shutdown(cancel_futures=True)
