"""MegaDetector's boxes joined with the user's species tags."""

from pathlib import Path
from typing import Any

from mmrtad.errors import InputError
from mmrtad.labels.loading import fields_of
from mmrtad.labels.locate import ImageIndex
from mmrtad.labels.raw import (
    EMPTY_NAMES,
    NO_BOX,
    NOT_FOUND,
    UNLABELLED,
    RawImage,
    RawLabels,
    class_key,
)
from mmrtad.labels.species_tags import Tags, table_in, tags_from_folders, tags_from_table

FORMAT = "MegaDetector results"
CONFIDENT = 0.5
DOUBTFUL = 0.2  # from here up to CONFIDENT, a box is neither an object nor background
_NOT_ANIMALS = {"human": "person", "person": "person", "people": "person", "vehicle": "vehicle"}
_NOT_SPECIES = ("unknown", "unidentified", "unidentifiable", "unsure", "na", "n/a", "?")


def is_megadetector(content: Any) -> bool:
    """Whether parsed JSON is a MegaDetector results file."""
    return isinstance(content, dict) and "detection_categories" in content


def read_megadetector(path: Path, results: dict, species: Path | None) -> RawLabels:
    """Read a results file, with the species from a table or from folder names."""
    raw, species = RawLabels(path, FORMAT), species or table_in(path.parent)
    raw.notes.append(
        f"The boxes are model-labelled: MegaDetector's, at confidence {CONFIDENT} or more, with"
        f" species from {species or 'folder names'}. AP measures agreement with that model."
    )
    with fields_of(path, raw.format):
        images = results["images"]
        names = [image["file"] for image in images]
        tagged = tags_from_table(names, species) if species else tags_from_folders(names, path)
        if not any(tagged):
            raise InputError(f"No file that {species or 'a folder'} tags is listed in {path}.")
        files = ImageIndex(path.parent).resolve(names, path, None)
        for name in sorted({n for tags in tagged if tags for n in tags.species}, key=_class_order):
            raw.class_index(name)
        for image, file, tags in zip(images, files, tagged, strict=True):
            if file is None:
                raw.problems.add(NOT_FOUND, image["file"])
            elif image.get("failure") or image.get("detections") is None:
                raw.problems.add("MegaDetector failed on the picture, left out", file)
            elif problem := _add_image(raw, file, image, tags, results["detection_categories"]):
                raw.problems.add(problem, file)
    return raw


def _class_order(name: str) -> tuple[str, str]:
    return class_key(name), name


def _add_image(
    raw: RawLabels, file: str, image: dict, tags: Tags | None, kinds: dict[str, str]
) -> str | None:
    """Returns why the image was left out, if it was."""
    species = {class_key(name) for name in tags.species} if tags else set()
    if tags is None or not species.isdisjoint(_NOT_SPECIES):
        return UNLABELLED
    if len(species) > 1:
        return "several species tagged in one picture, left out"
    (name,) = species
    boxes = [
        (found["bbox"], float(found["conf"]) < CONFIDENT)
        for found in image["detections"]
        if kinds[str(found["category"])] == _NOT_ANIMALS.get(name, "animal")
        and float(found["conf"]) >= DOUBTFUL
    ]
    has_confident_box = not all(is_doubtful for _, is_doubtful in boxes)
    if name in EMPTY_NAMES:
        if has_confident_box:
            return "tagged empty but with a confident box, left out"
        boxes = []
    elif not has_confident_box:
        return NO_BOX
    entry = raw.add_image(RawImage(file, None, str(raw.source), None, tags.location, tags.sequence))
    label = raw.class_index(tags.species[0])
    for (x, y, width, height), is_doubtful in boxes:
        if max(x, y, width, height) > 2:
            raise InputError(
                f"{raw.source} has boxes in pixels, but they must be normalised (0 to 1)."
            )
        raw.add_box(
            entry, label, (x, y, x + width, y + height), normalised=True, ignored=is_doubtful
        )
    return None
