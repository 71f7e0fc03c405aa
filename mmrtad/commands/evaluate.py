"""`mmrtad eval` and `mmrtad.evaluate`."""

import json
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated

from mmrtad.commands.process import prepare_for_model
from mmrtad.inference.backends import is_exported
from mmrtad.inference.options import RuntimeOptions
from mmrtad.labels.options import Data, LabelOptions
from mmrtad.utils.files import check_output, contains
from mmrtad.utils.formatting import text_table
from mmrtad.utils.options import PATH, SWITCH, AnyPath, Flag, one_of, takes
from mmrtad.utils.ranks import current_rank


@dataclass(frozen=True)
class EvalOptions(RuntimeOptions, LabelOptions):
    """The options of `evaluate`."""

    model: Annotated[AnyPath, Flag(PATH, "a .pth, .onnx or .xml file", "MODEL")]
    _: KW_ONLY
    data: Data
    split: Annotated[str | None, Flag(one_of("train", "val", "test", "all"), "default: val")] = None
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
    figures: dict


def _evaluate(options: EvalOptions) -> EvalResult:
    """Score a model on labelled images, along the path that `detect` takes."""
    from mmrtad.inference.loading import load_model
    from mmrtad.inference.scoring import score, scored_split
    from mmrtad.labels.reading import read_labels
    from mmrtad.labels.summary import summarise
    from mmrtad.structures.corruptions import CORRUPTIONS

    if options.report is not None:
        check_output(options.report, (".html", ".htm"), contains(b"<title>mmrtad report: "))
    if options.backend == "auto" and not is_exported(options.model):
        options = replace(options, backend="torch")  # the reference that exports are held to
    backend, metadata = load_model(options.model, options)
    labels = read_labels(options.data, options)
    split = options.split or scored_split(labels)
    evaluation = score(backend, metadata, labels.images(split), labels.classes)
    summary = summarise(labels)
    if options.report is not None:
        from mmrtad.reports.page import write_report

        options.report.parent.mkdir(parents=True, exist_ok=True)
        write_report(options.report, evaluation, summary, metadata.size)
    figures = evaluation.scores()
    figures |= {"split": split, "size": metadata.size, "backend": backend.name}
    if options.corrupted:
        figures["corrupted"] = {
            kind: score(backend, metadata, evaluation.images, labels.classes, kind).summary()
            for kind in CORRUPTIONS
        }
    figures |= {"notes": labels.notes, "problems": [vars(each) for each in summary.problems]}
    return EvalResult(figures["ap"], figures["ap50"], figures["per_class"], figures)


evaluate = takes(EvalOptions)(_evaluate)


def main(flags: _Flags) -> None:
    """Score a model on labelled pictures."""
    if current_rank().number:  # under torchrun, one rank is enough
        return
    prepare_for_model(flags.model)
    figures = _evaluate(flags).figures
    print(json.dumps(figures, indent=2) if flags.json else _describe(figures))


def _describe(figures: dict) -> str:
    keys = ("ap", "ap50", "ap50_voc", "ap75", "f1")
    rows = [[key.upper(), f"{figures[key]:.1f}"] for key in keys if key in figures]
    for kind, scores in figures.get("corrupted", {}).items():
        rows.append([f"AP, {kind}", f"{scores['ap']:.1f}"])
    rows.append(["AP by class", ""])
    for name, ap in figures["per_class"].items():
        rows.append([f"  {name}", "no boxes" if ap is None else f"{ap:.1f}"])
    lines = [f"{figures['images']} pictures ({figures['split']}) at {figures['size']} px"]
    lines += [text_table(rows), *figures["notes"]]
    if figures["problems"]:
        lines.append("The labels have problems; `mmrtad check` lists them.")
    return "\n".join(lines)
