"""What the processor can do, and how to make MMEngine use the one asked for."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import mmengine.device.utils
import mmengine.dist
import torch
import torch.distributed

from mmrtad.errors import InputError

logger = logging.getLogger(__name__)


def find_device(name: str = "auto", local_rank: int | None = None) -> torch.device:
    """The device named `auto`, `cpu`, `cuda`, `cuda:N` or `mps`; with a rank, that rank's GPU.

    `auto` is a GPU only if this torch can compute on it.
    """
    if name == "auto":
        try:
            return find_device("cuda" if torch.cuda.is_available() else "cpu", local_rank)
        except InputError as error:
            logger.warning(f"{error} The CPU is used.")
            return torch.device("cpu")
    try:
        device = torch.device(name)
        if name == "cuda" and local_rank is not None and torch.cuda.device_count():
            device = torch.device("cuda", local_rank % torch.cuda.device_count())
        _compute_on(device)
    except (RuntimeError, AssertionError) as error:
        if "no kernel image" in str(error):
            card = torch.cuda.get_device_name(device)
            raise InputError(
                f"torch {torch.__version__} has no kernels for the {card};"
                " install one that is built for an older CUDA."
            ) from error
        if isinstance(error, torch.cuda.OutOfMemoryError) or "out of memory" in str(error):
            raise InputError(f"The device {name!r} has no free memory.") from error
        raise InputError(f"The device {name!r} is not available; try cpu or cuda.") from error
    return device


def _compute_on(device: torch.device) -> None:
    """Allocating alone succeeds on a card that torch has no kernels for."""
    torch.ones(1, device=device).add_(1).item()


def describe_device(device: torch.device) -> str:
    """Name a device, and say if a GPU goes unused for want of a CUDA torch."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)} ({device})"
    if device.type == "cpu" and torch.version.cuda is None and shutil.which("nvidia-smi"):
        return "the CPU, as this torch has no CUDA; pytorch.org has one for your GPU"
    return "the CPU" if device.type == "cpu" else str(device)


def free_gpu_bytes(device: torch.device) -> int:
    """The memory that this process can get on its GPU; the least of any rank's, so they agree."""
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return min(mmengine.dist.all_gather_object(free))


@contextmanager
def without_tf32() -> Iterator[None]:
    """Make fp32 convs fp32: by default cuDNN rounds their inputs to 10 bits, from Ampere on."""
    was_allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = was_allowed


def select_device(name: str = "auto", local_rank: int | None = None) -> torch.device:
    """Find a device, and make it that of every Runner built later."""
    device = find_device(name, local_rank)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    mmengine.device.utils.DEVICE = device.type
    return device


def start_ranks(launcher: str, device: torch.device) -> None:
    """Join the other ranks. MMEngine's own start-up assumes a GPU."""
    if launcher == "none" or torch.distributed.is_initialized():
        return
    has_nccl = device.type == "cuda" and torch.distributed.is_nccl_available()  # not on Windows
    if device.type == "cpu" and launcher == "pytorch":
        torch.distributed.init_process_group("gloo")
    else:
        mmengine.dist.init_dist(launcher, "nccl" if has_nccl else "gloo")


def has_native_bf16(device: torch.device) -> bool:
    """Whether the device computes in bf16 without emulating it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # Older torch cannot tell, and emulated bf16 is several times slower than fp32.
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return device.type == "cpu" and probe()


def has_fused_adamw(device: torch.device) -> bool:
    """Whether this torch has a fused AdamW kernel for the device."""
    return device.type == "cuda" or (device.type == "cpu" and torch.__version__ >= "2.4")
