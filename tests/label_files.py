"""Writes one set of labels in each format. Independent of the readers."""

import csv
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from openpyxl import Workbook
from PIL import Image


@dataclass
class Shot:
    name: str
    boxes: list = field(default_factory=list)  # (class name, x1, y1, x2, y2)
    split: str = "train"
    size: tuple = (80, 60)
    source: Path | None = None


def small_set():
    return [
        Shot("a.jpg", [("zebra", 10, 10, 40, 30), ("gnu", 30, 20, 70, 55)]),
        Shot("b.jpg", [("gnu", 5, 5, 25, 45)]),
        Shot("empty.jpg"),
        Shot("a.jpg", [("zebra", 20, 15, 60, 50)], "val"),
        Shot("c.jpg", [("gnu", 0, 0, 80, 60)], "val"),
    ]


def save_image(path, size=(80, 60), source=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if source:
        shutil.copyfile(source, path)
    else:
        noise = np.random.randint(256, size=(size[1], size[0], 3), dtype=np.uint8)
        Image.fromarray(noise).save(path, **options)
    return path


def _classes(shots):
    return sorted({box[0] for shot in shots for box in shot.boxes})


def coco_content(shots, classes=None):
    classes = classes or _classes(shots)
    boxes = [(i, box) for i, shot in enumerate(shots, 1) for box in shot.boxes]
    return {
        "info": {},
        "images": [
            {"id": i, "file_name": s.name, "width": s.size[0], "height": s.size[1]}
            for i, s in enumerate(shots, 1)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(classes, 1)],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": classes.index(name) + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
                "iscrowd": 0,
            }
            for number, (image, (name, x1, y1, x2, y2)) in enumerate(boxes, 1)
        ],
    }


def write_coco(root, shots, labels="{split}.json", images="{split}", classes=None):
    for split in {shot.split for shot in shots}:
        own = [shot for shot in shots if shot.split == split]
        for shot in own:
            save_image(root / images.format(split=split) / shot.name, shot.size, shot.source)
        path = root / labels.format(split=split)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(coco_content(own, classes or _classes(shots))))
    return root


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def write_yolo(root, shots, folder="{split}/{kind}"):
    classes = _classes(shots)
    for shot in shots:
        save_image(
            root / folder.format(split=shot.split, kind="images") / shot.name,
            shot.size,
            shot.source,
        )
        (w, h), lines = shot.size, []
        for name, x1, y1, x2, y2 in shot.boxes:
            values = ((x1 + x2) / 2 / w, (y1 + y2) / 2 / h, (x2 - x1) / w, (y2 - y1) / h)
            lines.append(f"{classes.index(name)} " + " ".join(f"{v:.6f}" for v in values) + "\n")
        path = (root / folder.format(split=shot.split, kind="labels") / shot.name).with_suffix(
            ".txt"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(lines))
    places = [
        f"{split}: ../{folder.format(split=split, kind='images')}" for split in ("train", "val")
    ]
    (root / "data.yaml").write_text("\n".join([*places, f"names: {json.dumps(classes)}\n"]))
    return root


def voc_text(shot):
    objects = "".join(
        f"<object><name>{escape(name)}</name><difficult>0</difficult><bndbox>\n<xmin>{x1}</xmin>"
        f"<ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in shot.boxes
    )
    size = f"<size><width>{shot.size[0]}</width><height>{shot.size[1]}</height></size>"
    return (
        f"<annotation>\n<filename>{escape(shot.name)}</filename>\n{size}\n{objects}</annotation>\n"
    )


def write_voc(root, shots):
    for shot in shots:
        image = save_image(root / shot.split / shot.name, shot.size, shot.source)
        image.with_suffix(".xml").write_text(voc_text(shot), encoding="utf-8")
    return root


WRITERS = {"coco": write_coco, "yolo": write_yolo, "voc": write_voc}


def assert_reads_as(labels, shots, tolerance=0.01):
    read = {
        (split, Path(p.path).name.lower()): p for split, ps in labels.splits.items() for p in ps
    }
    assert read.keys() == {(shot.split, shot.name.lower()) for shot in shots}
    for shot in shots:
        image = read[shot.split, shot.name.lower()]
        assert (image.width, image.height) == shot.size
        assert [labels.classes[i] for i in image.labels] == [box[0] for box in shot.boxes]
        expected = np.reshape([box[1:] for box in shot.boxes], (-1, 4))
        np.testing.assert_allclose(image.boxes, expected, atol=tolerance)


def problem(labels, words):
    (found,) = (p for p in labels.problems.values() if words in p.kind)
    return found


def boxes_by_file(labels, root):
    """Each image's classes, by its path below `root`, with None for an ignored region."""
    return {
        Path(image.path).relative_to(root).as_posix(): [
            None if ignored else labels.classes[label]
            for label, ignored in zip(image.labels, image.ignored, strict=True)
        ]
        for image in labels.images()
    }


def write_table(path, rows, encoding="utf-8"):
    if path.suffix == ".xlsx":
        workbook = Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    else:
        with path.open("w", newline="", encoding=encoding) as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(rows)
    return path
