"""What a job found, in numbers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mmrtad.errors import UnreadFilesError, list_first
from mmrtad.inference.job.inputs import Inputs
from mmrtad.inference.job.records import Record
from mmrtad.structures.metadata import ModelMetadata

_LISTED_FAILURES = 10


@dataclass
class DetectResult:
    """What a job found and wrote.

    Attributes:
        resumed: How many files an earlier run had done.
        animals: How many there are of each species.
        files: How many show each species.
        unsure: How many files have a best score between the two thresholds.
        undated: How many were read, but hold no capture time.
        unread: The files that an I/O error kept from being read.
    """

    metadata: ModelMetadata
    inputs: Inputs
    written: list[Path]
    resumed: int = 0
    animals: Counter[str] = field(default_factory=Counter)
    files: Counter[str] = field(default_factory=Counter)
    unsure: int = 0
    empty: int = 0
    failed: int = 0
    undated: int = 0
    unread: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def caveats(self) -> tuple[str, ...]:
        """What someone should know before they delete the empty files."""
        return self.metadata.caveats

    def count(self, records: Iterator[Record]) -> Iterator[Record]:
        """Add the records to the counts, and pass them on."""
        for record in records:
            for label, count in record.counts(
                self.metadata.threshold, self.metadata.classes
            ).items():
                self.animals[self.metadata.classes[label]] += count
                self.files[self.metadata.classes[label]] += 1
            status = record.outcome(self.metadata)
            self.unsure += status == "unsure"
            self.empty += status == "empty"
            self.failed += status == "failed"
            self.undated += status != "failed" and record.taken is None
            if status == "failed" and self.failed <= _LISTED_FAILURES:
                self.notes.append(f"Failed: {record.file}: {record.failure}")
            if record.is_unread:
                self.unread.append(record.file)
            yield record

    def raise_if_incomplete(self) -> None:
        """Raise `UnreadFilesError` if a file or a folder could not be read, so none is erased."""
        if unread := self.unread + self.inputs.closed_folders:
            raise UnreadFilesError(
                f"{self.written[0]} is written, but {len(unread)} of the files or folders could not"
                f" be read ({list_first(unread, 3)}); check the card, and run the command again."
            )
