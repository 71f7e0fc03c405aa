"""What the processor can do, and how to make MMEngine use the one asked for."""

import mmengine.device.utils
import torch
import torch.distributed

from mmrtad.errors import InputError


def find_device(name: str = "auto", local_rank: int | None = None) -> torch.device:
    """The device named `auto`, `cpu`, `cuda`, `cuda:N` or `mps`; with a rank, that rank's GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name!r} is not available; try cpu or cuda.") from error
    if name == "cuda" and local_rank is not None:
        return torch.device("cuda", local_rank % torch.cuda.device_count())
    return device


def select_device(name: str = "auto") -> torch.device:
    """Find a device, and make it that of every Runner built later."""
    device = find_device(name)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    mmengine.device.utils.DEVICE = device.type
    return device


def start_ranks(launcher: str, device: torch.device) -> None:
    """Join the other ranks. MMEngine's own start-up assumes a GPU."""
    if launcher == "none" or torch.distributed.is_initialized():
        return
    if device.type == "cpu" and launcher == "pytorch":
        torch.distributed.init_process_group("gloo")
    else:
        mmengine.dist.init_dist(launcher)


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
