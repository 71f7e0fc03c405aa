"""A detector's results in MegaDetector's format or SpeciesNet's, joined with species."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mmrtad.errors import InputError, list_first
from mmrtad.labels.formats.sorted_folder import SortedFolder, drop_rocks, is_sorted
from mmrtad.labels.loading import fields_of
from mmrtad.labels.locate import ImageIndex
from mmrtad.labels.options import LabelOptions
from mmrtad.labels.raw import (
    NO_BOX,
    NO_CLASS,
    NOT_FOUND,
    UNLABELLED,
    RawImage,
    RawLabels,
    Renaming,
    class_key,
)
from mmrtad.labels.species_tags import EMPTY, UNKNOWN, Tags, species_in, tags_from_folders
from mmrtad.labels.tag_tables import is_model_made, read_tag_table, tag_table_in, tags_from_table
from mmrtad.structures.categories import CATEGORIES, category
from mmrtad.utils.images import is_image

FORMAT = "MegaDetector results"
# For a file that states no thresholds of its own.
_CONFIDENT = 0.5
_DOUBTFUL = 0.4  # times that: from here up, a box is neither an object nor background
_WHOLE_IMAGE = [0, 0, 1, 1]  # what `detect` lists for an unsure file in which it found nothing
_NO_SPECIES = re.compile(r"animal|mammal|.* (class|order|family|species)")  # a classifier's


class _Detection(NamedTuple):
    corners: tuple[float, float, float, float]  # normalised
    kind: str | None  # one of CATEGORIES, or None for a category that the file does not list
    is_confident: bool
    species: str | None  # the model's, where it is sure of one


class Thresholds(NamedTuple):
    """The scores from which a box is an object, may be one, and is of its best species."""

    confident: float
    doubtful: float
    classified: float
    usable: float  # for a label; `photo` calls a file empty only far below that


def thresholds_of(results: dict) -> Thresholds:
    """The thresholds that a results file states, or else the usual ones."""
    stated = _stated(results)
    confident = float(stated.get("typical_detection_threshold", _CONFIDENT))
    doubtful = float(stated.get("conservative_detection_threshold", confident * _DOUBTFUL))
    classified = float(stated.get("typical_classification_threshold", _CONFIDENT))
    usable = float(stated.get("doubtful_detection_threshold", 0))
    return Thresholds(confident, min(doubtful, confident), classified, min(usable, confident))


def _stated(results: dict) -> dict:
    info = results.get("info") or {}
    stated = (info.get("detector_metadata") or {}) | (info.get("classifier_metadata") or {})
    return {key: value for key, value in stated.items() if value is not None}


def common_name(name: str) -> str:
    """A model's name for a species. SpeciesNet's has an id and five ranks before it."""
    return name.rpartition(";")[2] if name.count(";") == 6 else name


def is_megadetector(content: Any) -> bool:
    """Whether parsed JSON holds results in MegaDetector's format or SpeciesNet's."""
    return isinstance(content, dict) and (
        "detection_categories" in content or _is_speciesnet(content)
    )


def read_megadetector(
    path: Path, results: dict, options: LabelOptions, renaming: Renaming
) -> RawLabels:
    """Read a results file, with species from a table, the file itself, or folder names."""
    raw = RawLabels(path, FORMAT, renaming)
    with fields_of(path, FORMAT):
        reader = _Reader(raw, _from_speciesnet(results) if _is_speciesnet(results) else results)
        reader.add_images(options)
    return raw


class _Reader:
    def __init__(self, raw: RawLabels, results: dict) -> None:
        self.raw = raw
        self.images = results["images"]
        self.categories = results["detection_categories"]
        self.classifications = results.get("classification_categories") or {}
        self.confident, self.doubtful, self.classified, self.usable = thresholds_of(results)
        self.doubtful = max(self.doubtful, self.usable)
        self.sorted = SortedFolder(raw.source.parent, results) if is_sorted(results) else None
        # `detect` stores each file's best box, however faint, for a person's tag to confirm.
        version = _stated(results).get("mmrtad_version", "0.2.0")
        self.keeps_best_boxes = self.sorted is not None or version != "0.2.0"
        self.by_person = True  # whether a person gave the species
        self.kinds = {"animal", None}  # of the boxes that are never background
        self.kind_of = cache(lambda name: CATEGORIES[category(name)])
        self.key_of = cache(class_key)
        self.species_of = cache(self._species_of)

    def add_images(self, options: LabelOptions) -> None:
        raw = self.raw
        images = []
        for image in self.images:
            if is_image(image["file"]):
                images.append(image)
            else:
                raw.problems.add("video or other file that is no picture, left out", image["file"])
        names = [image["file"] for image in images]
        if self.sorted:
            files, names = self.sorted.locate(names, raw)
        else:
            files = ImageIndex(raw.source.parent).resolve(names, raw.source, None)
        tagged, source = self._tags(names, options)
        raw.notes.insert(
            0,
            f"The boxes are model-labelled: those at confidence {self.confident:g} or more, with"
            f" {'' if self.by_person else 'model-labelled '}species from {source}. AP measures"
            " agreement with that model.",
        )
        if self.sorted and tagged:
            drop_rocks(images, tagged)
        names_tagged = {name for tags in tagged or () if tags for name in tags.species}
        self.kinds.update(map(self.kind_of, names_tagged))
        labelled = []
        for i, (image, file) in enumerate(zip(images, files, strict=True)):
            if file is None:
                raw.problems.add(NOT_FOUND, image["file"])
            elif image.get("failure") or image.get("detections") is None:
                raw.problems.add("the detector failed on the picture, left out", file)
            else:
                tags = Tags() if tagged is None else tagged[i]
                confirmed = self._confirmed_box(image, tags)
                detections = self._detections(image, tagged is None, confirmed)
                if tagged is None:
                    boxes = self._own(detections, image, file)
                else:
                    boxes = self._named(detections, tags, file)
                if isinstance(boxes, str):
                    said = f" ({list_first(tags.species)})" if tags and tags.species else ""
                    raw.problems.add(boxes, file + said)
                elif tags is not None:
                    entry = RawImage(file, None, str(raw.source), time=tags.time)
                    entry.location, entry.sequence = tags.location, tags.sequence
                    entry.frame, entry.original = tags.frame, tags.original
                    entry.has_person = any(found.kind == "person" for found in detections)
                    labelled.append((entry, boxes))
        self._add(labelled)

    def _add(self, labelled: list[tuple[RawImage, list[_Detection]]]) -> None:
        """Add images and their boxes, with the classes in alphabetical order."""
        raw = self.raw
        species = {box.species for _, boxes in labelled for box in boxes if box.species}
        in_order = sorted(species, key=lambda name: (class_key(name), name))
        labels = {name: raw.class_index(name) for name in in_order}
        for entry, boxes in labelled:
            index = raw.add_image(entry)
            for box in boxes:
                label = NO_CLASS if box.species is None else labels[box.species]
                is_ignored = box.species is None or not box.is_confident
                raw.add_box(index, label, box.corners, normalised=True, ignored=is_ignored)

    def _tags(
        self, names: Sequence[str], options: LabelOptions
    ) -> tuple[list[Tags | None] | None, str]:
        """Each image's tags, or None where the results name the species; and their source."""
        raw, table = self.raw, None
        if options.species:
            table = read_tag_table(options.species, options)
        elif not options.species_level:
            table = tag_table_in(raw.source.parent, options, raw)
        if table:
            self.by_person = not is_model_made(table)
            tags = tags_from_table(names, table, options, raw)
            if self.sorted:
                tags = self.sorted.tags(names, tags, raw.renaming)
            return tags, str(table.path)
        if options.file_column or options.species_column:
            raise InputError(f"No table beside {raw.source} has the columns that were named.")
        if self.sorted and not options.species_level:
            return self.sorted.tags(names, [None] * len(names), raw.renaming), "folder names"
        if not options.species_level and self._names_species():
            self.by_person = False
            return None, "the same file"
        tags = tags_from_folders(names, raw.source, options.species_level, raw.renaming)
        return tags, "folder names"

    def _names_species(self) -> bool:
        """Whether any box is called more than an animal, a person or a vehicle."""
        categories, classifications = (
            {key for key, name in names.items() if class_key(name) not in CATEGORIES}
            for names in (self.categories, self.classifications)
        )
        return bool(categories or classifications) and any(
            str(found["category"]) in categories
            or any(str(key) in classifications for key, _ in found.get("classifications") or ())
            for image in self.images
            for found in image.get("detections") or ()
        )

    def _confirmed_box(self, image: dict, tags: Tags | None) -> dict | None:
        """The best box of the kind that a person saw in the image, however doubtful."""
        if not (self.keeps_best_boxes and self.by_person and tags and tags.species):
            return None
        if tags.species[0] in (EMPTY, UNKNOWN):
            return None
        kind = self.kind_of(tags.species[0])
        boxes = [
            found
            for found in image["detections"]
            if self.kind_of(self.categories.get(str(found["category"]), "")) == kind
            and found["bbox"] != _WHOLE_IMAGE
            and float(found["conf"]) >= self.usable
        ]
        return max(boxes, key=lambda found: float(found["conf"]), default=None)

    def _detections(
        self, image: dict, with_species: bool, confirmed: dict | None
    ) -> list[_Detection]:
        """An image's boxes from the doubtful ones up, and the one that its tag confirms."""
        detections = []
        for found in image["detections"]:
            if (score := float(found["conf"])) < self.doubtful and found is not confirmed:
                continue
            x, y, width, height = map(float, found["bbox"])
            if max(x, y, width, height) > 2:
                raise InputError(
                    f"{self.raw.source} has boxes in pixels, but they must be normalised (0 to 1)."
                )
            name = self.categories.get(str(found["category"]))
            kind = None if name is None else self.kind_of(name)
            if with_species and kind == "animal" and found.get("classifications"):
                best, certainty = max(found["classifications"], key=lambda pair: float(pair[1]))
                is_sure = float(certainty) >= self.classified
                name = self.classifications.get(str(best)) if is_sure else None
            species = self.species_of(name) if with_species and name else None
            corners = x, y, x + width, y + height
            is_confident = score >= self.confident or found is confirmed
            detections.append(_Detection(corners, kind, is_confident, species))
        return detections

    def _species_of(self, name: str) -> str | None:
        """The class for a model's name, unless that is no single species."""
        name = common_name(name)
        species = species_in(name, self.raw.renaming)
        if len(species) != 1 or species[0] in (EMPTY, UNKNOWN):
            return None
        is_renamed = class_key(name) in self.raw.renaming.new_names
        return species[0] if is_renamed or not _NO_SPECIES.fullmatch(class_key(name)) else None

    def _own(self, detections: list[_Detection], image: dict, file: str) -> list[_Detection] | str:
        """The boxes with the model's own species, or why the image is left out."""
        if not any(found.is_confident for found in detections):
            if detections:
                return "only doubtful boxes, picture left out"
            return NO_BOX if self.species_of(image.get("prediction") or EMPTY) else []
        if not any(found.is_confident and found.species for found in detections):
            return "species unknown, picture left out"
        for found in detections:
            if found.is_confident and not found.species:
                self.raw.problems.add("box of an unknown species, ignored", file)
        return detections

    def _named(
        self, detections: list[_Detection], tags: Tags | None, file: str
    ) -> list[_Detection] | str:
        """The boxes with the tagged species, or why the image is left out."""
        if tags is None or not tags.species:
            return UNLABELLED
        if UNKNOWN in tags.species:
            return "species unknown, picture left out"
        if len({self.key_of(name) for name in tags.species}) > 1:
            return "several species tagged in one picture, left out"
        name = tags.species[0]
        if name == EMPTY:
            if any(found.is_confident for found in detections):
                if not self.by_person:
                    return "empty by a model but with a confident box, left out"
                self.raw.problems.add("tagged empty, so a confident box is background", file)
            return []
        kind = self.kind_of(name)
        boxes = [
            _Detection(found.corners, kind, found.is_confident, name)
            for found in detections
            if found.kind == kind
        ]
        if not any(box.is_confident for box in boxes):
            return NO_BOX
        for found in detections:
            if found.kind != kind and found.kind in self.kinds:
                self.raw.problems.add("box that the picture's tag does not explain, ignored", file)
                boxes.append(found)
        return boxes


def _is_speciesnet(content: dict) -> bool:
    predictions = content.get("predictions")
    first = predictions[0] if isinstance(predictions, list) and predictions else None
    return isinstance(first, dict) and "filepath" in first


def _from_speciesnet(content: dict) -> dict:
    """SpeciesNet's own output in MegaDetector's format. It names one species an image."""
    images, species = [], {}
    for entry in content["predictions"]:
        detections = entry.get("detections")
        if name := entry.get("prediction"):
            species[name] = name
            named = {"classifications": [[name, entry["prediction_score"]]]}
            detections = detections and [found | named for found in detections]
        images.append({"file": entry["filepath"], "detections": detections, "prediction": name})
    return {
        "images": images,
        "detection_categories": {str(i): name for i, name in enumerate(CATEGORIES, 1)},
        "classification_categories": species,
    }
