"""This process's place among those of a `torchrun` job, and its share of the cores."""

import os
from typing import NamedTuple


class Rank(NamedTuple):
    """A process's number in the whole job and on its machine, each with their count."""

    number: int = 0
    world_size: int = 1
    local_number: int = 0
    local_size: int = 1


def current_rank() -> Rank:
    """This process's rank. Variables that a scheduler left, without a launcher, do not count."""
    if not {"RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_PORT"} <= os.environ.keys():
        return Rank()
    numbers = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    return Rank(*numbers)._replace(local_size=int(os.getenv("LOCAL_WORLD_SIZE", "1")))


def cores() -> int:
    """How many cores this process may use. Ranks on one machine divide them."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (usable or 1) // current_rank().local_size)
