"""Makes sure that an output folder holds one run, and that one process at a time writes to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine.dist import barrier, is_main_process

from mmrtad.engine.progress import HISTORY_FILE
from mmrtad.errors import InputError
from mmrtad.labels.loading import load_json
from mmrtad.utils.files import write_json

RUN_FILE = "run.json"
SPLIT_FILE = "split.json"
_OUTPUTS = (
    "pretrain",
    "train",
    "prune",
    "finetune",
    "model.pth",
    "metrics.json",
    "report.html",
    "comparison.md",
    "comparison.csv",
    "comparison.svg",
    "levels.json",
    SPLIT_FILE,
)


def is_finished(phase_folder: Path) -> bool:
    """Whether a phase has written its last file."""
    return (phase_folder / HISTORY_FILE).exists()


def earlier_run(folder: Path) -> dict:
    """The record of the run in a folder, or {} if it is free. Others' outputs are refused."""
    if not (folder / RUN_FILE).exists():
        if taken := [name for name in _OUTPUTS if (folder / name).exists()]:
            raise InputError(
                f"{folder} already holds {taken[0]} from elsewhere; use another --out."
            )
        return {}
    record = load_json(folder / RUN_FILE)
    if not (record and isinstance(record, dict)):
        raise different_run(folder, f"another {RUN_FILE}")
    return record


def different_run(folder: Path, difference: str) -> InputError:
    """The refusal of a folder that holds another run."""
    return InputError(f"{folder} holds a different run ({difference}); use another --out.")


def describe_difference(name: str, earlier: object, now: object) -> str:
    """Say how one setting differs, with its values unless they are digests."""
    if any(len(str(value)) >= 64 for value in (earlier, now)):
        return f"other {name}"
    return f"{name} {earlier}, not {now}"


@contextmanager
def claim(folder: Path, record: dict, replaces: dict | None = None) -> Iterator[None]:
    """Lock a folder and write its run's record, on the first rank, which the others wait for.

    Args:
        replaces: An earlier record that is known to be of the same run.
    """
    barrier()
    if not is_main_process():
        barrier()
        yield
        return
    _refuse_other_run(folder, replaces or record)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"{folder} is in use by a run that is still going.") from error
    with lock:
        _refuse_other_run(folder, replaces or record)  # one may have come and gone since
        write_json(folder / RUN_FILE, record)
        barrier()
        yield


def _refuse_other_run(folder: Path, record: dict) -> None:
    if earlier := earlier_run(folder):
        for name, value in record.items():
            if earlier.get(name) != value:
                raise different_run(folder, describe_difference(name, earlier.get(name), value))
