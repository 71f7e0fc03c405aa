import json
import re
import shutil

import numpy as np
import pytest
import torch
from helpers import make_runner, tiny_config
from label_files import Shot, edit_json, small_set, write_coco
from mmcv.transforms import LoadImageFromFile
from mmdet.registry import DATASETS
from PIL import Image

from mmrtad import evaluate
from mmrtad.datasets.cached_dataset import CachedLabelDataset, collate_tiles
from mmrtad.datasets.label_dataset import LabelDataset
from mmrtad.datasets.transforms import LetterboxResize
from mmrtad.errors import InputError


def test_lazy_data_set_touches_no_disk():
    assert LabelDataset("no/such/folder", lazy_init=True).metainfo == {}


def test_configs_classes_set_the_order_or_stop_the_run(tmp_path):
    write_coco(tmp_path, small_set())
    dataset = LabelDataset(tmp_path, metainfo=dict(classes=("zebra", "gnu")))
    assert [instance["bbox_label"] for instance in dataset.get_data_info(0)["instances"]] == [0, 1]
    with pytest.raises(InputError, match=r"\['zebra', 'lion'\].*\['gnu', 'zebra'\]"):
        LabelDataset(tmp_path, metainfo=dict(classes=("zebra", "lion")))


def test_ap_equals_stock_coco_metric_in_the_same_run(fitted, drawn, tmp_path):
    cfg = tiny_config(drawn, tmp_path)
    cfg.load_from = str(fitted / "model.pth")
    cfg.test_evaluator = [
        cfg.test_evaluator,
        dict(type="CocoMetric", ann_file=str(drawn / "val.json")),
    ]
    metrics = make_runner(cfg).test()
    assert metrics["ap50"] > 2
    for ours, stock in (("ap", "coco/bbox_mAP"), ("ap50", "coco/bbox_mAP_50")):
        assert metrics[ours] == pytest.approx(100 * metrics[stock], abs=0.051)


def test_ap_does_not_depend_on_category_order_or_optional_fields(fitted, drawn, tmp_path):
    def reverse(coco):
        for category in coco["categories"]:
            category["id"] = 30 - 10 * category["id"]
        for annotation in coco["annotations"]:
            annotation["category_id"] = str(30 - 10 * annotation["category_id"])
            del annotation["area"], annotation["iscrowd"]
        del coco["info"]

    (tmp_path / "val").symlink_to(drawn / "val")
    (tmp_path / "val.json").write_text((drawn / "val.json").read_text())
    edit_json(tmp_path / "val.json", reverse)
    usual, reordered = (
        evaluate(fitted / "model.pth", data=data, backend="torch").figures
        for data in (drawn, tmp_path)
    )
    assert list(reordered["per_class"]) == list(usual["per_class"])[::-1]
    assert reordered["per_class"] == pytest.approx(usual["per_class"])
    assert usual["ap"] == pytest.approx(
        json.loads((fitted / "metrics.json").read_text())["phases"][-1]["ap"], abs=0.01
    )


def test_model_for_other_animals_is_scored_on_finding_any(exported, drawn, tmp_path):
    (tmp_path / "val").symlink_to(drawn / "val")
    renamed = re.sub("striped|spotted|plain", r"big \g<0>", (drawn / "val.json").read_text())
    (tmp_path / "val.json").write_text(renamed)
    usual, other = (evaluate(exported, data=data).figures for data in (drawn, tmp_path))
    assert other["ap"] == 0 and other["any_animal_recall"] == usual["any_animal_recall"] > 0


def test_model_that_stops_predicting_scores_zero(fitted, drawn, tmp_path):
    cfg = tiny_config(drawn, tmp_path, validate=True)
    cfg.load_from = str(fitted / "model.pth")
    runner = make_runner(cfg)
    assert runner.val()["ap"] > 0
    for predictor in runner.model.bbox_head.classify.predictors:
        torch.nn.init.constant_(predictor.bias, -1000)
    assert runner.val()["ap"] == runner.message_hub.get_scalar("val/ap").current() == 0


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_training_and_validation_see_a_rotated_picture_alike(tmp_path, suffix):
    image, shots = Image.linear_gradient("L").resize((64, 32)), []
    image.paste(255, (0, 0, 16, 16))
    for orientation in range(1, 9):
        exif, path = Image.Exif(), tmp_path / f"{orientation}{suffix}"
        exif[0x0112] = orientation
        image.save(path, exif=exif)
        size = (64, 32) if orientation < 5 else (32, 64)
        shots.append(Shot(path.name, [("gnu", 1, 1, 9, 9)], size=size, source=path))
    source = dict(data_root=write_coco(tmp_path / "set", shots), split="all")
    validation = DATASETS.build({**tiny_config(tmp_path, "").test_dataloader.dataset, **source})
    training = CachedLabelDataset(64, **source)
    for index in range(8):
        seen = collate_tiles([training[index]])["pixels"][0].permute(2, 0, 1)
        upright = validation[index]["inputs"]
        height, width = upright.shape[1:]
        assert (width, height) == shots[index].size
        assert (seen[:, :height, :width].float() - upright).abs().max() < 4


def test_letterbox_reads_a_turned_picture_as_mmdets_loader_does(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    coarse = Image.fromarray(np.random.randint(256, size=(3, 4, 3), dtype="u1"))
    coarse.resize((1000, 750)).save(path := str(tmp_path / "a.jpg"), exif=exif, quality=95)
    own = LetterboxResize(96)({"img_path": path})
    stock = LetterboxResize(96)(LoadImageFromFile()({"img_path": path}))
    np.testing.assert_allclose(own.pop("img"), stock.pop("img").astype(float), atol=12)
    assert own == stock and own["ori_shape"] == (1000, 750)


def test_eval_in_groups_scores_as_one_picture_at_a_time(fitted, drawn, tmp_path, monkeypatch):
    data = shutil.copytree(drawn, tmp_path / "data")
    content = json.loads((data / "val.json").read_text())
    for image in content["images"][::2]:
        path = data / "val" / image["file_name"]
        image["height"] = 150
        Image.open(path).crop((0, 0, image["width"], 150)).save(path)
    (data / "val.json").write_text(json.dumps(content))
    grouped = evaluate(fitted / "model.pth", data=data, size=128, backend="torch").figures
    monkeypatch.setattr("mmrtad.inference.predictor._MAX_GROUP", 1)
    alone = evaluate(fitted / "model.pth", data=data, size=128, backend="torch").figures
    assert grouped["ap"] == pytest.approx(alone["ap"], abs=0.05) and alone["ap"] > 1
