import json

import numpy as np
import pytest
import torch
from helpers import TINY, build, command, lively, model_config, tiny_fit, weights
from hypothesis import given
from hypothesis import strategies as st
from mmengine import Config
from torch import nn

from mmrtad.errors import InputError
from mmrtad.labels.anchors import cluster_sizes
from mmrtad.models.model_file import build_detector, read_model_file
from mmrtad.pruning.levels import check_removable, without_level
from mmrtad.training.configs import load_config
from mmrtad.training.model_zoo import find_config


def narrow_yolov3(folder, name="yolov3"):
    levels = slice(name != "yolov3", None)
    wide, half = [64, 32, 16][levels], [32, 16, 8][levels]
    model = dict(
        backbone=dict(widen_factor=1 / 16),
        neck=dict(in_channels=wide, out_channels=half),
        bbox_head=dict(in_channels=half, out_channels=wide),
    )
    (folder / f"{name}.py").write_text(f"_base_ = {str(find_config(name))!r}\nmodel = {model}")
    return str(folder / f"{name}.py")


@pytest.mark.parametrize(
    ("name", "convs", "megabytes"), [("yolov3", 52, 235.37), ("yolov3-pruned", 43, 76.13)]
)
def test_sizes_are_the_papers(name, convs, megabytes):
    with torch.device("meta"):
        detector = build(name, num_classes=20)
    assert sum(isinstance(layer, nn.Conv2d) for layer in detector.backbone.modules()) == convs
    size = 4 * sum(parameter.numel() for parameter in detector.parameters()) / 2**20
    assert size == pytest.approx(megabytes, rel=0.01)


@pytest.mark.parametrize("stride", [8, 16, 32])
@pytest.mark.parametrize("family", ["rtad", "yolov3"])
@torch.no_grad()
def test_small_model_computes_what_the_full_one_does_without_that_level(tmp_path, family, stride):
    cfg = model_config(TINY if family == "rtad" else narrow_yolov3(tmp_path))
    full, x = lively(build_detector(cfg)), torch.randn(1, 3, 64, 96)
    for layer in full.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, a=1)
    transfer = without_level(cfg, full.state_dict(), stride)
    small = build_detector(transfer.architecture, transfer.state)
    assert len(transfer.state) + len(transfer.dropped) == len(full.state_dict())
    if stride == 32:  # the only one that feeds finer levels and is then gone
        feeder = full.neck.lateral_convs[2] if family == "rtad" else full.neck.conv1
        feeder.register_forward_hook(lambda module, args, output: 0 * output)
    expected = [y for part in full(x) for y in part if y.shape[2] != 64 // stride]
    torch.testing.assert_close(
        [y for part in small(x) for y in part], expected, atol=1e-4, rtol=1e-4
    )


def test_other_networks_are_refused():
    for name in ("rtad-fast", "wildlife-yolox", "yolov3-pruned"):
        with pytest.raises(InputError, match="all three levels"):
            check_removable(load_config(name).model, name)


def test_pruned_yolov3_starts_from_the_full_one_with_its_anchors(drawn, tmp_path, said):
    tiny_fit(drawn, tmp_path / "full", model=narrow_yolov3(tmp_path))
    small, start = narrow_yolov3(tmp_path, "yolov3-pruned"), tmp_path / "full/model.pth"
    tiny_fit(drawn, tmp_path / "small", model=small, init=start)
    assert any("Not copied" in line and "backbone.conv_res_block5" in line for line in said())
    full, pruned = (
        read_model_file(tmp_path / name / "model.pth")["architecture"]["bbox_head"]
        for name in ("full", "small")
    )
    anchors = full["anchor_generator"]["base_sizes"]
    assert pruned["anchor_generator"]["base_sizes"] == anchors[1:]
    assert np.min(anchors) > 8 and np.max(anchors) < 36  # as the drawn animals are
    before, after = weights(start), weights(tmp_path / "small/model.pth")
    torch.testing.assert_close(
        after["neck.detect1.conv2.conv.weight"],
        before["neck.detect2.conv2.conv.weight"],
        atol=0.01,
        rtol=0,
    )


def test_level_with_the_largest_sum_is_chosen(fitted, drawn, tmp_path, capsys):
    command("levels", fitted / "model.pth", "--data", drawn, "--out", tmp_path, "--epochs=1")
    full, *rows = json.loads((tmp_path / "levels.json").read_text())
    for row in rows:
        saved = 2 - row["network_ms"] / full["network_ms"] - row["params"] / full["params"]
        assert row["sum"] == pytest.approx(saved + row["ap"] / full["ap"])
    stride = max(rows, key=lambda row: row["sum"])["removed"]
    assert f"{stride} (chosen)" in capsys.readouterr().out
    head = read_model_file(tmp_path / "model.pth")["architecture"]["bbox_head"]
    assert {*head["strides"], stride} == {8, 16, 32} and len(head["strides"]) == 2


@given(st.integers(0, 999))
def test_kmeans_finds_sizes_that_differ_by_ratio_not_by_pixels(seed):
    centres, random = np.array([[4, 6], [14, 9], [40, 90], [300, 200]]), np.random.default_rng(seed)
    sizes = random.permutation(centres.repeat(50, axis=0) * random.uniform(0.9, 1.1, (200, 2)))
    np.testing.assert_allclose(cluster_sizes(sizes, 4), centres, rtol=0.04)


def test_voc_configs_train_on_trainval_and_score_the_test_list(tmp_path, monkeypatch):
    from helpers import make_runner
    from label_files import Shot, save_image, voc_text

    lists = {"VOC2007": dict(train="a", val="b", test="c"), "VOC2012": dict(train="d", val="e")}
    for year, splits in lists.items():
        root = tmp_path / "data/VOCdevkit" / year
        for folder in ("Annotations", "ImageSets/Main"):
            (root / folder).mkdir(parents=True)
        for split, name in splits.items():
            save_image(root / f"JPEGImages/{name}.jpg")
            shot = Shot(f"{name}.jpg", [("cat", 5, 5, 50, 50)])
            (root / f"Annotations/{name}.xml").write_text(voc_text(shot))
            (root / f"ImageSets/Main/{split}.txt").write_text(name)
    monkeypatch.chdir(tmp_path)
    cfg = load_config("yolov3_pruned_416_voc.py")
    assert cfg.model == load_config("yolov3-pruned").model
    cfg.model = Config.fromfile(narrow_yolov3(tmp_path, "yolov3-pruned")).model
    cfg.update(work_dir="out", load_from=None, log_level="WARNING")
    cfg.train_cfg.max_epochs, cfg.val_dataloader.num_workers = 1, 0
    runner = make_runner(cfg)
    runner.train()
    assert (len(runner.train_dataloader.dataset), len(runner.val_dataloader.dataset)) == (4, 1)
    assert read_model_file("out/model.pth")["preprocessing"]["size"] == 416
    assert "ap50_voc" in json.loads((tmp_path / "out/history.json").read_text())[0]["val"]
