"""Cases in which MMEngine's handling of hooks would end in a traceback."""

from functools import wraps

from mmengine.hooks import EMAHook
from mmengine.runner import Runner

_STOCK_HOOKS = ("runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint")


def let_none_remove_any_default_hook() -> None:
    """Make `default_hooks.ema=None` remove that hook. MMEngine allows it only for its own six."""
    register = Runner.register_default_hooks

    @wraps(register)
    def register_those_left(runner: Runner, hooks: dict | None = None) -> None:
        named = (hooks or {}).items()
        register(runner, {k: hook for k, hook in named if hook is not None or k in _STOCK_HOOKS})

    Runner.register_default_hooks = register_those_left  # type: ignore[method-assign,assignment]


def let_ema_follow_loaded_widths() -> None:
    """`EMAHook` lists its copy's tensors before loading, which may replace them by narrower."""
    before_train = EMAHook.before_train

    @wraps(before_train)
    def with_current_tensors(hook: EMAHook, runner: Runner) -> None:
        if getattr(hook.ema_model, "update_buffers", False):  # else it holds the Parameters
            hook.ema_model.avg_parameters = hook.ema_model.module.state_dict()
        before_train(hook, runner)

    EMAHook.before_train = with_current_tensors  # type: ignore[method-assign,assignment]
