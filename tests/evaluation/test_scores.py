from multiprocessing.pool import ThreadPool
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmdet.evaluation import eval_map
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmrtad.evaluation.evaluation import Evaluation, evaluate_by_name
from mmrtad.labels.record import LabelledImage
from mmrtad.structures.boxes import box_areas
from mmrtad.structures.detections import Detections
from mmrtad.structures.metadata import ModelMetadata

COCO_ORDER = ("ap", "ap50", "ap75", "ap_s", "ap_m", "ap_l", "ar1", "ar10", "ar100")


def image(boxes, labels, crowd=None):
    boxes = np.array(boxes, float).reshape(-1, 4)
    crowd = np.zeros(len(boxes), bool) if crowd is None else crowd
    return LabelledImage("", 400, 400, boxes, np.array(labels, int), crowd, box_areas(boxes))


def detections(*images):
    """Each picture's rows of x1, y1, x2, y2, score, label."""
    tables = [np.array(rows, float).reshape(-1, 6) for rows in images]
    return Detections.join(
        [Detections.of_image(t[:, :4], t[:, 4], t[:, 5].astype(int)) for t in tables]
    )


def pycocotools_stats(images, found):
    def xywh(box):
        return [*box[:2], *(box[2:] - box[:2])]

    ground_truth = COCO()
    rows = [
        (i, *row)
        for i, p in enumerate(images)
        for row in zip(p.boxes, p.labels, p.ignored, p.areas, strict=True)
    ]
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(len(images))],
        "categories": [{"id": i} for i in range(4)],
        "annotations": [
            {
                "id": n,
                "image_id": i,
                "bbox": xywh(box),
                "category_id": label,
                "iscrowd": int(crowd),
                "area": area,
            }
            for n, (i, box, label, crowd, area) in enumerate(rows, 1)
        ],
    }
    ground_truth.createIndex()
    results = [
        {"image_id": i, "bbox": xywh(box), "score": score, "category_id": label}
        for i, box, score, label in zip(
            found.images, found.boxes, found.scores, found.labels, strict=True
        )
    ]
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return {
        name: 100 * value
        for name, value in zip(COCO_ORDER, evaluation.stats, strict=False)
        if value >= 0
    }


@given(st.integers(0, 9999), st.sampled_from([4, 130]))
def test_every_figure_equals_pycocotools(seed, guesses):
    random, images, rows = np.random.default_rng(seed), [], []
    for count in [3, *random.integers(0, 8, 5)]:
        corners = random.integers(0, 60, (count, 2))
        boxes = np.hstack([corners, corners + random.integers(8, 140, (count, 2))])
        labels = random.integers(0, 3, count)
        images.append(image(boxes, labels, random.random(count) < 0.2))
        # Whole pixels and two-digit scores, so that ties occur.
        sources = random.integers(count, size=count * guesses) if count else []
        near = boxes[sources] + random.integers(-3, 4, (len(sources), 4))
        named = np.where(random.random(len(sources)) < 0.8, labels[sources], 3)
        rows.append(
            [
                *np.column_stack([near, random.random(len(sources)).round(2), named]),
                [0, 0, 9, 9, 0.5, 0],
            ]
        )
    found = detections(*rows)
    ours = Evaluation(images, found, "abcd").curves.summary()
    assert ours == pytest.approx(pycocotools_stats(images, found), abs=1e-9)


def test_model_that_finds_nothing_scores_zero():
    scores = Evaluation([image([0, 0, 9, 9], [0])], detections([]), "ab").scores()
    assert (scores["ap"], scores["f1"], scores["per_class"]) == (0, 0, {"a": 0, "b": None})


def test_threshold_confusion_and_rates_by_hand():
    left, right = [0, 0, 50, 50], [100, 0, 150, 50]
    images = [
        image([left, right], [0, 1]),
        image([left], [1]),
        image([], []),
        image([left], [0]),
    ]
    found = detections(
        [[*left, 0.9, 0], [*right, 0.8, 0]],  # one right, one under the wrong name
        [[*left, 0.6, 1], [*right, 0.2, 1]],
        [[*left, 0.7, 1]],
        [],
    )
    evaluation = Evaluation(images, found, "ab")
    assert evaluation.threshold == pytest.approx(0.4)  # between 0.6 and 0.2
    assert evaluation.mistakes.f1 == pytest.approx(100 * 2 * 2 / (4 + 4))
    assert evaluation.mistakes.confusion.tolist() == [[1, 0, 1], [1, 1, 0], [0, 1, 0]]
    assert {name: tuple(rate.values()) for name, rate in evaluation.scores()["rates"].items()} == {
        "animal_pictures_with_a_miss": (1, 3),
        "animal_pictures_called_empty": (0, 3),  # three are too few to risk calling one empty
        "pictures_with_a_false_alarm": (1, 4),
        "empty_pictures_called_animal": (1, 1),
    }


