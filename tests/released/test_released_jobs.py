"""Jobs that 0.2.0 began must go on.

`job-v1` holds a card of drawn images and two jobs on it: `finished.json`, with crops, and
`half.json`, which was killed after its third file.
"""

import os
import shutil
from pathlib import Path

import pytest
from media_files import entries

import mmrtad

MODEL = Path(__file__).with_name("export-v1.onnx")


@pytest.fixture
def job(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("job-v1"), tmp_path / "job")
    for path in (folder / "card").iterdir():
        os.utime(path, (1_700_000_000, 1_700_000_000))
    return folder


def test_half_finished_job_resumes(job):
    result = mmrtad.detect(MODEL, job / "card", out=job / "half.json")
    assert result.resumed == 2 and result.animals == {"plain": 1, "spotted": 1}
    results = entries(job / "half.json")
    assert len(results) == 5 and "damaged" in results["c_damaged.jpg"]["failure"]  # was empty
    assert mmrtad.detect(MODEL, job / "card", out=job / "half.json").resumed == 4


def test_finished_job_keeps_its_results_and_its_crops(job):
    before = entries(job / "finished.json")
    result = mmrtad.detect(MODEL, job / "card", out=job / "finished.json", crops=job / "crops")
    assert (result.resumed, result.failed) == (4, 1)
    assert (
        entries(job / "finished.json")["e.jpg"]["detections"] == before["e.jpg"]["detections"][:3]
    )
    assert len(list(job.glob("crops/*/*.jpg"))) == 2


def test_old_crops_go_when_the_threshold_rises(job):
    options = {"out": job / "finished.json", "crops": job / "crops", "threshold": 0.99}
    assert mmrtad.detect(MODEL, job / "card", **options).resumed == 4
    assert not list(job.glob("crops/*/*.jpg"))


def test_file_that_changed_since_is_looked_at_again(job):
    shutil.copy(job / "card/e.jpg", job / "card/b_empty.jpg")
    result = mmrtad.detect(MODEL, job / "card", out=job / "half.json")
    assert result.animals == {"plain": 2, "spotted": 2}
