"""COCO, and its dialects: AP-10K and COCO Camera Traps."""

import math
import os
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from mmrtad.errors import InputError, list_first
from mmrtad.labels.loading import fields_of, load_if_labels, load_json
from mmrtad.labels.locate import ImageIndex
from mmrtad.labels.raw import (
    NO_BOX,
    NOT_FOUND,
    UNLABELLED,
    RawImage,
    RawLabels,
    Renaming,
    means_empty,
)
from mmrtad.labels.rotation import enclosing_box
from mmrtad.labels.splits import split_named_in
from mmrtad.utils.dates import parse_times

_AP10K_FILE = re.compile(r"ap10k-(train|val|test)-split1\.json")
JSON_SIGNS = ('"images"', '"annotations"', '"categories"', '"predictions"', "instances_", "coco")
_NOT_BOXES = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")


def is_coco(content: Any) -> bool:
    """Whether parsed JSON is a COCO file."""
    return isinstance(content, dict) and "images" in content and "annotations" in content


def read_coco_file(path: Path, content: dict, renaming: Renaming) -> RawLabels:
    """Read one COCO file, whose name may give its split."""
    raw = RawLabels(path, "COCO", renaming)
    in_annotations = path.parent.name.lower() == "annotations"
    root = path.parent.parent if in_annotations else path.parent
    named = {split_named_in(word) for word in re.split(r"[\W_]", path.name)} - {None}
    split = named.pop() if len(named) == 1 else None  # `train_val.json` is neither
    with fields_of(path, "COCO"):
        _add_file(raw, path, content, split, ImageIndex(root))
    return raw


def read_coco_folder(root: Path, json_files: list[Path], renaming: Renaming) -> RawLabels | None:
    """Read a folder's COCO files, one or more for each split; None if it has none."""
    raw = RawLabels(root, "COCO", renaming)
    splits = {path: split_named_in(os.path.relpath(path, root)) for path in json_files}
    if any(path.name.startswith("instances_") for path in splits):
        splits = {path: s for path, s in splits.items() if not path.name.startswith(_NOT_BOXES)}
    if ap10k := {path: s for path, s in splits.items() if _AP10K_FILE.fullmatch(path.name)}:
        splits = {path: "train" if s == "train" else "val" for path, s in ap10k.items()}
        raw.format = "AP-10K"
        raw.notes.append("Split 1 is used: its train part against its val and test parts.")
    index: ImageIndex | None = None
    read: list[Path] = []
    # Train first, since its order of classes is the set's; files of no split last.
    for path in sorted(splits, key=lambda p: ("train", "val", "test", None).index(splits[p])):
        content = load_json(path) if splits[path] else load_if_labels(path, load_json, JSON_SIGNS)
        if not is_coco(content):
            if isinstance(content, dict) and "images" in content:
                raw.notes.append(f"{path.name} was not read: it has no annotations.")
        elif splits[path] is None and read and splits[read[0]] is not None:
            raw.notes.append(f"{path.name} was not read: its name gives no split.")
        else:
            if splits[path] is None and read:
                raise InputError(
                    f"{root} holds several COCO files ({read[0].name}, {path.name}); name one,"
                    " or put train and val in their names."
                )
            index = index or ImageIndex(root)
            with fields_of(path, "COCO"):
                _add_file(raw, path, content, splits[path], index)
            read.append(path)
    return raw if read else None


