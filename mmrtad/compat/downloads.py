"""Fetching a checkpoint once, whole or not at all."""

import hashlib
import logging
import re
from http.client import HTTPException
from pathlib import Path
from shutil import copyfileobj
from urllib.request import urlopen

import torch
from filelock import FileLock

from mmrtad.errors import InputError
from mmrtad.utils.files import atomic_file

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60


def is_url(source: str) -> bool:
    """Whether a checkpoint's source is a web address."""
    return source.startswith(("http://", "https://"))


def local_path(source: str) -> str:
    """Where torch's cache keeps the file of a URL. Any other source stands for itself."""
    if not is_url(source):
        return source
    name = source.rpartition("/")[2]
    if not re.fullmatch(r"[\w.-]+-[0-9a-f]{8,}\.pth", name):  # else it names its content
        name = f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.pth"
    return str(Path(torch.hub.get_dir(), "checkpoints", name))


def fetch(source: str) -> Path:
    """A checkpoint's local file, which is downloaded first if it has to be."""
    path = Path(local_path(source)).expanduser()
    if is_url(source) and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):  # the other ranks want it too
            if not path.exists():
                _download(source, path)
    return path


def _download(url: str, path: Path) -> None:
    logger.info(f"Downloading {url}")
    with atomic_file(path) as file:
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                copyfileobj(response, file)
                if response.length:  # urllib takes an early end for the file's
                    raise HTTPException(f"it broke off with {response.length:,} bytes to go")
        except (OSError, HTTPException, ValueError) as error:
            raise InputError(
                f"{url} could not be downloaded ({error}); try again, or save it as {path}."
            ) from error
