"""Registers the components when mmdet is in use, without ever loading it for nothing."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pkgutil import iter_modules
from types import ModuleType

# Every module in these folders of `models` is imported, so a new part needs no entry here.
_PART_FOLDERS = ("task_modules", "backbones", "necks", "losses", "dense_heads")
COMPONENT_MODULES = (
    "models.context_fusion",
    "models.detector",
    "datasets.batch_augment",
    "datasets.cached_dataset",
    "datasets.label_dataset",
    "datasets.metric",
    "datasets.transforms",
    "datasets.unlabelled",
    "pruning.hook",
    "engine.checkpoints",
    "engine.classes",
    "engine.context",
    "engine.distillation",
    "engine.distributed",
    "engine.ema",
    "engine.loop",
    "engine.muon",
    "engine.precision",
    "engine.progress",
    "engine.schedule",
    "engine.transfer",
)


def register_with_mmdet() -> None:
    """Register now if the OpenMMLab stack is loaded, or else as soon as mmdet is."""
    for name, action in (
        ("mmpretrain.registry", _register_with_mmpretrain),
        ("mmpretrain.utils.dependency", _skip_multimodal_models),
    ):
        if name in sys.modules:
            action()
        else:
            sys.meta_path.insert(0, _AfterImport(name, action))
    if "mmengine" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _AfterImport("mmdet", _register))


def _register() -> None:
    import_module("mmrtad.compat.stack").patch_stack()
    for folder in _PART_FOLDERS:
        package = import_module(f"mmrtad.models.{folder}")
        for module in iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    for name in COMPONENT_MODULES:
        import_module(f"mmrtad.{name}")


def _register_with_mmpretrain() -> None:
    """Register LSKNet through a function: mmdet imports mmpretrain before our modules are whole."""

    def build(**options: object) -> object:
        import_module("mmdet")
        return import_module("mmrtad.models.backbones.lsknet").LSKNet(**options)

    sys.modules["mmpretrain.registry"].MODELS.register_module("LSKNet", force=True, module=build)


def _skip_multimodal_models() -> None:
    """mmpretrain's BLIP cannot be defined under transformers 5, and takes `mmdet.models` along."""
    dependency = vars(sys.modules["mmpretrain.utils.dependency"])
    if dependency["satisfy_requirement"]("transformers>=5"):
        dependency["WITH_MULTIMODAL"] = False


class _AfterImport:
    """An import hook that acts once a module has run, before any submodule that follows."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action = name, action
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._searching:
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
            self._action()

        spec.loader.exec_module = execute_then_register  # type: ignore[method-assign]
        return spec