def _id(value: object) -> str:
    """Tools write the same id as 7, 7.0 or "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _name(category: dict) -> str:
    return "" if category["name"] is None else str(category["name"])


def _by_id(path: Path, kind: str, items: list[dict]) -> dict[str, dict]:
    by_id = {_id(item["id"]): item for item in items}
    if len(by_id) < len(items):
        repeated = (i for i, n in Counter(_id(item["id"]) for item in items).items() if n > 1)
        raise InputError(f"{path} has duplicate {kind} ids: {list_first(repeated)}.")
    return by_id


def _add_file(raw: RawLabels, path: Path, coco: dict, split: str | None, index: ImageIndex) -> None:
    images = _by_id(path, "picture", coco["images"])
    categories = _by_id(path, "category", coco["categories"])
    in_order = sorted(categories, key=lambda i: (len(i), i))
    labels = {i: raw.class_index(raw.renaming.apply(_name(categories[i]))) for i in in_order}
    annotations = defaultdict(list)
    for annotation in coco["annotations"]:
        annotations[_id(annotation["image_id"])].append(annotation)
    used = {_id(annotation["category_id"]) for annotation in coco["annotations"]}
    for kind, strays in (("picture", annotations.keys() - images), ("category", used - {*labels})):
        if strays:
            raise InputError(
                f"{path} has boxes for unlisted {kind} ids: {list_first(sorted(strays))}."
            )
    if raw.format == "COCO" and any("location" in i or "seq_id" in i for i in images.values()):
        raw.format = "COCO Camera Traps"

    empty = {labels[i] for i in labels if means_empty(raw.classes[labels[i]])}
    # Where empty frames are tagged as such, an untagged frame is one that nobody looked at.
    tags_empty_frames = any(labels[i] in empty for i in used)
    names = [image["file_name"] for image in images.values()]
    files, origin = index.resolve(names, path, split), str(path)
    times = _times(coco)
    for (image_id, image), file, time in zip(images.items(), files, times, strict=True):
        own = [(labels[_id(a["category_id"])], a) for a in annotations.get(image_id, ())]
        boxed = [(label, a) for label, a in own if a.get("bbox") or a.get("bbox_relative")]
        if file is None:
            raw.problems.add(NOT_FOUND, image["file_name"])
        elif len(own) > len(boxed) and _lacks_a_box(own, {label for label, _ in boxed}, empty):
            raw.problems.add(NO_BOX, file)
        elif not own and tags_empty_frames:
            raw.problems.add(UNLABELLED, file)
        else:
            image_index = raw.add_image(_entry(image, file, split, origin, time))
            for label, annotation in boxed:
                _add_box(raw, image_index, label, annotation)


def _lacks_a_box(annotations: list[tuple[int, dict]], boxed: set[int], empty: set[int]) -> bool:
    """Whether an animal has no box. A bare tag may stand for the boxes of its own species."""
    return any(
        label not in boxed or "bbox" in annotation or annotation.get("segmentation")
        for label, annotation in annotations
        if label not in empty and not (annotation.get("bbox") or annotation.get("bbox_relative"))
    )


def _times(coco: dict) -> list[str | None]:
    """Each image's time, unless it is that of a download or an export."""
    cells = [str(i.get("datetime") or i.get("date_captured") or "") for i in coco["images"]]
    info = str(coco.get("info")).lower()
    is_stamped = "roboflow" in info or "cocodataset" in info or len(set(cells)) == 1
    if is_stamped and not any("location" in i or "seq_id" in i for i in coco["images"]):
        return [None] * len(cells)
    return parse_times(cells)


def _entry(image: dict, file: str, split: str | None, origin: str, time: str | None) -> RawImage:
    width, height = float(image.get("width") or 0), float(image.get("height") or 0)
    location, sequence = (
        None if image.get(key) in (None, "") else _id(image[key]) for key in ("location", "seq_id")
    )
    size = (width, height) if 0 < width < math.inf and 0 < height < math.inf else None
    number = _id(image.get("frame_num"))
    frame = int(number) if number.isdecimal() else None
    return RawImage(file, split, origin, size, location, sequence, frame, time)


def _add_box(raw: RawLabels, image_index: int, label: int, annotation: dict) -> None:
    bbox = annotation.get("bbox") or annotation["bbox_relative"]
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"the bbox {str(bbox)[:60]} is not four numbers")
    x, y, width, height = map(float, bbox)
    corners = [x, y, x + width, y + height]
    attributes = annotation.get("attributes")  # CVAT's
    if isinstance(attributes, dict) and (degrees := float(attributes.get("rotation") or 0)):
        corners = enclosing_box(corners, degrees)
    raw.add_box(
        image_index,
        label,
        corners,
        normalised=not annotation.get("bbox"),
        ignored=bool(int(annotation.get("iscrowd") or 0) or annotation.get("ignore") == 1),
        area=float(annotation.get("area") or math.nan),
    )
