"""`mmrtad detect` and `mmrtad.detect`."""

from typing import TYPE_CHECKING

from mmrtad.commands.process import prepare_for_model
from mmrtad.errors import list_first
from mmrtad.inference.job.options import DetectOptions
from mmrtad.utils.formatting import text_table
from mmrtad.utils.options import takes

if TYPE_CHECKING:
    from mmrtad.inference.job.result import DetectResult


def _detect(options: DetectOptions) -> "DetectResult | None":
    """Find animals in images and videos, write the results, and return their counts.

    Under torchrun, only the rank that ends last writes the results; the others return None.

    Raises:
        UnreadFilesError: The results are written, but an I/O error kept some files out of them.
    """
    from mmrtad.inference.job import run

    if (result := run.detect(options)) is not None:
        result.raise_if_incomplete()
    return result


detect = takes(DetectOptions)(_detect)


def main(flags: DetectOptions) -> None:
    """Find animals in pictures and videos; rerun to resume."""
    from mmrtad.inference.job import run

    prepare_for_model(flags.model)
    if (result := run.detect(flags)) is None:
        print(
            f"This rank's share is done; the one of torchrun's that ends last writes {flags.out}."
        )
        return
    _print_summary(result)
    result.raise_if_incomplete()


def _print_summary(result: "DetectResult") -> None:
    inputs, metadata = result.inputs, result.metadata
    resumed = f", {result.resumed} of them done earlier" if result.resumed else ""
    print(
        f"{len(inputs.names)} files{resumed}; counting from a score of {metadata.threshold:.2f},"
        f" empty below {metadata.empty_threshold:.2g}"
    )
    rows: list[list] = [["", "files", "animals"]]
    rows += [[name, result.files[name], count] for name, count in result.animals.most_common()]
    others = {"unsure": result.unsure, "empty": result.empty, "failed": result.failed}
    print(text_table(rows + [[name, count, ""] for name, count in others.items()]))
    print(*result.caveats, sep="\n")
    if result.undated:
        print(f"Without a capture time: {result.undated} of the files")
    if inputs.other_files:
        kinds = (f"{count} {suffix}" for suffix, count in inputs.other_files.most_common())
        print(f"Passed over, as neither pictures nor videos: {list_first(kinds)}")
    if inputs.closed_folders:
        print(f"Folders that could not be opened: {list_first(inputs.closed_folders)}")
    print(*result.notes, *(f"Wrote {path}" for path in result.written), sep="\n")
