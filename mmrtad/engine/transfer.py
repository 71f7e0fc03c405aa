"""Starting from the weights of another network: stock mmdet's, or one with a level more."""

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner

from mmrtad.compat.runner import unwrap_model
from mmrtad.errors import InputError
from mmrtad.models.detector import PrunableDetector
from mmrtad.models.stock_weights import (
    has_settings,
    is_stock,
    match_weights,
    saved_classes,
)
from mmrtad.pruning.levels import transfer_for


@HOOKS.register_module()
class LevelTransferHook(Hook):
    """Loads the layers that survive, when the checkpoint has one pyramid level more."""

    priority = "VERY_HIGH"  # before the classes are matched

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if transfer := transfer_for(checkpoint, runner.cfg.model):
            checkpoint["state_dict"] = transfer.state
            runner.logger.info(transfer.describe())


@HOOKS.register_module()
class StockWeightsHook(Hook):
    """Loads the tensors of a stock mmdet checkpoint that fit, and says how many those are."""

    priority = "HIGHEST"

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        detector = unwrap_model(runner)
        if runner._resume or not (isinstance(detector, PrunableDetector) and is_stock(checkpoint)):
            return
        if not has_settings(runner.cfg.model, (runner.cfg.get("published") or {}).get("model")):
            raise InputError(
                f"{runner._load_from} needs the settings in the config's published.model, which"
                " take effect only through `mim train mmrtad` or `mmrtad`."
            )
        match = match_weights(detector, checkpoint, runner._load_from)
        if not isinstance(runner._train_loop, BaseLoop):
            match.check_whole()
        runner.logger.info(f"{match.describe()}.")
        classes = saved_classes(checkpoint)
        checkpoint.clear()
        checkpoint.update(state_dict=match.state, meta={"dataset_meta": {"classes": classes}})
