"""What a finished `fit` leaves: the final model, its figures and the report."""

import logging
from dataclasses import dataclass
from pathlib import Path

from mmrtad.engine.checkpoints import DETECTIONS_FILE
from mmrtad.engine.progress import HISTORY_FILE
from mmrtad.evaluation.evaluation import Evaluation
from mmrtad.evaluation.outcomes import Outcomes
from mmrtad.labels.loading import load_json
from mmrtad.labels.summary import summarise
from mmrtad.models.detector import PrunableDetector
from mmrtad.models.layers.widths import conv_widths
from mmrtad.models.model_file import build_detector, read_model_file
from mmrtad.pruning.hook import trace_detector
from mmrtad.reports.page import TrainingRecord, write_report
from mmrtad.structures.detections import Detections
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.training.plan import Plan
from mmrtad.training.run_data import validation_set
from mmrtad.utils.files import write_atomically, write_json

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitResult:
    """A finished run's files and figures.

    Attributes:
        metrics: The content of its `metrics.json`.
        outcomes: What `detect` would call the validation images; on the first rank only.
        caveats: What to know before trusting those.
    """

    model: Path
    report: Path
    metrics: dict
    outcomes: Outcomes | None = None
    caveats: tuple[str, ...] = ()

    @property
    def ap(self) -> float:
        """The final model's AP on the validation split, from 0 to 100."""
        by_name = {phase["name"]: phase for phase in self.metrics["phases"]}
        return by_name.get(self.metrics.get("kept"), self.metrics["phases"][-1])["ap"]


def _better_phase(plan: Plan, phases: list[dict]) -> str:
    """The last phase, or `train` if pruning cost more than the config allows."""
    allowed = plan.phases["train"].get("fit_cfg", {}).get("max_ap_loss")
    loss = phases[0]["ap"] - phases[-1]["ap"]
    if allowed is None or loss <= allowed:
        return phases[-1]["name"]
    logger.info(
        f"Pruning cost {loss:.1f} AP on this data, so model.pth is the unpruned model."
        f" The faster one is {plan.options.out / phases[-1]['name'] / 'model.pth'}."
    )
    return phases[0]["name"]


def _load_own_model(path: Path) -> PrunableDetector:
    """It came from the user's own config, so it may hold any component."""
    content = read_model_file(path)
    return build_detector(content["architecture"], content["state_dict"])


def _effort(history: list[dict]) -> dict:
    seconds = sum(epoch["seconds"] for epoch in history)
    return {
        "images_per_second": sum(epoch["images"] for epoch in history) / seconds,
        "epochs": len(history),
        "train_seconds": seconds,
    }


def _phase_figures(name: str, history: list[dict], detector: PrunableDetector, size: int) -> dict:
    return {
        "name": name,
        **history[-1]["val"],
        "params": sum(parameter.numel() for parameter in detector.parameters()),
        "gmacs": trace_detector(detector, size).macs() / 1e9,
        **_effort(history),
        "val_seconds": sum(epoch.get("val_seconds", 0) for epoch in history),
    }


def _start(plan: Plan) -> str:
    """What the first phase began from, since that weighs more in a comparison than most else."""
    if plan.options.init:
        return "model file"
    if next(iter(plan.phases.values())).get("load_from"):
        return "COCO" if plan.options.weights == "coco" else "checkpoint"
    if "pretrain" in plan.phases:
        return "DINOv2"
    stated = plan.phases["train"].model.backbone.get("init_cfg")
    return "pretrained" if isinstance(stated, dict) and "checkpoint" in stated else "scratch"


def write_summary(plan: Plan, may_undo_pruning: bool) -> tuple[Outcomes, tuple[str, ...]]:
    """Write `model.pth`, `metrics.json` and `report.html`, and return the outcomes and caveats."""
    out, size, labels = plan.options.out, plan.options.size, plan.labels
    assert size is not None
    images, classes = validation_set(plan.phases["train"].val_dataloader.dataset, labels)
    histories = {name: load_json(out / name / HISTORY_FILE) for name in plan.phases}
    pretraining = histories.pop("pretrain", None)
    detectors = {name: _load_own_model(out / name / "model.pth") for name in histories}
    phases = [_phase_figures(name, histories[name], detectors[name], size) for name in histories]
    metrics: dict = {
        "size": size,
        "classes": classes,
        "start": _start(plan),
        "phases": phases,
        "kept": _better_phase(plan, phases) if may_undo_pruning else phases[-1]["name"],
    }
    last = out / metrics["kept"]
    if pretraining is not None:
        metrics["pretraining"] = _effort(pretraining)
    if plan.options.speedup is not None:
        from mmrtad.training.timing import measured_speedup

        metrics["speedup"] = measured_speedup(detectors["train"], detectors[last.name], size)
    write_atomically(out / "model.pth", (last / "model.pth").read_bytes())
    write_json(out / "metrics.json", metrics)
    evaluation = Evaluation(images, Detections.load(last / DETECTIONS_FILE), classes)
    metadata = ModelMetadata.from_model_file(read_model_file(out / "model.pth"), out / "model.pth")
    before, after = (conv_widths(detectors[name].state_dict()) for name in ("train", last.name))
    write_report(
        out / "report.html",
        evaluation,
        summarise(labels),
        size,
        TrainingRecord(phases, histories, before, after, metadata.caveats),
    )
    return evaluation.outcomes, metadata.caveats
