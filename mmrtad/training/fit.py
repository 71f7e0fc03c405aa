"""`mmrtad fit`: train, prune, fine-tune and evaluate, resuming whatever is unfinished."""

import gc
import logging
from pathlib import Path

from mmengine import Config
from mmengine.dist import barrier, is_main_process

from mmrtad.engine.progress import HISTORY_FILE
from mmrtad.labels.loading import load_json
from mmrtad.labels.reading import shared_labels
from mmrtad.labels.summary import summarise
from mmrtad.training.checks import check_fit
from mmrtad.training.options import FitOptions
from mmrtad.training.run_folder import claim, describe_run
from mmrtad.training.runner import build_runner, quietly, start
from mmrtad.training.summary import FitResult, finish
from mmrtad.utils.files import write_atomically

logger = logging.getLogger(__name__)


def fit(options: FitOptions) -> FitResult:
    """Run each phase that is not finished, and write the summary."""
    device = start(options.device)
    labels = shared_labels(options.data, options)  # held, so the phases do not reread it
    logger.info(summarise(labels))
    plan = check_fit(options, labels, device)
    with claim(options.out, describe_run(plan, labels)):
        if options.trained is not None and is_main_process():
            _copy_phase(options.trained / "train", options.out / "train")
        barrier()
        for name, cfg in plan.configs.items():
            _run_phase(name, cfg)
        if is_main_process():
            finish(plan, labels)
        barrier()
    out = options.out
    return FitResult(out / "model.pth", out / "report.html", load_json(out / "metrics.json"))


def _copy_phase(source: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name in ("model.pth", HISTORY_FILE):  # the history last: it marks a finished phase
        write_atomically(folder / name, (source / name).read_bytes())


def _run_phase(name: str, cfg: Config) -> None:
    folder = Path(cfg.work_dir)
    if (folder / HISTORY_FILE).exists():
        logger.info(f"{name}: finished earlier")
        return
    checkpoint = folder / "last.pth"
    can_resume = checkpoint.exists()
    if can_resume:
        logger.info(f"{name}: resuming from {checkpoint}")
    cfg = cfg.copy()

    with quietly():
        runner = build_runner(cfg, name)
        if can_resume:  # set here, so that the saved config describes the whole phase
            runner._load_from, runner._resume = str(checkpoint), True
        runner.train()
    del runner
    gc.collect()  # the Runner is full of cycles, and holds the image cache
    barrier()
