"""`mmrtad levels`: try a model without each pyramid level, and keep the best."""

import logging
from pathlib import Path

from mmengine.dist import barrier, is_main_process

from mmrtad.compat.runner import isolated
from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels
from mmrtad.labels.summary import summarise
from mmrtad.models.layers.widths import conv_widths
from mmrtad.models.model_file import load_detector, save_tensors
from mmrtad.pruning.levels import Transfer, check_removable, level_strides, without_level
from mmrtad.training.checks import check_classes_are_kept
from mmrtad.training.fit import execute, prepare
from mmrtad.training.measuring import measure
from mmrtad.training.options import LevelsOptions, fit_options
from mmrtad.training.run_data import split_for_run, splits_known_to
from mmrtad.training.run_folder import claim, earlier_run
from mmrtad.training.runner import start
from mmrtad.utils.files import check_output, file_digest, write_atomically, write_json

logger = logging.getLogger(__name__)


@isolated()
def choose_level(schedule: LevelsOptions) -> list[dict] | None:
    """A row for the full model and each candidate; None on all ranks but the first.

    Each candidate starts from the full model's weights, and trains for `schedule.epochs`.
    """
    model = schedule.source
    _, content = load_detector(model)
    check_removable(content["architecture"], model)
    device = start(schedule.device)
    out = schedule.out
    if model.resolve() == (out / "model.pth").resolve():
        raise InputError(f"{out} holds the full model; use another --out.")
    labels = split_for_run(
        read_labels(schedule.data, schedule), out, splits_known_to(model, schedule)
    )
    logger.info(summarise(labels))
    context = "on" if content["architecture"].get("context") else "off"
    strides, files = level_strides(content["architecture"]), [model]
    if not earlier_run(out):
        if schedule.epochs:
            check_classes_are_kept(model, labels, schedule)
        for stride in strides:
            check_output(out / f"without-{stride}.pth")
    # The candidates' own runs answer for the other options.
    record = {"epochs": schedule.epochs, "size": schedule.size, "data": labels.digest()}
    with claim(out, record | {"source model": file_digest(model)}):
        for stride in strides:
            transfer = without_level(content["architecture"], content["state_dict"], stride)
            files.append(out / f"without-{stride}.pth")
            if is_main_process():
                logger.info(f"Without the level of stride {stride}: {transfer.describe()}")
                _write(files[-1], content, transfer)
            barrier()
            if schedule.epochs:
                folder = files[-1].with_suffix("")
                options = fit_options(
                    schedule, out=folder, init=files[-1], keep=1.0, context=context
                )
                execute(prepare(options, labels, device))
                files[-1] = folder / "model.pth"
        if not is_main_process():
            return None
        rows = measure(files, labels.images("val"), labels.classes, schedule.size, schedule.device)
        for row, stride in zip(rows[1:], strides, strict=True):
            row |= {"removed": stride, **_fractions(row, rows[0])}
        best = max(range(1, len(rows)), key=lambda index: rows[index]["sum"])
        rows[best]["chosen"] = True
        write_atomically(out / "model.pth", files[best].read_bytes())
        write_json(out / "levels.json", rows)
    return rows


def _write(path: Path, content: dict, transfer: Transfer) -> None:
    changed = {"architecture": transfer.architecture, "state_dict": transfer.state}
    save_tensors(path, content | changed | {"widths": conv_widths(transfer.state)})


def _fractions(row: dict, full: dict) -> dict[str, float]:
    """A candidate's gains as fractions of the full model's figures, so that they can be added."""
    fractions = {
        "delay_saved": 1 - row["network_ms"] / full["network_ms"],
        "params_saved": 1 - row["params"] / full["params"],
        "ap_kept": row["ap"] / full["ap"] if full["ap"] else 0.0,
    }
    return fractions | {"sum": sum(fractions.values())}
