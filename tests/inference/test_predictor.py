import numpy as np
import pytest
from helpers import python
from PIL import Image

import mmrtad
from mmrtad.errors import InputError
from mmrtad.inference.job.records import Animal, Record, make_record
from mmrtad.inference.predictor import Predictor, View
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata

METADATA = ModelMetadata(("gnu", "zebra", "Person"), 64, 0.3, 0.65)
WHOLE = View(None, Letterbox((640, 640), 640), None)


def predictor(boxes, scores, confident=0.3):
    answer = np.array(boxes, "f4").reshape(-1, 4), np.array(scores, "f4").reshape(-1, 3)
    return Predictor(lambda pixels, alone: answer, METADATA, 0.01, confident)


def test_no_detection_and_one():
    assert len(predictor([[0, 0, 9, 9]], [[0.001, 0, 0]])(WHOLE)) == 0
    assert len(predictor([[700, 0, 800, 9]], [[0.9, 0, 0]])(WHOLE)) == 0  # in the padding
    found = predictor([[-5, 8, 32, 999]], [[0, 0.5, 0]])(
        View(None, Letterbox((128, 100), 64), None)
    )
    assert (found.boxes.tolist(), found.labels.tolist()) == ([[0, 16, 64, 100]], [1])


def test_a_flock_is_counted_whole_and_faint_detections_are_capped():
    corners = np.mgrid[0:640:16, 0:640:16].reshape(2, -1).T
    boxes = np.hstack([corners, corners + 10])
    assert len(predictor(boxes, [[0.9, 0, 0]] * 1600)(WHOLE)) == 1600
    assert len(predictor(boxes, [[0.1, 0, 0]] * 1600)(WHOLE)) == 100


def test_scores_that_are_not_numbers_are_never_an_empty_picture():
    with pytest.raises(InputError, match="damaged"):
        predictor([[0, 0, 9, 9]], [[np.nan, 0, 0]])(WHOLE)


def test_one_animal_of_doubtful_species_counts_once_and_its_rider_too():
    finder = predictor([[0, 0, 32, 16], [1, 0, 32, 16]], [[0.5, 0, 0.4], [0, 0.75, 0]])
    view = View(None, Letterbox((64, 64), 64), None)
    record = make_record("a.png", finder(view), view.letterbox, finder, None)
    assert [animal.species for animal in record.animals] == [[(1, 0.75), (0, 0.5)], [(2, 0.4)]]
    assert record.animals[1].box == [0, 0, 0.5, 0.25]
    assert record.counts(0.3) == {1: 1, 2: 1}


def test_video_counts_its_fullest_frame():
    animals = [Animal([0, 0, 1, 1], [(0, 0.9)], frame) for frame in (0, 5, 5, 10)]
    assert Record("a.mp4", animals=animals).counts(0.3) == {0: 2}


def test_detector_takes_paths_arrays_and_lists(exported, drawn):
    detector, path = mmrtad.Detector(exported, threshold=0.02), drawn / "val/0001.jpg"
    array, expected = np.array(Image.open(path)), detector(path)
    assert len(expected) and expected.scores.min() >= 0.02
    for found in (detector(array), *detector([str(path), array]), *detector(array[None])):
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-3)
    assert detector([]) == []
    for wrong, message in ((array / 255, "float64"), (array[..., 0], "shape"), (7, "not int")):
        with pytest.raises(InputError, match=message):
            detector(wrong)
    with pytest.raises(InputError, match=r"val\.json cannot be read: not a picture"):
        detector([path, drawn / "val.json"])
    with pytest.raises(InputError, match="multiple of 32"):
        mmrtad.Detector(exported, size=100)


def test_a_result_knows_its_names_and_draws_itself(exported, drawn):
    detector, path = mmrtad.Detector(exported, threshold=0.02), drawn / "val/0001.jpg"
    original = np.array(Image.open(path))
    result = detector(path)[:1]
    assert result.names == ("striped", "spotted", "plain")
    changed = Image.fromarray((np.array(result.plot()) != original).any(axis=2))
    x1, y1, x2, y2 = changed.getbbox()
    assert (y1, y2) == pytest.approx(result.boxes[0, 1::2], abs=3) and x1 < x2
    assert np.array_equal(detector(original)[:1].plot(), result.plot())


def test_half_precision_takes_effect_or_is_refused(exported):
    with pytest.raises(InputError, match="only in fp32"):
        mmrtad.Detector(exported, backend="onnxruntime", precision="half")


def test_a_detector_leaves_the_hosts_allocator_alone(fitted, drawn, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", lambda *a, **k: pytest.fail("libc was opened"))
    detector = mmrtad.Detector(fitted / "model.pth", backend="torch", threshold=0.02)
    assert len(detector(drawn / "val/0001.jpg"))


def test_a_signal_is_safe_after_detectors_are_dropped(exported):
    script = """
import mmrtad, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
first, second = mmrtad.Detector(sys.argv[1]), mmrtad.Detector(sys.argv[1])
del first, second
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python("-c", script, exported).stdout.strip() == "interrupted"
