"""Planning a `fit`, and finding now what would otherwise stop it after hours."""

import logging
from collections.abc import Mapping
from functools import partial
from pickle import UnpicklingError
from typing import Any, cast

import torch
from mmengine.dist import broadcast_object_list, is_main_process

from mmrtad.compat.runtimes import import_openvino
from mmrtad.deploy.source import SourceModel
from mmrtad.engine.distillation import check_teacher
from mmrtad.engine.progress import HISTORY_FILE
from mmrtad.errors import InputError
from mmrtad.labels.record import LabelSet
from mmrtad.models.detector import PrunableDetector
from mmrtad.models.model_file import build_detector, read_model_file
from mmrtad.pruning.hook import check_reachable, trace_detector
from mmrtad.pruning.levels import transfer_for
from mmrtad.training.options import FitOptions
from mmrtad.training.plan import Plan, plan_phases
from mmrtad.training.run_folder import describe_run, earlier_run, refuse_other_run
from mmrtad.training.runner import quietly

logger = logging.getLogger(__name__)


def _check_options(options: FitOptions) -> None:
    for is_wrong, message in (
        (options.keep and options.speedup, "Give --keep or --speedup, not both."),
        (options.weights and options.init, "Give --weights or --init, not both."),
        (
            options.unlabelled and not options.pretrain_epochs,
            "--unlabelled needs --pretrain-epochs.",
        ),
    ):
        if is_wrong:
            raise InputError(message)


def _starting_detector(options: FitOptions, model: Mapping) -> PrunableDetector:
    initial = read_model_file(options.init) if options.init else {}
    if transfer := transfer_for(initial, model):
        logger.info(transfer.describe())
    with quietly():
        return build_detector(model, transfer.state if transfer else initial.get("state_dict"))


def _time_fraction(options: FitOptions, model: Mapping, size: int) -> float:
    """Measured once for a run, since timings vary and every rank and attempt must agree."""
    held = earlier_run(options.out)
    shared = [held.get("keep") if held.get("speedup") == options.speedup else None]
    if shared[0] is None and is_main_process():
        from mmrtad.training.timing import fraction_for_speedup

        assert options.speedup is not None
        shared = [fraction_for_speedup(_starting_detector(options, model), size, options.speedup)]
    broadcast_object_list(shared)
    return cast(float, shared[0])


def check_fit(options: FitOptions, labels: LabelSet, device: torch.device) -> Plan:
    """It leaves the output folder alone, so that a mended command can use it."""
    _check_options(options)
    with quietly():
        plan = plan_phases(options, labels, device, partial(_time_fraction, options))
    options = plan.options
    assert options.keep is not None and options.size is not None
    refuse_other_run(options.out, describe_run(plan, labels))
    first, cfg = next(iter(plan.configs.items()))
    detector = _starting_detector(options, cfg.model)
    if options.keep < 1 and options.speedup is None:
        graph = trace_detector(detector, options.size)
        check_reachable(graph, options.keep, graph.macs)
    if options.teacher:
        check_teacher(options.teacher, SourceModel(options.teacher).metadata, labels.classes)
    if options.init:
        if list(read_model_file(options.init)["meta"]["dataset_meta"]["classes"]) != labels.classes:
            logger.info(
                f"{options.init} has other classes: all but its class predictors will be loaded."
            )
    elif not (options.out / first / HISTORY_FILE).exists():
        _check_starting_weights(detector.backbone, cfg.model.backbone.get("init_cfg"))
    hooks = plan.configs["prune"].get("custom_hooks", ()) if "prune" in plan.configs else ()
    if any(hook.get("normalise") == "latency" for hook in hooks):
        import_openvino()
    return plan


def _check_starting_weights(backbone: Any, init_cfg: Any) -> None:
    """MMEngine would only warn of a file that fits nothing, and train from scratch."""
    if not (isinstance(init_cfg, dict) and "checkpoint" in init_cfg):
        return
    before = [parameter.detach().clone() for parameter in backbone.parameters()]
    try:
        with quietly():
            backbone.init_weights()
    except (OSError, RuntimeError, KeyError, UnpicklingError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The weights {init_cfg['checkpoint']} cannot be loaded: {cause}"
        ) from error
    if all(map(torch.equal, before, backbone.parameters())):
        raise InputError(f"The weights {init_cfg['checkpoint']} are for another network.")
