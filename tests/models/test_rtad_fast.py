import os
import re
from unittest.mock import Mock

import pytest
import timm
import torch
from helpers import REPOSITORY, python, tiny_fit, weights
from label_files import save_image
from mmdet.registry import MODELS
from safetensors.torch import load_file, save_file

from mmrtad.errors import InputError
from mmrtad.training.configs import load_config


@pytest.fixture(scope="module")
def backbone_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    save_file(
        timm.create_model("mobilenetv4_conv_small").state_dict(), folder / "model.safetensors"
    )
    return folder


def test_default_model_trains_from_a_folder_of_weights(drawn, backbone_folder, tmp_path):
    options = dict(model=None, keep=None, batch=2, weights=str(backbone_folder))
    metrics = tiny_fit(drawn, tmp_path, **options)
    trained, _, tuned = metrics["phases"]
    retention = load_config("rtad-fast").fit_cfg.keep
    assert retention - 0.01 <= tuned["gmacs"] / trained["gmacs"] <= retention
    assert metrics["start"] == "pretrained"
    start, end = (
        load_file(backbone_folder / "model.safetensors"),
        weights(tmp_path / "train/model.pth"),
    )
    for key, is_frozen in (
        ("conv_stem.weight", True),
        ("bn1.running_var", True),
        ("blocks.1.0.conv.weight", False),
    ):
        assert torch.equal(start[key], end[f"backbone.network.{key}"]) == is_frozen
        torch.testing.assert_close(start[key], end[f"backbone.network.{key}"], atol=0.01, rtol=0)


def test_offline_says_what_to_do_and_claims_no_folder(drawn, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    command = ("-m", "mmrtad", "fit", "--data", drawn, "--out", tmp_path / "out", "--size=64")
    done = python(*command, env=offline, check=False)
    assert done.returncode == 2 and "when offline" in done.stderr
    assert not (tmp_path / "out").exists()


def test_default_weights_are_fetched_at_a_fixed_revision(backbone_folder, monkeypatch):
    download = Mock(return_value=backbone_folder / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    MODELS.build(load_config("rtad-fast").model.backbone).init_weights()
    assert re.fullmatch("[0-9a-f]{40}", download.call_args.kwargs["revision"])


def test_weights_of_another_network_are_refused(backbone_folder):
    init_cfg = dict(type="Pretrained", checkpoint=str(backbone_folder))
    backbone = MODELS.build(dict(type="TimmBackbone", architecture="resnet18", init_cfg=init_cfg))
    with pytest.raises(InputError, match="another network"):
        backbone.init_weights()


def test_lsknet_trains_in_mmpretrain_and_starts_a_detector(tmp_path):
    for split in ("train", "val"):
        for name in ("gnu/a.jpg", "gnu/b.jpg", "zebra/a.jpg", "zebra/b.jpg"):
            save_image(tmp_path / "data/classes" / split / name)
    small = ["model.backbone.depths=1,1,1,1", "model.head.num_classes=2", "train_cfg.max_epochs=1"]
    small += [f"{split}_dataloader.num_workers=0" for split in ("train", "val")]
    command = ("train", "lsknet_t_classification.py", "--work-dir=out", "--device=cpu")
    env = os.environ | {"PYTHONPATH": str(REPOSITORY)}
    done = python("-m", "mmrtad", *command, "--cfg-options", *small, cwd=tmp_path, env=env)
    assert "accuracy/top1" in done.stdout
    init_cfg = dict(
        type="Pretrained", checkpoint=str(tmp_path / "out/epoch_1.pth"), prefix="backbone."
    )
    backbone = MODELS.build(dict(type="LSKNet", depths=(1, 1, 1, 1), init_cfg=init_cfg))
    backbone.init_weights()
    saved = weights(tmp_path / "out/epoch_1.pth")["backbone.block4.0.mlp.fc1.weight"]
    assert torch.equal(backbone.block4[0].mlp.fc1.weight, saved)
