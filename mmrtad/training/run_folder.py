"""Makes sure that an output folder holds this run and no other."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine.dist import barrier, is_main_process

from mmrtad.errors import InputError
from mmrtad.labels.loading import load_json
from mmrtad.labels.record import LabelSet
from mmrtad.training.options import LevelsOptions
from mmrtad.training.plan import Plan
from mmrtad.utils.files import file_digest, write_json

_RUN_FILE = "run.json"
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
)
_SETTINGS = (
    "epochs",
    "size",
    "batch",
    "speedup",
    "keep",
    "finetune_epochs",
    "pretrain_epochs",
    "pruning_steps",
    "seed",
)


def describe_run(plan: Plan, labels: LabelSet) -> dict:
    """What decides a run's result. Paths do not: the data and the folder may be moved."""
    cfg, init, teacher = plan.configs["train"], plan.options.init, plan.options.teacher
    recipe = json.dumps(
        [cfg.model, cfg.optim_wrapper, cfg.param_scheduler], sort_keys=True, default=repr
    )
    return {name: getattr(plan.options, name) for name in _SETTINGS} | {
        "data": labels.digest(),
        "model or optimiser": hashlib.sha256(recipe.encode()).hexdigest(),
        "init": file_digest(init) if init else None,
        "teacher": file_digest(teacher) if teacher else None,
        "unlabelled pictures": True if plan.options.unlabelled else None,
    }


def describe_source(model: Path, schedule: LevelsOptions, labels: LabelSet) -> dict:
    """For work that starts from one model file."""
    settings = {name: getattr(schedule, name, None) for name in _SETTINGS}
    return settings | {"data": labels.digest(), "source model": file_digest(model)}


def earlier_run(folder: Path) -> dict:
    held = load_json(folder / _RUN_FILE) if (folder / _RUN_FILE).exists() else {}
    return held if isinstance(held, dict) else {}


@contextmanager
def claim(folder: Path, run: dict) -> Iterator[None]:
    """For the first rank, which the others wait for."""
    if not is_main_process():
        barrier()
        yield
        return
    refuse_other_run(folder, run)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"{folder} is in use by a run that is still going.") from error
    with lock:
        refuse_other_run(folder, run)  # one may have started and ended since the first look
        write_json(folder / _RUN_FILE, run)
        barrier()
        yield


def refuse_other_run(folder: Path, run: dict) -> None:
    if (folder / _RUN_FILE).exists():
        held = earlier_run(folder)
        differences = [
            f"{name} {held.get(name)}, not {value}" if name in _SETTINGS else f"other {name}"
            for name, value in run.items()
            if held.get(name) != value
        ]
        if differences:
            raise InputError(
                f"{folder} holds a different run ({differences[0]}); use another --out."
            )
    elif taken := [name for name in _OUTPUTS if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {taken[0]} from elsewhere; use another --out.")
