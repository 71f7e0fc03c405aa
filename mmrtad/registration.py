"""Registers the components when mmdet is in use, without ever loading it for nothing."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

COMPONENT_MODULES = (
    "models.assigner",
    "models.detector",
    "models.head",
    "models.losses",
    "models.lsknet",
    "data.batch_augment",
    "data.cache",
    "data.dataset",
    "data.metric",
    "data.transforms",
    "pruning.hook",
    "engine.checkpoints",
    "engine.classes",
    "engine.distributed",
    "engine.ema",
    "engine.loop",
    "engine.precision",
    "engine.progress",
    "engine.schedule",
)


def register_with_mmdet() -> None:
    """Register now if the OpenMMLab stack is loaded, or else as soon as mmdet is."""
    if "mmengine" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _RegisterAfterMmdet())


def _register() -> None:
    import_module("mmrtad.compat").patch_stack()
    for name in COMPONENT_MODULES:
        import_module(f"mmrtad.{name}")


class _RegisterAfterMmdet:
    """An import hook that runs between `mmdet` and the first of its submodules."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "mmdet" or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_register(module: ModuleType) -> None:
            execute(module)
            _register()

        spec.loader.exec_module = execute_then_register  # type: ignore[method-assign]
        return spec
