"""This process's place among those of a `torchrun` job, and its share of the cores."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Rank(NamedTuple):
    """A process's number in the whole job and on its machine, each with their count."""

    number: int = 0
    world_size: int = 1
    local_number: int = 0
    local_size: int = 1


def current_rank() -> Rank:
    """This process's rank. Variables that a scheduler left, without a launcher, do not count."""
    numbers = [os.getenv(name, "") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")]
    numbers.append(os.getenv("LOCAL_WORLD_SIZE", "1"))
    if "MASTER_PORT" not in os.environ or not all(map(str.isdecimal, numbers)):
        return Rank()
    rank = Rank(*map(int, numbers))
    return rank if rank.number < rank.world_size and rank.local_size else Rank()


def torchrun_id() -> str | None:
    """A text that the ranks of one `torchrun` share, or None if it did not start this process.

    Some schedulers set all of its other variables, and yet start only one process.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    return " ".join(os.getenv(name, "") for name in ("TORCHELASTIC_RUN_ID", "MASTER_PORT"))


def cores() -> int:
    """How many cores this process may use within its quota. Ranks on one machine divide them."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.ceil(min(usable or 1, cpu_quota())) // current_rank().local_size)


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that a container or a service is allowed, or infinity.

    Such a process still sees every core, and a thread for each would be throttled.
    """
    quotas = [math.inf]
    for group in _cpu_cgroups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, v1
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def _cpu_cgroups(root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it.

    A container may be told the host's path, and have only its own group mounted, at the top.
    """
    with suppress(OSError):  # not Linux
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own, mount = Path(path.lstrip("/")), root / "sys/fs/cgroup" / controllers
                yield from (mount / group for group in (own, *own.parents))