def test_no_threshold_falls_between_equal_scores():
    box, away = [0, 0, 50, 50], [100, 0, 150, 50]
    found = detections([[*box, 0.5, 0], [*away, 0.5, 0]], [[*box, 0.25, 0]])
    assert Evaluation([image([box], [0])] * 2, found, "a").threshold == 0.125


def test_a_models_own_threshold_is_not_tuned_on_the_scored_images():
    box = [0, 0, 50, 50]
    found, metadata = detections([[*box, 0.4, 0]]), ModelMetadata(("a",), 64, 0.5, 0.65)
    scores = Evaluation([image([box], [0])], found, "a", metadata).scores()
    assert [scores[key] for key in ("ap", "threshold", "f1", "detections")] == [100, 0.5, 0, 0]


def test_other_species_give_a_recall_and_to_an_animal_model_an_ap():
    box = [0, 0, 50, 50]
    images, found = [image([box], [0]), image([box], [1])], detections([[*box, 0.9, 0]], [])
    metadata = ModelMetadata(("deer",), 64, 0.5, 0.65)
    scores = evaluate_by_name(images, found, ["deer"], ["gnu", "zebra"], metadata).scores()
    assert (scores["ap"], scores["any_animal_recall"]) == (0, 50)
    generic = evaluate_by_name(images, found, ["Animal"], ["gnu", "zebra"], metadata).scores()
    assert generic["per_class"] == {"animal": pytest.approx(100 * 51 / 101)}


def test_empty_frames_alone_give_false_alarms():
    found, metadata = detections([[0, 0, 9, 9, 0.9, 0]], []), ModelMetadata(("a",), 64, 0.5, 0.65)
    scores = evaluate_by_name([image([], [])] * 2, found, ["a"], [], metadata).scores()
    assert scores["outcomes"]["total"]["empty_images"] == {"animal": 1, "unsure": 0, "empty": 1}


def test_second_detection_of_an_animal_is_no_false_alarm():
    box = [0, 0, 50, 50]
    found = detections([[*box, 0.9, 1], [*box, 0.8, 0], [0, 0, 50, 30, 0.8, 0]])
    mistakes = Evaluation([image([box], [0])], found, "ab").mistakes
    # As in `detect`, the first two are one animal. The third overlaps them too little for that.
    assert mistakes.confusion.tolist() == [[0, 1, 0], [0, 0, 0], [1, 0, 0]]
    assert len(mistakes.false_alarms) == 0


@given(st.integers(0, 999))
def test_voc_ap50_equals_mmdets(seed):
    random, images, tables = np.random.default_rng(seed), [], []
    for _ in range(4):
        corners = random.uniform(0, 40, (7, 2))
        boxes = np.hstack([corners, corners + random.uniform(30, 60, (7, 2))])
        images.append(image(boxes, random.integers(2, size=7), random.random(7) < 0.2))
        near = boxes[random.integers(7, size=12)] + random.normal(0, 5, (12, 4))
        tables.append(np.column_stack([near, random.random(12), random.integers(2, size=12)]))
    annotations = [
        dict(
            bboxes=p.boxes[~p.ignored],
            labels=p.labels[~p.ignored],
            bboxes_ignore=p.boxes[p.ignored],
            labels_ignore=p.labels[p.ignored],
        )
        for p in images
    ]
    by_class = [[table[table[:, 5] == label, :5] for label in range(2)] for table in tables]
    with mock.patch("mmdet.evaluation.functional.mean_ap.Pool", ThreadPool):
        _, results = eval_map(by_class, annotations, logger="silent", nproc=1)
    # Its own 11 recalls come from `arange`, whose 0.3 and 0.7 lie just above the true ones.
    expected = [
        [r["precision"][r["recall"] >= level / 10 - 1e-6].max(initial=0) for level in range(11)]
        for r in results
    ]
    ours = Evaluation(images, detections(*tables), "ab").summary()["ap50_voc"]
    assert ours == pytest.approx(100 * np.mean(expected), abs=1e-3)
