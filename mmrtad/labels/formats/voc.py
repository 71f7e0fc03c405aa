"""Pascal VOC: an XML file for each image."""

import os
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from lxml import etree

from mmrtad.errors import InputError
from mmrtad.labels.loading import first_characters, load_lines, map_files
from mmrtad.labels.locate import splits_by_folder
from mmrtad.labels.raw import (
    NO_BOX,
    NOT_FOUND,
    UNLABELLED,
    RawImage,
    RawLabels,
    Renaming,
    class_key,
)
from mmrtad.labels.rotation import enclosing_box
from mmrtad.utils.images import is_image
from mmrtad.utils.paths import base_name, folder_of, path_key, stem_key
from mmrtad.utils.text import MAX_SET_BYTES, load_bytes

_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
_CVAT_FILE = os.sep + "annotations.xml"  # a whole set, in another format
_LABEL_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")
_IMAGE_FOLDERS = ("jpegimages", "images", "img", "imgs", "pictures", "")


class _Annotation(NamedTuple):
    filename: str
    size: tuple[float, float] | None
    objects: list[tuple[str, list[float] | None, bool]]  # name, corners, difficult


def read_voc(root: Path, files: list[str], renaming: Renaming) -> RawLabels | None:
    """Read the XML files among all the files under `root`; None if none is VOC's."""
    xml_files = [file for file in files if file.lower().endswith(".xml")]
    xml_files = [file for file in xml_files if not file.endswith(_CVAT_FILE)]
    parsed = {f: a for f, a in zip(xml_files, map_files(_parse, xml_files), strict=True) if a}
    if not parsed:
        return None
    raw = RawLabels(root, "Pascal VOC", renaming)
    spellings = Counter(name for a in parsed.values() for name, _, _ in a.objects)
    names = {spelling: renaming.apply(spelling) for spelling in spellings}
    in_order = sorted(spellings, key=lambda n: (class_key(names[n]), -spellings[n]))
    labels = {spelling: raw.class_index(names[spelling]) for spelling in in_order}

    start = len(str(root))
    images: dict[str, list[str]] = defaultdict(list)
    for file in filter(is_image, files):
        images[stem_key(file[start:])].append(file)
    stems = {file: stem_key(file[start:]) for file in parsed}
    found = _pair_with_images(parsed, stems, images)
    listed = _listed_splits(files, start)
    by_folder = splits_by_folder([folder_of(stem) for stem in stems.values()])
    for (file, annotation), split in zip(parsed.items(), by_folder, strict=True):
        if (image := found[file]) is None:
            raw.problems.add(NOT_FOUND, file)
        elif any(corners is None for _, corners, _ in annotation.objects):
            raw.problems.add(NO_BOX, image)
        else:
            if listed:
                split = listed.get(_list_key(stems[file]))
            entry = raw.add_image(RawImage(image, split, file, annotation.size))
            for label, corners, difficult in annotation.objects:
                raw.add_box(entry, labels[label], corners or (), ignored=difficult)
    for image in _without_xml(images, set(filter(None, found.values()))):
        raw.problems.add(UNLABELLED, image)
    return raw


def _pair_with_images(
    parsed: dict[str, _Annotation], stems: dict[str, str], images: dict[str, list[str]]
) -> dict[str, str | None]:
    """By the XML file's name, or else, as it may have been renamed, by the name that it states."""
    found = {file: _image_for(stems[file], a.filename, images) for file, a in parsed.items()}
    taken = set(found.values())
    for file in [file for file, image in found.items() if image is None]:
        folder, filename = folder_of(stems[file]), parsed[file].filename
        image = _image_for(f"{folder}/{base_name(stem_key(filename))}", filename, images)
        if image not in taken:
            found[file] = image
            taken.add(image)
    return found


def _without_xml(images: dict[str, list[str]], taken: set[str]) -> list[str]:
    """Those that lie among labelled images."""
    spare = [file for namesakes in images.values() for file in namesakes if file not in taken]
    folders = set(map(os.path.dirname, taken)) if spare else set()
    return [image for image in spare if os.path.dirname(image) in folders]


