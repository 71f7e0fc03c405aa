"""A job's results so far, on disk. SQLite makes them survive a kill, and lets ranks share them."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any

from mmrtad.errors import InputError
from mmrtad.inference.job.records import Animal, Record

_FORMAT_VERSION = 2
_SAVE_SECONDS = 1.0
_WAIT_SECONDS = 3600  # another rank may be writing the outputs
_TABLES = (
    "files (name BLOB PRIMARY KEY, stamp TEXT, state INTEGER, record TEXT)",
    "copies (name BLOB PRIMARY KEY, copies TEXT)",
    "facts (name TEXT PRIMARY KEY, value TEXT)",
)


class State(IntEnum):
    """How far a file's saved record can be trusted."""

    DONE = 0
    FAILED = 1
    OUTDATED = 2  # made with other settings
    UNVERIFIED = 3  # made by 0.2.0, whose decoder let damage pass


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
        self._unsaved_copies: dict[str, dict] = {}
        self._due = 0.0
        with self.locked():
            for table in _TABLES:
                database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            version = self.fact("format_version", _FORMAT_VERSION)
            if version > _FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer mmrtad; upgrade to resume.")
            if version == 1:
                self._migrate_from_version_1()
            self.set_fact("format_version", _FORMAT_VERSION)

    def _migrate_from_version_1(self) -> None:
        self._database.execute("ALTER TABLE files RENAME COLUMN failed TO state")
        self._database.execute("UPDATE files SET state = ? WHERE NOT state", [State.UNVERIFIED])
        if settings := self.fact("job"):
            self.set_fact("threshold of untracked copies", settings.pop("threshold"))
            self.set_fact("job", settings)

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
        state = State.DONE if record.failure is None else State.FAILED
        self._unsaved.append((_key(record.file), stamp, state, text))
        self._save_if_due()

    def add_copies(self, name: str, copies: dict) -> None:
        """Store which copies were made of a file. It reaches the disk as a record does."""
        self._unsaved_copies[name] = copies
        self._save_if_due()

    def _save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        """Write what was added to the disk."""
        if self._unsaved or self._unsaved_copies:
            with self.locked():
                self._database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?)", self._unsaved)
                for name, copies in self._unsaved_copies.items():
                    self.set_copies(name, copies)
            self._unsaved.clear()
            self._unsaved_copies.clear()
        self._due = time.monotonic() + _SAVE_SECONDS

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM files").fetchone()[0]

    def entries(self) -> Iterator[tuple[str, str, State]]:
        """Each file's name, stamp and state."""
        for name, stamp, state in self._database.execute("SELECT name, stamp, state FROM files"):
            yield name.decode(errors="surrogatepass"), stamp, State(state)

    def entry(self, name: str) -> tuple[str, State | None]:
        """One file's stamp and state, which is None if it has no record."""
        query = "SELECT stamp, state FROM files WHERE name = ?"
        row = self._database.execute(query, [_key(name)]).fetchone()
        return (row[0], State(row[1])) if row else ("", None)

    def restamp(self, stamps: dict[str, str]) -> None:
        """Give files new stamps, by name."""
        rows = ((stamp, _key(name)) for name, stamp in stamps.items())
        self._database.executemany("UPDATE files SET stamp = ? WHERE name = ?", rows)

    def outdate(self, names: list[str]) -> None:
        """Have these files looked at again, unless they failed and so will be anyway."""
        rows = ((State.OUTDATED, _key(name), State.FAILED) for name in names)
        self._database.executemany("UPDATE files SET state = ? WHERE name = ? AND state != ?", rows)

    def forget(self, names: list[str]) -> None:
        """Delete these files' records."""
        self._database.executemany("DELETE FROM files WHERE name = ?", ([_key(n)] for n in names))

    def clear(self) -> None:
        """Delete all that is known of any file."""
        self._database.execute("DELETE FROM files")
        self._database.execute("DELETE FROM copies")

    def copies(self, name: str) -> dict:
        """What was last stored about a file's annotated copy and crops."""
        query = self._database.execute("SELECT copies FROM copies WHERE name = ?", [_key(name)])
        row = query.fetchone()
        return json.loads(row[0]) if row else {}

    def set_copies(self, name: str, copies: dict) -> None:
        """Store which copies were made of a file, at once."""
        self._database.execute(
            "REPLACE INTO copies VALUES (?, ?)", [_key(name), json.dumps(copies)]
        )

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
