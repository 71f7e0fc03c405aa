"""`mmrtad eval` and `mmrtad.evaluate`."""

import json
from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import TYPE_CHECKING, Annotated

from mmrtad.commands.process import prepare_for_model
from mmrtad.inference.options import TileOptions
from mmrtad.labels.options import Data, LabelOptions
from mmrtad.structures.ready_models import MODEL
from mmrtad.utils.files import check_output, contains
from mmrtad.utils.formatting import text_table
from mmrtad.utils.options import PATH, SWITCH, AnyPath, Flag, one_of, takes
from mmrtad.utils.ranks import current_rank, torchrun_id

if TYPE_CHECKING:
    from mmrtad.evaluation.outcomes import Outcomes


@dataclass(frozen=True)
class EvalOptions(TileOptions, LabelOptions):
    """The options of `evaluate`."""

    model: Annotated[AnyPath, Flag(MODEL, "a .pth, .onnx or .xml file, trap or photo")]
    _: KW_ONLY
    data: Data
    split: Annotated[
        str | None, Flag(one_of("train", "val", "test", "all"), "default: held out")
    ] = None
    corrupted: Annotated[bool, Flag(SWITCH, "also under night, infrared, rain and blur")] = False
    report: Annotated[AnyPath | None, Flag(PATH, "write an .html report", "FILE")] = None


@dataclass(frozen=True, kw_only=True)
class _Flags(EvalOptions):
    json: Annotated[bool, Flag(SWITCH, "print JSON")] = False


@dataclass(frozen=True)
class EvalResult:
    """A model's scores, from 0 to 100. `figures` has all that `eval --json` prints."""

    ap: float
    ap50: float
    per_class: dict[str, float | None]
    outcomes: "Outcomes"
    figures: dict


def _evaluate(options: EvalOptions) -> EvalResult:
    """Score a model on labelled images, along the path that `detect` takes."""
    from mmrtad.evaluation.held_out import select_images
    from mmrtad.inference.loading import load_model
    from mmrtad.inference.scoring import score
    from mmrtad.labels.reading import read_labels
    from mmrtad.labels.summary import summarise
    from mmrtad.structures.corruptions import CORRUPTIONS

    if options.report is not None:
        check_output(options.report, (".html", ".htm"), contains(b"<title>mmrtad report: "))
    backend, metadata = load_model(options.model, options)
    labels = read_labels(options.data, options)
    split, images, notes = select_images(labels, metadata, options.split)
    evaluation = score(backend, metadata, images, labels.classes, tile=options.tile)
    summary = replace(summarise(labels), notes=notes)
    if options.report is not None:
        from mmrtad.reports.page import write_report

        options.report.parent.mkdir(parents=True, exist_ok=True)
        write_report(options.report, evaluation, summary, metadata.size)
    figures = evaluation.scores()
    figures |= {
        "split": split,
        "size": metadata.size,
        "tile": options.tile,
        "backend": backend.name,
    }
    if options.corrupted:
        figures["corrupted"] = {
            kind: score(backend, metadata, images, labels.classes, kind, options.tile).summary()
            for kind in CORRUPTIONS
        }
    figures["notes"] = [*summary.notes, *metadata.caveats]
    figures["problems"] = [asdict(problem) for problem in summary.problems]
    return EvalResult(
        figures["ap"], figures["ap50"], figures["per_class"], evaluation.outcomes, figures
    )


evaluate = takes(EvalOptions)(_evaluate)


def main(flags: _Flags) -> None:
    """Score a model on labelled pictures."""
    if torchrun_id() and current_rank().number:  # under torchrun, one rank is enough
        return
    prepare_for_model(flags.model)
    result = _evaluate(flags)
    print(json.dumps(result.figures, indent=2) if flags.json else _describe(result))


def _describe(result: EvalResult) -> str:
    from mmrtad.evaluation.outcomes import describe

    figures = result.figures
    titles = {key: key.upper() for key in ("ap", "ap50", "ap50_voc", "ap75", "f1")}
    titles["any_animal_recall"] = "Recall of any animal"
    rows = [[title, figures[key]] for key, title in titles.items() if figures.get(key) is not None]
    rows += [[f"AP, {kind}", own["ap"]] for kind, own in figures.get("corrupted", {}).items()]
    rows += [[f"AP of {name}", ap] for name, ap in result.per_class.items()]
    tiles = f", whole and in tiles of {figures['tile']} px" if figures["tile"] else ""
    heading = (
        f"{figures['images']} pictures ({figures['split']}) at {figures['size']} px{tiles}; animal"
        f" from a score of {figures['threshold']:.2f}, empty below {figures['empty_threshold']:.3f}"
    )
    table = text_table([[title, "no boxes" if x is None else f"{x:.1f}"] for title, x in rows])
    notes = figures["notes"]
    if figures["problems"]:
        notes = [*notes, "The labels have problems; `mmrtad check` lists them."]
    return "\n\n".join([heading, describe(result.outcomes), table, "\n".join(notes)])
