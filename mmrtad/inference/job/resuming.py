"""What a rerun may keep of an earlier one, and which files a job may replace."""

import hashlib
import os
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from uuid import uuid4

from mmrtad.errors import InputError
from mmrtad.inference.job.inputs import Inputs
from mmrtad.inference.job.journal import Journal, State
from mmrtad.inference.job.stamps import stamp_if_unchanged
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.files import atomic_file, check_output, file_digest

_CHANGED_PER_KEPT = 2


def refuse_foreign(path: Path, journal: Journal | None) -> None:
    """Refuse to replace a file that this job did not write."""
    own_names = {} if journal is None else journal.fact("outputs", {})
    check_output(path, is_own=lambda path: path.name in own_names)


def resume(journal: Journal, out: Path, settings: dict, inputs: Inputs) -> None:
    """Drop the records of files that are gone or changed, or refuse another job's output.

    Args:
        settings: Those that make a job what it is, such as its model.
    """
    held = journal.fact("job")
    was_thrown_away = journal.fact("finished") and not out.exists()
    if held != settings:
        if len(journal) and not was_thrown_away:
            name = next(name for name, value in settings.items() if held.get(name) != value)
            earlier, now = (own.get(name) or "none" for own in (held, settings))
            detail = "" if name == "model" else f" ({earlier}, not {now})"
            raise InputError(
                f"{out} belongs to a job with another {name}{detail}; use another --out."
            )
        _start_anew(journal)
        keep_outputs(journal)
    journal.set_fact("job", settings)
    journal.set_fact("finished", False)
    if _follow_files(journal, inputs):
        if out.exists():
            raise InputError(f"{out} holds the results of other files; use another --out.")
        _start_anew(journal)
        journal.set_fact("outputs", {})


def _start_anew(journal: Journal) -> None:
    journal.clear()
    journal.set_fact("id", uuid4().hex)  # so that the earlier job's folders are refused


def _follow_files(journal: Journal, inputs: Inputs) -> bool:
    """Forget the files that are gone or changed, and return whether this is another card."""
    listed, stale, stamps = set(inputs.names), [], {}
    kept = gone = changed = 0
    for name, saved, state in journal.entries():
        if state is State.FAILED:
            stale.append(name)  # it gets another look in any case
        elif name not in listed:
            stale.append(name)
            gone += 1
        elif (current := stamp_if_unchanged(inputs.path(name), saved)) is None:
            stale.append(name)
            changed += 1
        else:
            kept += 1
            if current != saved:
                stamps[name] = current
    journal.forget(stale)
    journal.restamp(stamps)
    if gone or changed:
        keep_outputs(journal)
    # Two cards may share a few files, such as a camera's set-up image.
    return (gone > 0 and not kept) or changed > _CHANGED_PER_KEPT * kept


def follow_settings(journal: Journal, metadata: ModelMetadata, arithmetic: list[str]) -> None:
    """Have those files looked at again whose records do not answer to today's options.

    Args:
        arithmetic: The back end and the precision, as they were asked for.
    """
    thresholds = [metadata.threshold, metadata.empty_threshold]
    if journal.fact("arithmetic", ["auto", "auto"]) != arithmetic:
        journal.outdate([name for name, _, _ in journal.entries()])
    elif journal.fact("thresholds") != thresholds:
        journal.outdate(
            [record.file for record in journal.records() if not record.covers(metadata)]
        )
    journal.set_fact("arithmetic", arithmetic)
    journal.set_fact("thresholds", thresholds)


def keep_outputs(journal: Journal) -> None:
    """Have the result files set aside, not replaced: they hold what no rerun could bring back."""
    journal.set_fact("outputs", {name: [] for name in journal.fact("outputs", {})})


def publish(path: Path, text: Iterable[str], journal: Journal) -> Path | None:
    """Write a result file. One that has been edited since is first set aside, and returned."""
    path.parent.mkdir(parents=True, exist_ok=True)
    outputs, digest, aside = journal.fact("outputs"), hashlib.sha256(), None
    with atomic_file(path) as file:
        for piece in text:
            digest.update(content := piece.encode(errors="backslashreplace"))
            file.write(content)
        known = [digest.hexdigest(), *outputs[path.name]]
        if path.exists() and path.stat().st_size and file_digest(path) not in known:
            names = (path.with_name(f"{path.stem}.earlier-{i}{path.suffix}") for i in count(1))
            aside = next(name for name in names if not name.exists())
            os.replace(path, aside)
    journal.set_fact("outputs", outputs | {path.name: [digest.hexdigest()]})
    return aside


def claim_output(path: Path, journal: Journal) -> None:
    """Record a file as this job's before it is written, so that a kill leaves none foreign."""
    refuse_foreign(path, journal)
    journal.set_fact("outputs", {path.name: []} | journal.fact("outputs", {}))
