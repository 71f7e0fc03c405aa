"""How good the labels from `photo` and species folders are, against a set's true boxes.

    python benchmarks/no_boxes.py african_wildlife/train.json FOLDER

Copies each picture to the folder of its commonest species, runs `detect photo` (which resumes),
and matches the labels that `fit` would read. A box of the wrong species counts as wrong.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from pycocotools.mask import iou as coco_iou
from scipy.optimize import linear_sum_assignment

import mmrtad
from mmrtad.labels.reading import read_labels


def xywh(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def main(data, folder):
    truth = read_labels(data)
    true_image = {}
    for image in filter(lambda image: image.has_objects, truth.basis.images):
        copy = folder / truth.classes[np.bincount(image.labels).argmax()] / Path(image.path).name
        if not any(folder.glob(f"*/{copy.name}")):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(image.path, copy)
        true_image[copy.name] = image
    mmrtad.detect("photo", folder, out=folder / "results.json")
    print(mmrtad.check(folder), flush=True)
    labels = read_labels(folder)
    true_count = sum(len(image.boxes) for image in true_image.values())
    count = sum(int((~image.ignored).sum()) for image in labels.basis.images)
    print(f"{count} labels for {true_count} true boxes")
    for least in (0.5, 0.75):
        right = covered = 0
        for image in labels.basis.images:
            true = true_image[Path(image.path).name]
            overlap = coco_iou(xywh(image.boxes), xywh(true.boxes), [0] * len(true.boxes)) >= least
            names = np.take(labels.classes, image.labels), np.take(truth.classes, true.labels)
            hits = (overlap & (names[0][:, None] == names[1]))[~image.ignored]
            right += hits[linear_sum_assignment(hits, maximize=True)].sum()
            covered += overlap[linear_sum_assignment(overlap, maximize=True)].sum()
        print(
            f"IoU {least}: precision {right / count:.1%}, recall {right / true_count:.1%};"
            f" {covered / true_count:.1%} of the true boxes match a label or an ignored region"
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
