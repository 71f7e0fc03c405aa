"""`mmrtad fit`: train, prune, fine-tune and evaluate, resuming whatever is unfinished."""

import gc
from pathlib import Path

from mmengine import Config
from mmengine.dist import barrier, is_main_process

from mmrtad.engine.progress import HISTORY_FILE
from mmrtad.files import write_atomically
from mmrtad.labels.reading import shared_labels
from mmrtad.labels.summary import describe, summarise
from mmrtad.workflows.finishing import finish
from mmrtad.workflows.options import FitOptions
from mmrtad.workflows.preflight import Say, check_fit, say_nothing
from mmrtad.workflows.run_folder import claim, describe_run
from mmrtad.workflows.running import build_runner, quietly, start


def fit(options: FitOptions, say: Say = print) -> dict | None:
    """Returns the content of `metrics.json`; None on all ranks but the first."""
    device = start(options.device)
    if not is_main_process():
        say = say_nothing
    labels = shared_labels(options.data, options.species)  # held, so the phases do not reread it
    say(describe(summarise(labels)))
    plan = check_fit(options, labels, device, say)
    with claim(options.out, describe_run(plan, labels)):
        if options.trained is not None and is_main_process():
            _copy_phase(options.trained / "train", options.out / "train")
        barrier()
        for name, cfg in plan.configs.items():
            _run_phase(name, cfg, say)
        return finish(plan, labels) if is_main_process() else None


def _copy_phase(source: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name in ("model.pth", HISTORY_FILE):  # the history last: it marks a finished phase
        write_atomically(folder / name, (source / name).read_bytes())


def _run_phase(name: str, cfg: Config, say: Say) -> None:
    folder = Path(cfg.work_dir)
    if (folder / HISTORY_FILE).exists():
        say(f"{name}: finished earlier")
        return
    checkpoint = folder / "last.pth"
    can_resume = checkpoint.exists()
    if can_resume:
        say(f"{name}: resuming from {checkpoint}")
    cfg = cfg.copy()

    with quietly():
        runner = build_runner(cfg, name)
        if can_resume:  # set here, so that the saved config describes the whole phase
            runner._load_from, runner._resume = str(checkpoint), True
        runner.train()
    del runner
    gc.collect()  # the Runner is full of cycles, and holds the picture cache
    barrier()
