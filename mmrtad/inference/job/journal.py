"""A job's results so far, on disk. SQLite makes them survive a kill, and lets ranks share them."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmrtad.errors import InputError
from mmrtad.inference.job.records import Animal, Record

_FORMAT_VERSION = 1
_SAVE_SECONDS = 1.0
_WAIT_SECONDS = 3600  # another rank may be writing the outputs
_TABLES = (
    "files (name BLOB PRIMARY KEY, stamp TEXT, failed INTEGER, record TEXT)",
    "facts (name TEXT PRIMARY KEY, value TEXT)",
)


def journal_path(out: Path) -> Path:
    """The hidden progress file that belongs to an output."""
    return out.with_name(f".{out.name}.progress")


@contextmanager
def open_journal(out: Path) -> Iterator["Journal"]:
    """Open or create an output's journal, and save it at the end."""
    path = journal_path(out)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        database = sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)
        try:
            journal = Journal(database, path)
            try:
                yield journal
            finally:
                journal.save()
        finally:
            database.close()
    except sqlite3.OperationalError as error:
        raise InputError(f"The job's progress cannot be kept in {path}: {error}.") from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} is damaged; delete it to start the job again.") from error


def _key(name: str) -> bytes:
    return name.encode(errors="surrogatepass")  # a file's name need not be valid Unicode


class Journal:
    """Each file's record, and facts about the job as a whole."""

    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._database = database
        self._unsaved: list[tuple] = []
        self._due = 0.0
        with self.locked():
            for table in _TABLES:
                database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            if self.fact("format_version", _FORMAT_VERSION) > _FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer mmrtad; upgrade to resume.")
            self.set_fact("format_version", _FORMAT_VERSION)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make all of the changes or none, while other processes wait."""
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield

    def fact(self, name: str, default: Any = None) -> Any:
        """A value that `set_fact` stored."""
        row = self._database.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else default

    def set_fact(self, name: str, value: object) -> None:
        """Store a JSON value under a name."""
        self._database.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    def add(self, record: Record, stamp: str) -> None:
        """Store a file's record. It reaches the disk within about a second."""
        text = json.dumps(vars(record), separators=(",", ":"))
        self._unsaved.append((_key(record.file), stamp, record.failure is not None, text))
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        """Write the added records to the disk."""
        if self._unsaved:
            with self.locked():
                self._database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?)", self._unsaved)
            self._unsaved.clear()
        self._due = time.monotonic() + _SAVE_SECONDS

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM files").fetchone()[0]

    def entries(self) -> Iterator[tuple[str, str, bool]]:
        """Each file's name, its stamp, and whether it failed."""
        for name, stamp, failed in self._database.execute("SELECT name, stamp, failed FROM files"):
            yield name.decode(errors="surrogatepass"), stamp, bool(failed)

    def forget(self, names: list[str]) -> None:
        """Delete these files' records."""
        self._database.executemany("DELETE FROM files WHERE name = ?", ([_key(n)] for n in names))

    def record(self, name: str) -> Record:
        """One file's saved record."""
        query = self._database.execute("SELECT record FROM files WHERE name = ?", [_key(name)])
        return _parse(query.fetchone()[0])

    def records(self) -> Iterator[Record]:
        """All saved records, in name order."""
        rows = self._database.execute("SELECT record FROM files ORDER BY name")
        return (_parse(text) for (text,) in rows)


def _parse(text: str) -> Record:
    record = Record(**json.loads(text))
    record.animals = [Animal(*animal) for animal in record.animals]
    return record
