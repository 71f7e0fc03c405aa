from dataclasses import replace

import numpy as np
import pytest
from label_files import Shot, write_coco

from mmrtad.evaluation.evaluation import Evaluation
from mmrtad.labels.reading import read_labels
from mmrtad.labels.summary import summarise
from mmrtad.reports.page import write_report
from mmrtad.structures.detections import Detections


@pytest.mark.parametrize("person", ["Person", "human_hiker", "Homo sapiens"])
def test_no_picture_with_a_person_is_embedded(tmp_path, person):
    deer = ("deer", 5, 5, 30, 30)
    shots = [Shot(f"{name}.jpg", [deer]) for name in ("plain", "tagged", "seen")]
    labels = read_labels(
        write_coco(tmp_path, [*shots, Shot("boxed.jpg", [deer, (person, 1, 1, 9, 9)])])
    )
    images = [replace(image, has_person="tagged" in image.path) for image in labels.images()]
    found = [
        Detections.of_image(
            np.array([[40.0, 40, 50, 50]]),
            np.array([0.9]),
            np.array([labels.classes.index(person if "seen" in image.path else "deer")]),
        )
        for image in images
    ]
    evaluation = Evaluation(images, Detections.join(found), labels.classes)
    write_report(tmp_path / "r.html", evaluation, summarise(labels), 64)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.count("data:image/jpeg") == page.count("<figcaption>plain.jpg") == 2
