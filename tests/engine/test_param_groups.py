import pytest
from helpers import assert_same_weights, build, make_runner, tiny_config
from mmdet.registry import OPTIM_WRAPPER_CONSTRUCTORS
from mmengine.optim import DefaultOptimWrapperConstructor, build_optim_wrapper
from torch import nn

from mmrtad.training.configs import load_config


def settings(model, cfg):
    """Each parameter's (lr, weight decay)."""
    groups = build_optim_wrapper(model, cfg).optimizer.param_groups
    found = {p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    return {name: found[p] for name, p in model.named_parameters() if p in found}


def test_rtad_fast_decays_no_norm_and_no_bias():
    model, cfg = build("rtad-fast"), load_config("rtad-fast").optim_wrapper
    found = settings(model, cfg)
    assert len(found) == len(list(model.parameters()))
    for name, (lr, decay) in found.items():
        slowing = cfg.paramwise_cfg.custom_keys.backbone.lr_mult if "backbone" in name else 1
        assert lr == cfg.optimizer.lr * slowing
        assert decay == (cfg.optimizer.weight_decay if model.get_parameter(name).ndim > 1 else 0)


def recipe(**custom_keys):
    paramwise = dict(norm_decay_mult=0, bias_lr_mult=2, custom_keys=custom_keys)
    return dict(optimizer=dict(type="SGD", lr=1.0, weight_decay=1.0), paramwise_cfg=paramwise)


def test_keys_combine_and_the_longer_one_wins():
    keys = {"backbone": dict(lr_mult=0.5), "layer_scale": dict(decay_mult=0)}
    keys |= {"backbone.norm4": dict(lr_mult=0.25, decay_mult=3), "neck": dict(decay_mult=4)}
    found = settings(build(), recipe(**keys))
    assert found["backbone.block1.0.layer_scale_1"] == (0.5, 0)
    assert found["backbone.norm3.weight"] == (0.5, 0)
    assert found["backbone.norm4.weight"] == (0.25, 3)
    assert found["neck.fpn_convs.0.conv.bias"] == (2, 4)


def test_stock_recipe_on_a_stock_model_keeps_mmengines_rule():
    model = nn.ModuleDict({"backbone": nn.BatchNorm2d(1)})
    assert settings(model, recipe(backbone=dict(lr_mult=0.5)))["backbone.weight"] == (0.5, 1)


def test_run_begun_under_mmengines_rule_resumes_under_it(drawn, tmp_path, monkeypatch):
    def config(folder):
        cfg = tiny_config(drawn, tmp_path / folder, batch=16)
        cfg.optim_wrapper.paramwise_cfg.custom_keys.backbone = dict(lr_mult=0.1)
        return cfg

    def stop(runner):
        if runner.epoch == 1:
            raise KeyboardInterrupt

    registered, stock = OPTIM_WRAPPER_CONSTRUCTORS.module_dict, DefaultOptimWrapperConstructor
    monkeypatch.setitem(registered, stock.__name__, stock)
    make_runner(config("whole")).train()
    with pytest.raises(KeyboardInterrupt):
        make_runner(config("broken"), before_train_iter=stop).train()
    monkeypatch.undo()
    cfg, epochs = config("broken"), []
    cfg.resume = True
    make_runner(cfg, before_train_epoch=lambda runner: epochs.append(runner.epoch)).train()
    assert epochs == [1]
    assert_same_weights(tmp_path / "broken/model.pth", tmp_path / "whole/model.pth")
