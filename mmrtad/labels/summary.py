"""What a labelled set holds and what is wrong with it, as data and as text."""

from collections.abc import Sequence
from dataclasses import asdict

from mmrtad.labels.record import LabelSet


def summarise(labels: LabelSet) -> dict:
    splits: dict[str, dict] = {
        split: {
            "images": len(pictures),
            "empty_images": sum(not len(picture.labels) for picture in pictures),
            "boxes": sum(counts := labels.box_counts(split)),
            "boxes_per_class": dict(zip(labels.classes, counts, strict=True)),
        }
        for split, pictures in labels.splits.items()
    }
    notes = list(labels.notes)
    for split, outcome in (("train", "cannot be learnt"), ("val", "have no AP")):
        per_class = splits[split]["boxes_per_class"] if split in splits else {}
        if absent := [name for name, count in per_class.items() if not count]:
            notes.append(f"Classes without a box in {split}, which {outcome}: {', '.join(absent)}.")
    return {
        "source": str(labels.source),
        "format": labels.format,
        "images": sum(split["images"] for split in splits.values()),
        "boxes": sum(split["boxes"] for split in splits.values()),
        "classes": labels.classes,
        "declared_classes": labels.declared_classes,
        "splits": splits,
        "problems": [asdict(problem) for problem in labels.problems.values()],
        "notes": notes,
    }


def describe(summary: dict) -> str:
    splits = summary["splits"].values()
    rows = [["", *summary["splits"]]]
    rows += [["pictures", *(s["images"] for s in splits)]]
    rows += [["  empty", *(s["empty_images"] for s in splits)]]
    rows += [["boxes", *(s["boxes"] for s in splits)]]
    rows += [
        [f"  {name}", *(s["boxes_per_class"][name] for s in splits)] for name in summary["classes"]
    ]
    lines = [f"{summary['source']} ({summary['format']})", table(rows), *summary["notes"]]
    for problem in summary["problems"]:
        lines.append(f"{problem['count']} x {problem['kind']}:")
        lines += [f"    {example}" for example in problem["examples"]]
    return "\n".join(lines if summary["problems"] else [*lines, "No problems found."])


def table(rows: Sequence[Sequence[object]]) -> str:
    """Plain text, with the first column on the left and the others on the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, values, others)]) for name, *values in cells
    )
