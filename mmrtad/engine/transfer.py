"""Starting a network with one level less from the full one's model file."""

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmrtad.pruning.levels import transfer_for


@HOOKS.register_module()
class LevelTransferHook(Hook):
    """Loads the layers that survive, when the checkpoint has one pyramid level more."""

    priority = "VERY_HIGH"  # before the classes are matched

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if transfer := transfer_for(checkpoint, runner.cfg.model):
            checkpoint["state_dict"] = transfer.state
            runner.logger.info(transfer.describe())
