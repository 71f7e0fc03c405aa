"""Finding now what would otherwise stop a `fit` after hours. Nothing here writes a file."""

import logging
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from mmrtad.compat.runtimes import import_openvino
from mmrtad.deploy.source import SourceModel
from mmrtad.engine.distillation import check_teacher
from mmrtad.errors import InputError
from mmrtad.models.detector import PrunableDetector
from mmrtad.models.model_file import build_detector, read_model_file
from mmrtad.pruning.hook import check_reachable, trace_detector
from mmrtad.pruning.levels import transfer_for
from mmrtad.training.options import FitOptions
from mmrtad.training.placement import runnable_config
from mmrtad.training.plan import Plan
from mmrtad.training.run_folder import is_finished

logger = logging.getLogger(__name__)


def check_options(options: FitOptions) -> None:
    """Refuse options that contradict each other, or that need another."""
    if options.keep and options.speedup:
        raise InputError("Give --keep or --speedup, not both.")
    if options.weights and options.init:
        raise InputError("Give --weights or --init, not both.")
    if options.unlabelled and not options.pretrain_epochs:
        raise InputError("--unlabelled needs --pretrain-epochs.")


def starting_detector(model: Mapping, init: Path | None) -> PrunableDetector:
    """A config's network, with the widths and weights of the model file that it starts from."""
    initial = read_model_file(init) if init else {}
    if transfer := transfer_for(initial, model):
        logger.info(transfer.describe())
    return build_detector(model, transfer.state if transfer else initial.get("state_dict"))


def check_plan(plan: Plan) -> None:
    """Refuse a plan whose starting weights, pruning target or teacher would fail."""
    options, classes = plan.options, plan.labels.classes
    assert options.keep is not None and options.size is not None
    first = next(iter(plan.phases))
    model = runnable_config(plan, first).model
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
        _check_starting_weights(detector.backbone, model.backbone.get("init_cfg"))
    if "prune" in plan.phases and "latency" in plan.phases["prune"].fit_cfg.pruning.values():
        import_openvino()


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
