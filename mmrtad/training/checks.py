"""Finding now what would otherwise stop a `fit` after hours. Nothing here writes a file."""

import logging
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from mmrtad.compat.downloads import is_url
from mmrtad.compat.runtimes import import_openvino
from mmrtad.deploy.source import SourceModel
from mmrtad.engine.distillation import check_teacher
from mmrtad.errors import InputError, list_first
from mmrtad.labels.raw import class_key
from mmrtad.labels.record import LabelSet
from mmrtad.models.detector import PrunableDetector
from mmrtad.models.model_file import build_detector, read_model_file
from mmrtad.models.stock_weights import is_stock, match_weights, read_checkpoint
from mmrtad.pruning.hook import check_reachable, trace_detector
from mmrtad.pruning.levels import transfer_for
from mmrtad.structures.metadata import known_splits_of
from mmrtad.training.options import FitOptions, LevelsOptions
from mmrtad.training.placement import runnable_config
from mmrtad.training.plan import Plan
from mmrtad.training.published import is_readable
from mmrtad.training.run_folder import is_finished

logger = logging.getLogger(__name__)


def check_options(options: FitOptions) -> None:
    """Refuse options that contradict each other, or that need another."""
    if options.keep and options.speedup:
        raise InputError("Give --keep or --speedup, not both.")
    if options.epochs and options.minutes:
        raise InputError("Give --epochs or --minutes, not both.")
    if options.weights and options.init:
        raise InputError("Give --weights or --init, not both.")
    if options.unlabelled and not options.pretrain_epochs:
        raise InputError("--unlabelled needs --pretrain-epochs.")
    if options.forget_classes and not options.init:
        raise InputError("--forget-classes needs --init.")


def check_options_are_used(given: FitOptions, plan: Plan) -> None:
    """Refuse options for a phase that the plan does not have."""
    if given.dino_weights and "pretrain" not in plan.phases:
        raise InputError("--dino-weights needs --pretrain-epochs.")
    if given.finetune_epochs and "finetune" not in plan.phases:
        raise InputError("--finetune-epochs needs pruning; give --keep below 1, or --speedup.")


def check_classes_are_kept(
    model: Path, labels: LabelSet, options: FitOptions | LevelsOptions
) -> None:
    """Refuse data that would make a starting model forget a class, unless that was asked for."""
    content = read_model_file(model)
    classes, known = content["meta"]["dataset_meta"]["classes"], known_splits_of(content)
    if options.forget_classes or [*map(class_key, classes)] == ["animal"]:
        return
    # A class that this model only ever had in validation is none the worse for staying there.
    seen = [image for image in labels.images("val") if image.fingerprint in known]
    taught = {
        labels.classes[label]
        for image in (*labels.images("train"), *seen)
        for label in image.labels[~image.ignored]
    }
    renamed = [pair.rpartition("=")[0] for pair in options.rename]
    accounted = {class_key(name) for name in (*taught, *options.drop, *renamed)}
    if lacking := [name for name in classes if class_key(name) not in accounted]:
        raise InputError(
            f"{model} would forget {list_first(lacking, 20)}, as the data has no training box of"
            " them; add the earlier data with --data OLD NEW, or drop them with --forget-classes."
        )


def starting_detector(model: Mapping, init: Path | None) -> PrunableDetector:
    """A config's network, with the widths and weights of the model file that it starts from."""
    initial = read_model_file(init) if init else {}
    if transfer := transfer_for(initial, model):
        logger.info(transfer.describe())
    return build_detector(model, transfer.state if transfer else initial.get("state_dict"))


def check_plan(plan: Plan) -> None:
    """Refuse a plan whose starting weights, pruning target or teacher would fail."""
    options = plan.options
    assert options.keep is not None and options.size is not None
    first = next(iter(plan.phases))
    cfg = runnable_config(plan, first)
    model, metainfo = cfg.model, cfg.train_dataloader.dataset.get("metainfo") or {}
    classes = list(metainfo.get("classes") or plan.labels.classes)
    detector = starting_detector(model, options.init)
    if options.keep < 1 and options.speedup is None:
        graph = trace_detector(detector, options.size)
        check_reachable(graph, options.keep, graph.macs)
    if options.teacher:
        check_teacher(options.teacher, SourceModel(options.teacher).metadata, classes)
    if options.init:
        if list(read_model_file(options.init)["meta"]["dataset_meta"]["classes"]) != classes:
            logger.info(
                f"{options.init} has other classes: all but its class predictors will be loaded."
            )
    elif not is_finished(options.out / first):
        planned = plan.phases[first]
        if source := planned.get("load_from"):
            _check_checkpoint(detector, str(options.checkpoint or source))
        stated = planned.model.backbone.get("init_cfg")
        source = options.weights or (stated.get("checkpoint") if isinstance(stated, dict) else "")
        if source and is_url(source):
            read_checkpoint(source)
        _check_starting_weights(detector.backbone, model.backbone.get("init_cfg"))
    if "prune" in plan.phases and "latency" in plan.phases["prune"].fit_cfg.pruning.values():
        import_openvino()


def _check_checkpoint(detector: PrunableDetector, source: str) -> None:
    if is_readable(source) and is_stock(content := read_checkpoint(source)):
        logger.info(f"{match_weights(detector, content, source).describe()}.")


def _check_starting_weights(backbone: Any, init_cfg: Any) -> None:
    """MMEngine would only warn of a file that fits nothing, and train from scratch."""
    if not (isinstance(init_cfg, dict) and "checkpoint" in init_cfg):
        return
    before = [parameter.detach().clone() for parameter in backbone.parameters()]
    try:
        backbone.init_weights()
    except (OSError, RuntimeError, KeyError, UnpicklingError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The weights {init_cfg['checkpoint']} cannot be loaded: {cause}"
        ) from error
    if all(map(torch.equal, before, backbone.parameters())):
        raise InputError(f"The weights {init_cfg['checkpoint']} are for another network.")
