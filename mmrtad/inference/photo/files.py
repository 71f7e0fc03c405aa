"""Finding a public detector's files, in a folder or on Hugging Face."""

from functools import cache
from pathlib import Path

from mmrtad.errors import InputError
from mmrtad.structures.ready_models import HUB_PREFIX, PHOTO

# No other file is fetched or read, so neither a repository's code nor its pickles can run.
FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
_REVISIONS = {PHOTO: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"}


def detector_files(model: Path) -> list[Path]:
    """The paths of a detector's `FILES`. Those of `hf:NAME` are downloaded once."""
    if model.as_posix().startswith(HUB_PREFIX):
        return _download(model.as_posix().removeprefix(HUB_PREFIX))
    for name in FILES:
        if not (model / name).is_file():
            raise InputError(f"{model} holds no {name}; a detector needs {', '.join(FILES)}.")
    return [model / name for name in FILES]


@cache  # so that a job records the very files that it loaded
def _download(repository: str) -> list[Path]:
    from huggingface_hub import hf_hub_download

    revision, paths = _REVISIONS.get(repository, "main"), []
    for name in FILES:
        try:
            paths.append(Path(hf_hub_download(repository, name, revision=revision)))
        except Exception as error:  # the hub's client has error classes of its own
            raise InputError(
                f"{name} could not be fetched from https://huggingface.co/{repository}/tree/"
                f"{revision}; when offline, save that page's {', '.join(FILES)} in a folder,"
                " and give the folder as the model."
            ) from error
    return paths