def _image_for(stem: str, filename: str, images: dict[str, list[str]]) -> str | None:
    """The namesake beside the XML file, or in the folder that parallels its own."""
    namesakes = images.get(stem.lstrip("/"))
    parts = stem.split("/")
    for position, part in enumerate(parts[:-1]):
        if not namesakes and part in _LABEL_FOLDERS:
            for folder in _IMAGE_FOLDERS:
                moved = filter(None, [*parts[:position], folder, *parts[position + 1 :]])
                namesakes = namesakes or images.get("/".join(moved))
    if not namesakes:
        return None
    if len(namesakes) == 1:
        return namesakes[0]
    suffix = os.path.splitext(filename)[1].lower()
    return next((path for path in namesakes if path.lower().endswith(suffix)), namesakes[0])


def _list_key(stem: str) -> str:
    """An image as the ImageSets folder of its own year's set lists it."""
    before, _, inside = f"/{stem}".partition("/annotations/")
    return path_key(f"{before}/{inside}")


def _listed_splits(files: list[str], start: int) -> dict[str, str]:
    """From ImageSets/Main. `trainval.txt` counts only for images in no other list."""
    lists = {path_key(file[start:]): file for file in files if file.lower().endswith(".txt")}
    splits = {}
    for name, split in (
        ("trainval", "train"),
        ("test", "test"),
        ("validation", "val"),
        ("valid", "val"),
        ("val", "val"),
        ("train", "train"),
    ):
        for key, file in lists.items():
            if key.endswith(ending := f"imagesets/main/{name}.txt"):
                for line in load_lines(file, MAX_SET_BYTES):
                    listed = stem_key(line) if is_image(line) else line
                    splits[path_key(key.removesuffix(ending) + listed)] = split
    return splits


def _parse(file: str) -> _Annotation | None:
    try:
        root = etree.fromstring(load_bytes(file), _PARSER)
    except etree.XMLSyntaxError as error:
        first_tag = re.search(r"<(\w+)[\s/>]", first_characters(file))
        if first_tag and first_tag[1] != "annotation":
            return None  # some other program's
        raise InputError(f"{file} is not valid XML: {error.msg}.") from error
    if root.tag != "annotation":
        return None
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise InputError(f"{file} declares XML entities, which are never expanded; remove them.")
    filename, size, objects = "", None, []
    try:
        for element in root:
            if (tag := element.tag) == "object":
                objects.append(_parse_object(element))
            elif tag == "filename":
                filename = (element.text or "").strip()
            elif tag == "size":
                stated = {side.tag: (side.text or "").strip() for side in element}
                width, height = float(stated.get("width") or 0), float(stated.get("height") or 0)
                size = (width, height) if width > 0 and height > 0 else None
    except (KeyError, ValueError) as error:
        raise InputError(f"{file} has a missing or malformed value: {error}.") from error
    return _Annotation(filename, size, objects)


def _parse_object(element: Any) -> tuple[str, list[float] | None, bool]:
    """One pass over the children: lxml's searches cost more than parsing the file."""
    name, corners, is_difficult, degrees = "", None, False, 0.0
    for child in element:
        if (tag := child.tag) == "name":
            name = (child.text or "").strip()
        elif tag == "difficult":
            is_difficult = (child.text or "").strip().lower() in ("1", "true")
        elif tag == "bndbox":
            sides = {side.tag: side.text for side in child}
            corners = [float(sides[side] or "") for side in ("xmin", "ymin", "xmax", "ymax")]
        elif tag == "attributes":  # CVAT's
            for attribute in child:
                if attribute.findtext("name") == "rotation":
                    degrees = float(attribute.findtext("value") or 0)
    if corners and degrees:
        corners = enclosing_box(corners, degrees)
    if not name:
        raise ValueError("an object has no name")
    return name, corners, is_difficult
