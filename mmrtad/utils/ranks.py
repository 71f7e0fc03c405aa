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
    """How many cores this process may use. Ranks on one machine divide them."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (usable or 1) // current_rank().local_size)
