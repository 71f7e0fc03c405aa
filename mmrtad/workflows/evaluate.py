"""`mmrtad eval`: a model file on labelled pictures, through the Runner's test loop."""

from pathlib import Path
from tempfile import TemporaryDirectory

from mmrtad.engine.checkpoints import input_size
from mmrtad.engine.classes import label_metrics
from mmrtad.errors import InputError
from mmrtad.labels.reading import shared_labels
from mmrtad.labels.summary import summarise
from mmrtad.reports.page import write_report
from mmrtad.workflows.configs import (
    largest_batch,
    recipe_for_file,
    set_data,
    set_loaders,
    set_size,
)
from mmrtad.workflows.running import build_runner, quietly, start


def evaluate(
    model: Path,
    data: Path,
    species: Path | None = None,
    split: str | None = None,
    size: int | None = None,
    device_name: str = "auto",
    report: Path | None = None,
) -> dict | None:
    """The scores; None on all ranks but the first."""
    if report is not None and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report {report} must be an .html file.")
    device = start(device_name)
    cfg = recipe_for_file(model)
    labels = shared_labels(data, species)
    split = split or ("all" if labels.held_out or "val" not in labels.splits else "val")
    size = size or input_size(cfg)
    assert size is not None
    set_data(cfg, data, species)
    set_size(cfg, size)
    set_loaders(cfg, min(32, largest_batch(size, device)), device)
    cfg.test_dataloader.dataset.split = split
    cfg.load_from = str(model.absolute())
    with TemporaryDirectory(ignore_cleanup_errors=True) as cfg.work_dir, quietly():
        runner = build_runner(cfg, "eval")
        runner.test()
    (metric,) = label_metrics(runner.test_loop)
    if metric.latest is None:
        return None
    summary = summarise(labels)
    if report is not None:
        report.parent.mkdir(parents=True, exist_ok=True)
        write_report(report, metric.latest, summary, size)
    context = {"split": split, "size": size, "notes": labels.notes, "problems": summary["problems"]}
    return metric.latest.scores() | context
