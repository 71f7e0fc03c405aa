"""Context through the whole recipe, on animals that only their movement gives away."""

import json
import shutil

import pytest
from helpers import PAPER, TINY, command, derived_config, make_runner, tiny_config, tiny_fit

import mmrtad
from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels
from mmrtad.models.model_file import read_model_file
from mmrtad.training.configs import load_config


def last_phase(out):
    return json.loads((out / "metrics.json").read_text())["phases"][-1]


def test_it_finds_what_a_lone_picture_hides(fitted_with_context, cameras, tmp_path):
    model = fitted_with_context / "model.onnx"
    labels = json.loads((cameras / "val.json").read_text())
    for image in labels["images"]:
        (folder := tmp_path / str(image["id"])).mkdir()
        shutil.copy(cameras / image["file_name"], folder / "a.jpg")
        image["file_name"] = f"{image['id']}/a.jpg"
    (tmp_path / "val.json").write_text(json.dumps(labels))
    together, alone = (mmrtad.evaluate(model, data=data) for data in (cameras, tmp_path))
    assert together.ap50 > 80 and alone.ap50 < together.ap50 - 30
    assert alone.outcomes.total.dropped.startswith("0 of 8")


@pytest.mark.parametrize("backend", ["torch", "openvino", "onnxruntime"])
def test_every_back_end_scores_as_validation_did(fitted_with_context, cameras, backend):
    model = fitted_with_context / ("model.pth" if backend == "torch" else "model.onnx")
    scores = mmrtad.evaluate(model, data=cameras, backend=backend, precision="fp32")
    assert scores.ap == pytest.approx(last_phase(fitted_with_context)["ap"], abs=0.05)


def test_mmdets_test_loop_adds_context_or_refuses(fitted_with_context, tmp_path):
    cfg = load_config(fitted_with_context / "finetune/config.py")
    cfg.work_dir, cfg.load_from = str(tmp_path), str(fitted_with_context / "model.pth")
    expected = last_phase(fitted_with_context)["ap"]
    assert make_runner(cfg).test()["ap"] == pytest.approx(expected, abs=0.05)
    del cfg.model["context"]
    with pytest.raises(InputError, match="model has a context and the config has none"):
        make_runner(cfg).test()


def test_auto_follows_the_data_and_says_so(fitted_with_context, drawn, cameras, tmp_path, said):
    start = fitted_with_context / "model.pth"
    assert read_model_file(start)["format_version"] == 2
    tiny_fit(drawn, tmp_path / "photos", model=None, init=start)
    content = read_model_file(tmp_path / "photos/model.pth")
    assert content["format_version"] == 1 and "context" not in content["architecture"]
    assert any(line.startswith("Context is off") for line in said())
    tiny_fit(cameras, tmp_path / "off", context="off")
    assert "context" not in read_model_file(tmp_path / "off/model.pth")["architecture"]
    with pytest.raises(InputError, match="different run"):
        tiny_fit(cameras, tmp_path / "off", context="on")


def test_one_line_in_a_config_turns_it_on_for_train(cameras, tmp_path):
    changes = dict(input_size=64, train_cfg=dict(max_epochs=1))
    config = derived_config(
        tmp_path, TINY, model=dict(context=dict(type="ContextFusion")), **changes
    )
    command("train", config, "--data", cameras, "--work-dir", tmp_path / "out", "--device=cpu")
    content = read_model_file(tmp_path / "out/model.pth")
    assert content["format_version"] == 2 and content["validation_animals"] == 16


def test_a_stock_pipeline_is_refused(cameras, tmp_path):
    cfg = tiny_config(cameras, tmp_path, PAPER)
    cfg.model.context = dict(type="ContextFusion")
    with pytest.raises(InputError, match="needs batched augmentation"):
        make_runner(cfg).train()


def test_neighbours_never_cross_the_split(cameras, tmp_path):
    """One camera's frames, in one folder, declared in turn as train and as val."""
    labels = json.loads((cameras / "train.json").read_text())
    (tmp_path / "train").symlink_to(cameras / "train")
    for split, frames in (("train", (0, 1, 3)), ("val", (2, 4, 5))):
        images = [image for image in labels["images"][:12] if image["frame_num"] in frames]
        ids = {image["id"] for image in images}
        boxes = [box for box in labels["annotations"] if box["image_id"] in ids]
        own = labels | dict(images=images, annotations=boxes)
        (tmp_path / f"{split}.json").write_text(json.dumps(own))
    cfg = tiny_config(tmp_path, tmp_path / "out", epochs=1, validate=True)
    cfg.model.context = dict(type="ContextFusion")
    (runner := make_runner(cfg)).train()
    sources = {
        "train": runner.train_dataloader.dataset.context[0],
        "val": runner.val_dataloader.dataset.pipeline.transforms[1].context,
    }
    for split, source in sources.items():
        own = {image.path for image in read_labels(tmp_path).images(split)}
        used = {other for path in own for other in source.neighbours(path, source.frame(path))}
        assert used and used <= own
