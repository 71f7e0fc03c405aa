"""What hooks need to know of MMEngine's Runner, some of which it keeps private."""

from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.runner import Runner


def unwrap_model(runner: Runner) -> Any:
    """The Runner's model, without its distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model
