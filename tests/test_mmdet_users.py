"""The plugin as mmdet users meet it: from a built wheel, in an empty folder."""

import re
from pathlib import Path

import pytest
import torch
import yaml
from helpers import MMDET, PAPER, REPOSITORY, STOCK, free_port, make_runner, python, run, weights
from label_files import Shot, write_coco
from mmdet.apis import DetInferencer, inference_detector, init_detector

from mmrtad.structures.detections import Detections
from mmrtad.training.configs import load_config
from mmrtad.training.model_zoo import shipped_configs


def test_mim_runs_the_three_phases_and_scores_the_pruned_model(installed, drawn, tmp_path):
    pytest.importorskip("mim")
    small = [
        "model.bbox_head.num_classes=3",
        "model.backbone.depths=1,1,1,1",
        "train_cfg.max_epochs=1",
        "train_dataloader.batch_size=2",
        "train_dataloader.num_workers=1",
        "train_dataloader.dataset.indices=8",
        "val_dataloader.dataset.pipeline.1.size=64",
        "test_dataloader.dataset.pipeline.1.size=64",
    ]
    # Both stages' crops set the size that is trained at.
    small += [
        f"train_dataloader.dataset.pipeline.{key}=(64,64)"
        for key in ("5.crop_size", "8.size", "9.img_scale")
    ]
    small += [
        f"default_hooks.switch.final_pipeline.{key}=(64,64)" for key in ("3.crop_size", "6.size")
    ]

    def mim(command, config, *flags, ranks=1, options=()):
        launcher = ["--launcher", "pytorch", "--gpus", ranks, "--port", free_port()]
        arguments = [command, "mmrtad", config, *(launcher if ranks > 1 else ["--gpus", 0]), *flags]
        arguments += ["--data", drawn, "--cfg-options", *small, *options]
        return run("mim", *arguments, cwd=tmp_path, env=installed).stdout

    mim("train", PAPER)
    quickly = ["custom_hooks.0.interval=1", "custom_hooks.0.max_cut=0.05"]
    assert "GPU number: 2" in mim("train", "rtad_prune90_ap10k.py", ranks=2, options=quickly)
    mim("train", "rtad_finetune90_300e_ap10k.py")
    model = tmp_path / "work_dirs/rtad_finetune90_300e_ap10k/model.pth"
    assert re.search(r"Epoch\(test\).* ap: \d", mim("test", PAPER, "--checkpoint", model, ranks=2))
    assert not (tmp_path / ".dist_test").exists()  # the ranks needed no shared folder
    full, pruned = weights(tmp_path / "work_dirs/rtad_300e_ap10k/model.pth"), weights(model)
    assert sum(map(torch.numel, pruned.values())) < sum(map(torch.numel, full.values()))


def test_users_config_starts_from_an_installed_one(installed, tmp_path):
    base = python("-m", "mmrtad", "configs", "rtad", cwd=tmp_path, env=installed).stdout.strip()
    assert base.startswith(installed["PYTHONPATH"])
    (tmp_path / "mine.py").write_text(f"_base_ = {base!r}\ntrain_cfg = dict(max_epochs=7)\n")
    cfg = load_config(tmp_path / "mine.py")
    assert (cfg.train_cfg.max_epochs, cfg.model.backbone.type) == (7, "LSKNet")


def test_plain_mmdet_config_trains_our_backbone_under_mmdets_tool(installed, drawn, tmp_path):
    (tmp_path / "plain.py").write_text(f"""
_base_ = {str(STOCK["rtmdet-s"])!r}
custom_imports = dict(imports=["mmrtad"])
model = dict(
    backbone=dict(_delete_=True, type="LSKNet", depths=(1, 1, 1, 1)),
    neck=dict(in_channels=[64, 160, 256], type="FPN", out_channels=128, num_outs=3, _delete_=True),
    bbox_head=dict(num_classes=3),
)
train_dataloader = dict(
    batch_size=8, num_workers=0, persistent_workers=False, pin_memory=False,
    dataset=dict(
        data_root={str(drawn)!r}, ann_file="train.json", data_prefix=dict(img="train"),
        metainfo=dict(classes=("striped", "spotted", "plain")),
        pipeline=[
            dict(type="LoadImageFromFile"), dict(type="LoadAnnotations"),
            dict(type="Pad", size=(64, 64)), dict(type="PackDetInputs"),
        ],
    ),
)
train_cfg = dict(max_epochs=1)
val_cfg = val_dataloader = val_evaluator = None
""")
    python(MMDET / "tools/train.py", "plain.py", cwd=tmp_path, env=installed)
    state = weights(tmp_path / "work_dirs/plain/epoch_1.pth")
    assert state["backbone.patch_embed1.norm.running_mean"].any()


def test_mmdets_inference_apis_give_the_pruned_models_detections(fitted, drawn):
    config, model, image = (
        str(p) for p in (fitted / "train/config.py", fitted / "model.pth", drawn / "val/0000.jpg")
    )
    validated = Detections.load(fitted / "finetune/detections.npz")
    expected = torch.from_numpy(validated.boxes[validated.images == 0][:3]).float()
    detector = init_detector(config, model, device="cpu")
    assert detector.dataset_meta["classes"] == ("striped", "spotted", "plain")
    inferred = DetInferencer(config, model, device="cpu", show_progress=False)(
        image, return_vis=True
    )
    for boxes in (
        inference_detector(detector, image).pred_instances.bboxes,
        inferred["predictions"][0]["bboxes"],
    ):
        torch.testing.assert_close(torch.as_tensor(boxes)[:3], expected, atol=0.05, rtol=0)


def test_ap10k_download_fits_the_papers_config_unchanged(tmp_path, monkeypatch):
    declared = [f"species {i}" for i in range(54)]
    shots = [
        Shot(f"{i}.jpg", [(declared[i], 5, 5, 50, 50)], ("train", "val", "test")[i % 3])
        for i in range(50)
    ]
    write_coco(
        tmp_path / "data/ap-10k", shots, "annotations/ap10k-{split}-split1.json", "data", declared
    )
    monkeypatch.chdir(tmp_path)
    cfg = load_config(PAPER)
    cfg.work_dir = "out"
    runner = make_runner(cfg)
    assert runner.train_loop.dataloader.dataset.metainfo["classes"] == tuple(declared[:50])
    assert len(runner.val_dataloader.dataset) == 33
    batch = runner.train_dataloader.collate_fn([runner.train_dataloader.dataset[0]])
    assert batch["inputs"][0].shape == (3, 640, 640)
    assert runner.model.train_step(batch, runner.build_optim_wrapper(cfg.optim_wrapper))[
        "loss"
    ].isfinite()


def test_model_index_lists_the_papers_configs_and_all_configs_load():
    index = yaml.safe_load((REPOSITORY / "model-index.yml").read_text())
    listed = {Path(model["Config"]).name for model in index["Models"]}
    assert listed == {path.name for path in shipped_configs() if "ap10k" in path.name}
    assert all((REPOSITORY / model["Config"]).is_file() for model in index["Models"])
    keeps = [
        hook.keep
        for path in shipped_configs()
        for hook in load_config(path).get("custom_hooks", ())
    ]
    assert keeps == [0.7, 0.8, 0.9]
