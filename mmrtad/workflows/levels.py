"""`mmrtad levels`: try a model without each pyramid level, and keep the best."""

from dataclasses import replace
from pathlib import Path

from mmengine.dist import barrier, is_main_process

from mmrtad.errors import InputError
from mmrtad.files import write_atomically, write_json
from mmrtad.labels.reading import shared_labels
from mmrtad.models.model_file import load_detector, save_tensors
from mmrtad.models.widths import conv_widths
from mmrtad.pruning.levels import Transfer, check_removable, level_strides, without_level
from mmrtad.workflows.fit import fit
from mmrtad.workflows.measuring import measure
from mmrtad.workflows.options import FitOptions
from mmrtad.workflows.preflight import Say, say_nothing
from mmrtad.workflows.run_folder import claim, describe_source
from mmrtad.workflows.running import start


def choose_level(model: Path, schedule: FitOptions, say: Say = print) -> list[dict] | None:
    """A row for the full model and each candidate; None on all ranks but the first.

    Each candidate starts from the full model's weights, and trains for `schedule.epochs`.
    """
    _, content = load_detector(model)
    check_removable(content["architecture"], model)
    start(schedule.device)
    labels, out = shared_labels(schedule.data, schedule.species), schedule.out
    if model.resolve() == (out / "model.pth").resolve():
        raise InputError(f"{out} holds the full model; use another --out.")
    strides, files = level_strides(content["architecture"]), [model]
    with claim(out, describe_source(model, schedule, labels)):
        for stride in strides:
            transfer = without_level(content["architecture"], content["state_dict"], stride)
            files.append(out / f"without-{stride}.pth")
            if is_main_process():
                say(f"Without the level of stride {stride}: {transfer.describe()}")
                _write(files[-1], content, transfer)
            barrier()
            if schedule.epochs:
                folder = files[-1].with_suffix("")
                fit(replace(schedule, out=folder, init=files[-1], keep=1.0), say_nothing)
                files[-1] = folder / "model.pth"
        if not is_main_process():
            return None
        rows = measure(files, labels, schedule.size, schedule.device)
        for row, stride in zip(rows[1:], strides, strict=True):
            row |= {"removed": stride, **_shares(row, rows[0])}
        best = max(range(1, len(rows)), key=lambda index: rows[index]["sum"])
        rows[best]["chosen"] = True
        write_atomically(out / "model.pth", files[best].read_bytes())
        write_json(out / "levels.json", rows)
    return rows


def _write(path: Path, content: dict, transfer: Transfer) -> None:
    changed = {"architecture": transfer.architecture, "state_dict": transfer.state}
    save_tensors(path, content | changed | {"widths": conv_widths(transfer.state)})


def _shares(row: dict, full: dict) -> dict[str, float]:
    """The paper adds milliseconds, megabytes and AP. As shares of the full model's, they add."""
    shares = {
        "delay_saved": 1 - row["network_ms"] / full["network_ms"],
        "params_saved": 1 - row["params"] / full["params"],
        "ap_kept": row["ap"] / full["ap"] if full["ap"] else 0.0,
    }
    return shares | {"sum": sum(shares.values())}
