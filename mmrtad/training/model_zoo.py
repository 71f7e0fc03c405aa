"""Where the shipped configs are, and which of them have model names."""

from pathlib import Path

from mmrtad.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
_INSTALLED = _PACKAGE / ".mim" / "configs"
CONFIGS = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / "configs"

DEFAULT_MODEL = "rtad-fast"
MODELS = {
    "rtad-fast": CONFIGS / "rtad_fast" / "rtad_fast.py",
    "rtad": CONFIGS / "rtad" / "rtad_batched.py",
    "wildlife-yolox": CONFIGS / "yolox" / "wildlife_yolox.py",
    "yolov3": CONFIGS / "yolov3" / "yolov3_batched.py",
    "yolov3-pruned": CONFIGS / "yolov3" / "yolov3_pruned_batched.py",
    "rtmdet-s": CONFIGS / "rtmdet" / "rtmdet_s_batched.py",
    "rtmdet-m": CONFIGS / "rtmdet" / "rtmdet_m_batched.py",
    "yolox-s": CONFIGS / "yolox" / "yolox_s_batched.py",
    "yolox-m": CONFIGS / "yolox" / "yolox_m_batched.py",
    "tood-r101": CONFIGS / "tood" / "tood_r101_batched.py",
    "vfnet-r101": CONFIGS / "vfnet" / "vfnet_r101_batched.py",
}


def shipped_configs() -> list[Path]:
    """The config files that come with the package, less their bases."""
    return sorted(CONFIGS.glob("[!_]*/*.py"))


def find_config(name: str | Path) -> Path:
    """A config by model name, by path, or by the file name of a shipped one."""
    if str(name) in MODELS:
        return MODELS[str(name)]
    if Path(name).is_file():
        return Path(name)
    for path in shipped_configs():
        if str(name) in (path.name, path.stem):
            return path
    raise InputError(f"{name} is neither a config file nor a model name ({', '.join(MODELS)}).")
