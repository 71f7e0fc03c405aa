import json

import pytest
import timm
import torch
from helpers import (
    TINY,
    build,
    derived_config,
    make_runner,
    random_model_file,
    tiny_config,
    tiny_fit,
    weights,
)
from label_files import save_image
from mmengine import Config
from safetensors.torch import save_file

from mmrtad.datasets.unlabelled import unlabelled_images
from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels
from mmrtad.models.losses.distillation import prediction_loss, unexplained_variance
from mmrtad.training.configs import load_config
from mmrtad.training.fit import prepare
from mmrtad.training.model_zoo import find_config
from mmrtad.training.options import FitOptions


def test_feature_loss_and_its_gradient_are_those_of_least_squares(monkeypatch):
    monkeypatch.setattr("mmrtad.models.losses.distillation._RIDGE", 0)
    student, teacher = torch.randn(2, 5, 6, 6, requires_grad=True), torch.randn(2, 7, 6, 6)
    x, y = (maps.permute(0, 2, 3, 1).flatten(0, 2) for maps in (student, teacher))
    x = torch.cat([x, torch.ones(len(x), 1)], dim=1)
    expected = (x @ torch.linalg.pinv(x) @ y - y).square().sum() / (y - y.mean(0)).square().sum()
    loss = unexplained_variance(student, teacher)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, student) for value in (loss, expected)))
    mixed = torch.nn.Conv2d(5, 7, 1)(student)
    assert unexplained_variance(student, mixed) < 1e-6


def test_prediction_loss_by_hand():
    box, sure = torch.tensor([[[0.0, 0, 10, 10]]]), torch.ones(1, 1, 1)
    assert prediction_loss(box, 0.7 * sure, box, 0.7 * sure) == pytest.approx(0, abs=1e-6)
    half = box * torch.tensor([1, 1, 0.5, 1])  # GIoU 1/2, at weight 2
    expected = 0.25 * 0.6931 + 1
    assert prediction_loss(half, 0.5 * sure, box, sure) == pytest.approx(expected, abs=1e-3)


def test_a_model_has_nothing_to_learn_from_itself_and_much_from_another(fitted, drawn, tmp_path):
    def first_losses(teacher):
        cfg = tiny_config(drawn, tmp_path / teacher.stem, epochs=1)
        cfg.load_from = str(fitted / "model.pth")
        cfg.custom_hooks = [dict(type="DistillationHook", teacher=str(teacher))]
        losses = {}

        def measure(runner):
            batch = runner.model.data_preprocessor(next(iter(runner.train_dataloader)), True)
            losses.update(runner.model.eval().loss(batch["inputs"], batch["data_samples"]))

        make_runner(cfg, before_train_epoch=measure).train()
        assert weights(tmp_path / teacher.stem / "model.pth").keys() == build().state_dict().keys()
        return losses

    own = first_losses(fitted / "model.pth")
    classes = ("striped", "spotted", "plain")
    other = first_losses(random_model_file(tmp_path / "other.pth", classes=classes))
    for name in ("loss_features", "loss_predictions"):
        assert own[name] < 0.02 and other[name] > 0.2


def test_a_config_can_have_the_unpruned_model_teach(drawn, tmp_path):
    settings = dict(distillation=dict(features=1.0), pruning=dict(interval=1))
    tiny_fit(drawn, tmp_path / "out", model=derived_config(tmp_path, TINY, **settings), keep=0.9)
    (hook,) = Config.fromfile(tmp_path / "out/finetune/config.py").custom_hooks
    assert (hook.type, hook.teacher) == ("DistillationHook", str(tmp_path / "out/train/model.pth"))


def test_teacher_with_other_classes_is_refused_before_training(drawn, tmp_path):
    with pytest.raises(InputError, match=r"teacher.*finds \['a'"):
        tiny_fit(drawn, tmp_path / "out", teacher=random_model_file(tmp_path / "teacher.pth"))
    assert not (tmp_path / "out").exists()


def test_pretraining_learns_features_from_unlabelled_pictures(drawn, tmp_path):
    (tmp_path / "more").mkdir()
    for index in range(8):
        save_image(tmp_path / f"more/{index}.jpg")
    (tmp_path / "more/copy.jpg").write_bytes((drawn / "val/0000.jpg").read_bytes())
    (tmp_path / "more/broken.jpg").touch()
    assert len(unlabelled_images(tmp_path / "more", read_labels(drawn))) == 8
    teacher = timm.create_model("vit_small_patch14_dinov2")
    save_file(teacher.state_dict(), tmp_path / "model.safetensors")
    options = dict(pretrain_epochs=3, unlabelled=tmp_path / "more", dino_weights=str(tmp_path))
    metrics = tiny_fit(drawn, tmp_path / "out", **options)
    history = json.loads((tmp_path / "out/pretrain/history.json").read_text())
    assert history[0]["images"] == 40 and history[-1]["loss"] < history[0]["loss"]
    assert (metrics["start"], metrics["pretraining"]["epochs"]) == ("DINOv2", 3)
    cfg = Config.fromfile(tmp_path / "out/train/config.py")
    assert cfg.load_from.endswith("pretrain/model.pth") and not cfg.get("custom_hooks")
    assert cfg.optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult < 1
    assert cfg.model.data_preprocessor == load_config(TINY).model.data_preprocessor


def test_network_that_needs_its_config_is_fine_tuned_without_a_teacher(drawn, tmp_path):
    config = tmp_path / "tanh.py"
    neck = 'dict(neck=dict(act_cfg=dict(type="Tanh")))'
    config.write_text(f"_base_ = {str(find_config(TINY))!r}\nmodel = {neck}")
    options = FitOptions(data=drawn, out=tmp_path / "out", model=str(config), size=64)
    plan = prepare(options, read_labels(drawn), torch.device("cpu")).plan
    assert not plan.phases["finetune"].get("custom_hooks")
