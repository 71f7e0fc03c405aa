"""What a rerun may keep of an earlier one, and which files a job may replace."""

import hashlib
import os
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from uuid import uuid4

from mmrtad.errors import InputError
from mmrtad.inference.job.inputs import Inputs, stamp
from mmrtad.inference.job.journal import Journal
from mmrtad.utils.files import atomic_file, check_output, file_digest


def refuse_foreign(path: Path, journal: Journal | None) -> None:
    """Refuse to replace a file that this job did not write."""
    own_names = {} if journal is None else journal.fact("outputs", {})
    check_output(path, is_own=lambda path: path.name in own_names)


def resume(journal: Journal, out: Path, settings: dict, inputs: Inputs) -> set[str]:
    """The files that need no second look. Failed ones get one: a card may have been pulled."""
    with journal.locked():
        if journal.fact("finished") and not out.exists() and journal.fact("job") != settings:
            journal.forget([name for name, _, _ in journal.entries()])  # the user threw it away
        held = journal.fact("job") if len(journal) else settings
        for name, value in settings.items():
            if held.get(name) != value:
                detail = "" if name == "model" else f" ({held.get(name)}, not {value})"
                raise InputError(
                    f"{out} belongs to a job with another {name}{detail}; use another --out."
                )
        if journal.fact("job") != settings:
            journal.set_fact("id", uuid4().hex)
        journal.set_fact("job", settings)
        journal.set_fact("finished", False)
        listed, done, stale, lost = set(inputs.names), set(), [], 0
        for name, saved_stamp, failed in journal.entries():
            if name not in listed or saved_stamp != stamp(inputs.path(name)):
                stale.append(name)
                lost += not failed
            elif not failed:
                done.add(name)
        if lost and not done and out.exists():
            raise InputError(f"{out} holds the results of other files; use another --out.")
        if lost:  # the outputs hold results that no rerun could bring back, so keep them
            journal.set_fact("outputs", {name: [] for name in journal.fact("outputs", {})})
        journal.forget(stale)
    return done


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


def claim_outputs(paths: Iterable[Path], journal: Journal) -> None:
    """Before any is written, so that a kill in between leaves none that looks foreign."""
    with journal.locked():
        for path in paths:
            refuse_foreign(path, journal)
            journal.set_fact("outputs", {path.name: []} | journal.fact("outputs", {}))
