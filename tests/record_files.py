"""Writes made-up results for `records`, and reads what it writes."""

import csv
import json
from datetime import datetime, timedelta

from camera_files import save_frame

import mmrtad

START = datetime(2024, 5, 1)
THRESHOLDS = {"typical_detection_threshold": 0.5, "conservative_detection_threshold": 0.1}
KINDS = {"animal": "1", "person": "2", "vehicle": "3"}


def box(species="deer", score=0.9, at=(0.1, 0.2, 0.3, 0.4), **more):
    found = {"category": KINDS.get(species, "1"), "conf": score, "bbox": list(at), **more}
    return found if species in KINDS else found | {"classifications": [[species, max(score, 0.5)]]}


def entry(file, second, *boxes, **more):
    stated = {} if second is None else {"datetime": str(START + timedelta(seconds=second))}
    return {"file": file, "detections": list(boxes), **stated, **more}


def write_results(root, entries, pictures=False):
    """The categories come after the images, as in MegaDetector's own files."""
    boxes = [found for own in entries for found in own["detections"] or ()]
    names = {name: name for found in boxes for name, _ in found.get("classifications", ())}
    content = {
        "images": entries,
        "detection_categories": {key: name for name, key in KINDS.items()},
        "classification_categories": names,
        "info": {"detector_metadata": THRESHOLDS},
    }
    root.mkdir(parents=True, exist_ok=True)
    (root / "results.json").write_text(json.dumps(content))
    for scene, own in enumerate(entries if pictures else ()):
        save_frame(root / own["file"], scene)
    return root / "results.json"


def read_rows(path, *columns):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return [tuple(row[column] for column in columns) for row in rows] if columns else rows


def make_records(folder, entries, *columns, pictures=False, **options):
    """The rows for results that lie in `folder/card`."""
    results = write_results(folder / "card", entries, pictures)
    mmrtad.records(results, out=folder / "r.csv", **options)
    return read_rows(folder / "r.csv", *columns)


def review(folder):
    return read_rows(folder / "r.review.csv", "File", "ReviewReason")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
