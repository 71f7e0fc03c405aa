"""One run at a time for each output, though the ranks of one `torchrun` are a single run.

Each rank holds a lock of its own, which the system frees however the process ends.
"""

import zlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from mmrtad.errors import InputError
from mmrtad.inference.job.journal import Journal
from mmrtad.utils.ranks import Rank, current_rank, torchrun_id


def _lock(output: Path, rank: int) -> FileLock:
    folder, name = (output, "mmrtad") if output.is_dir() else (output.parent, output.name)
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f".{name}.{rank}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(
            f"Another run is writing {output}; wait for it to end, or give another name."
        ) from error
    return lock


class Membership(ExitStack):
    """This process's part in a run. Call its methods while the journal is locked."""

    def __init__(self) -> None:
        super().__init__()
        self.rank = current_rank() if torchrun_id() else Rank()

    def hold(self, output: Path) -> None:
        """Keep other runs from a file or a folder until this context ends."""
        self.callback(_lock(output, self.rank.number).release)

    def join(self, journal: Journal, out: Path, names: Iterable[str]) -> bool:
        """Join the run on `out` or start one, and return whether this process started it."""
        listing = zlib.crc32("\0".join(names).encode(errors="surrogatepass"))
        identity = f"{torchrun_id() or uuid4()} {listing}"
        run = journal.fact("run", {"id": None, "joined": []})
        is_first = run["id"] != identity or self.rank.number in run["joined"]
        if is_first:
            for rank in run["joined"]:
                _lock(out, rank).release()
            run = {"id": identity, "joined": [], "reports": []}
        self.hold(out)
        journal.set_fact("run", run | {"joined": [*run["joined"], self.rank.number]})
        return is_first

    def leave(self, journal: Journal, report: Sequence) -> list | None:
        """Hand in this rank's report. The rank that does so last gets them all."""
        run = journal.fact("run")
        run["reports"].append(report)
        journal.set_fact("run", run)
        return run["reports"] if len(run["reports"]) == self.rank.world_size else None
