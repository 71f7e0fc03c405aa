"""`mmrtad detect` and `mmrtad.detect`."""

from typing import TYPE_CHECKING

from mmrtad.commands.process import prepare_for_model
from mmrtad.errors import list_first
from mmrtad.inference.job.options import DetectOptions
from mmrtad.utils.formatting import text_table
from mmrtad.utils.options import takes

if TYPE_CHECKING:
    from mmrtad.inference.job.run import DetectResult


def _detect(options: DetectOptions) -> "DetectResult | None":
    """Find animals in images and videos, write the results, and return their counts.

    Under torchrun, only the rank that ends last writes the results; the others return None.
    """
    from mmrtad.inference.job.run import detect

    return detect(options)


detect = takes(DetectOptions)(_detect)


def main(flags: DetectOptions) -> None:
    """Find animals in pictures and videos; rerun to resume."""
    from mmrtad.utils.images import silence_pillow

    silence_pillow()
    prepare_for_model(flags.model)
    if (result := _detect(flags)) is None:
        return
    inputs, threshold = result.inputs, result.metadata.threshold
    resumed = f", {result.resumed} of them done earlier" if result.resumed else ""
    print(f"{len(inputs.names)} files{resumed}; counting from a score of {threshold:.2f}")
    rows: list[list] = [["", "files", "animals"]]
    rows += [[name, result.files[name], count] for name, count in result.animals.most_common()]
    print(text_table([*rows, ["empty", result.empty, ""], ["failed", result.failed, ""]]))
    if inputs.other_files:
        kinds = (f"{count} {suffix}" for suffix, count in inputs.other_files.most_common())
        print(f"Passed over, as neither pictures nor videos: {list_first(kinds)}")
    if inputs.closed_folders:
        print(f"Folders that could not be opened: {list_first(inputs.closed_folders)}")
    print(*result.notes, *(f"Wrote {path}" for path in result.written), sep="\n")
