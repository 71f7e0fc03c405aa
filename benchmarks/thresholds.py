"""What a model's thresholds lose at cameras that they were not chosen on.

Chooses the empty threshold on a random half of the stations, and applies it to the other half.
It also checks that `detect` and `eval` count alike on each back end.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import mmrtad
from mmrtad.evaluation.outcomes import choose_empty_threshold
from mmrtad.inference.loading import load_model
from mmrtad.inference.options import RuntimeOptions
from mmrtad.inference.scoring import score
from mmrtad.labels.reading import read_labels
from mmrtad.structures.ready_models import MODEL

HALVINGS = 1000


def compare_counts(model: Path, labels: Path, folder: Path, backend: str) -> None:
    scores = mmrtad.evaluate(model, data=labels, backend=backend)
    total = scores.outcomes.total
    scored = Counter(total.animal_images) + Counter(total.empty_images)
    with tempfile.TemporaryDirectory() as scratch:
        job = mmrtad.detect(model, folder, out=Path(scratch, "r.json"), backend=backend)
    print(
        f"{backend}: AP {scores.ap:.2f}, lost {total.lost}, dropped {total.dropped};"
        f" eval {scored['unsure']} unsure, {scored['empty']} empty,"
        f" {scores.figures['detections']} boxes;"
        f" detect {job.unsure}, {job.empty}, {job.animals.total()}"
    )


def across_cameras(model: Path, data: Path) -> None:
    labels = read_labels(data)
    result = score(*load_model(model, RuntimeOptions()), labels.images(), labels.classes)
    stations = np.array([image.location for image in result.images])
    names, random, rates = np.unique(stations), np.random.default_rng(0), []
    for _ in range(HALVINGS):
        chosen = np.isin(stations, random.permutation(names)[: len(names) // 2])
        animals = chosen & result.has_animal & result.can_be_empty
        threshold = choose_empty_threshold(result.best_scores[animals])
        is_empty = (result.best_scores < threshold) & result.can_be_empty
        kinds = result.has_animal, ~result.has_animal
        rates.append([100 * is_empty[~chosen & kind].mean() for kind in kinds])
    for title, own in zip(("lost", "dropped"), np.transpose(rates), strict=True):
        middle, high = np.quantile(own, [0.5, 0.9])
        print(f"other half, {title}: mean {own.mean():.1f}%, median {middle:.1f}, 90th {high:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=MODEL.convert)
    parser.add_argument("labels", type=Path, help="a file of validation labels")
    parser.add_argument("folder", type=Path, help="their pictures")
    args = parser.parse_args()
    across_cameras(args.model, args.labels)
    for backend in ("openvino", "onnxruntime", "torch"):
        compare_counts(args.model, args.labels, args.folder, backend)


if __name__ == "__main__":
    main()
