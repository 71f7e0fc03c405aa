"""Options and configs, to the phases' configs. Nothing here trains."""

from dataclasses import replace

import pytest
import torch
from helpers import PAPER, STOCK, TINY, derived_config, tiny_fit

from mmrtad.engine.checkpoints import input_size
from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels
from mmrtad.training.configs import load_config, set_size
from mmrtad.training.options import FitOptions
from mmrtad.training.placement import runnable_config
from mmrtad.training.plan import default_epochs, plan_phases
from mmrtad.training.recipe import load_recipe


@pytest.fixture
def planned(drawn, tmp_path):
    """Gives each phase's config, for a child of `base` with these changes."""

    def planned(base=TINY, changes=None, **options):
        model = derived_config(tmp_path, base, **changes or {})
        options = FitOptions(data=drawn, out=tmp_path / "out", model=model, **options)
        plan = plan_phases(load_recipe(options), options, read_labels(drawn), torch.device("cpu"))
        return {phase: runnable_config(plan, phase) for phase in plan.phases}

    return planned


def test_default_phases(planned, tmp_path):
    train, prune, finetune = planned("rtad-fast", size=64, batch=6).values()
    assert [default_epochs(n) for n in (32, 1000, 4000, 10**6)] == [300, 200, 100, 20]
    # 10 cuts of 2%, each after 4 steps, at 6 steps an epoch
    assert [cfg.train_cfg.max_epochs for cfg in (train, prune, finetune)] == [300, 7, 100]
    assert train.optim_wrapper.optimizer.lr == pytest.approx(0.0085 / 2)
    assert finetune.optim_wrapper.optimizer.lr == pytest.approx(0.3 * 0.0085 / 2)
    (hook,) = prune.custom_hooks
    assert (hook.keep, hook.normalise, hook.size) == (0.8, "macs", 64)
    assert prune.param_scheduler[0].peak == 0.05 and prune.default_hooks.switch.final_share == 1
    assert ["ema" in cfg.default_hooks for cfg in (train, prune, finetune)] == [True, False, True]
    assert finetune.load_from == str(tmp_path / "out/prune/model.pth")
    assert "init_cfg" in train.model.backbone and "init_cfg" not in finetune.model.backbone


def test_papers_pruning_config_has_no_weight_average():
    hooks = load_config("rtad_prune70_ap10k.py").default_hooks
    assert load_config(PAPER).default_hooks.keys() - hooks.keys() == {"ema"}
    assert hooks.switch.final_share == 1 and hooks.switch.final_pipeline


@pytest.mark.parametrize("where", [dict, lambda **keys: dict(fit_cfg=keys)], ids=["top", "fit_cfg"])
def test_a_configs_pruning_and_distillation_take_effect(planned, where):
    phases = planned("rtad-fast", where(pruning=dict(max_cut=0.1), distillation=dict(features=3)))
    (pruning,), (teaching,) = (phases[name].custom_hooks for name in ("prune", "finetune"))
    assert (pruning.max_cut, pruning.interval, teaching.features) == (0.1, 4, 3)
    assert not planned()["finetune"].get("custom_hooks")


def test_a_misspelt_setting_is_refused(planned):
    with pytest.raises(InputError, match="no key 'kepe'"):
        planned(changes=dict(fit_cfg=dict(kepe=0.5)))
    with pytest.raises(InputError, match="input_size must be a multiple of 32"):
        planned(changes=dict(input_size=100))


def test_input_size_scales_every_pipeline(planned, tmp_path):
    cfg = load_config(derived_config(tmp_path, PAPER, input_size=320))
    steps = {step.type: step for step in cfg.train_dataloader.dataset.pipeline}
    assert steps["RandomResize"].scale == (640, 640) and steps["Pad"].size == (320, 320)
    assert cfg.default_hooks.switch.final_pipeline[3].crop_size == (320, 320)
    assert input_size(cfg) == cfg.test_dataloader.dataset.pipeline[1].size == 320
    assert load_config(TINY, {"input_size": 96}).train_dataloader.dataset.size == 96
    for size, expected in ((None, 416), (64, 64)):
        cfg = planned("yolov3_416_voc.py", size=size)["train"]
        assert input_size(cfg) == cfg.train_dataloader.dataset.size == expected


def test_a_scale_that_is_a_factor_stays():
    cfg = load_config(PAPER)
    choices = [[dict(type="Affine", scale=(0.8, 1.2))], [dict(type="Resize", scale=(640, 320))]]
    cfg.train_dataloader.dataset.pipeline = [dict(type="RandomChoice", transforms=choices)]
    set_size(cfg, 320)
    (affine,), (resize,) = cfg.train_dataloader.dataset.pipeline[0].transforms
    assert (affine.scale, resize.scale) == ((0.8, 1.2), (320, 160))


@pytest.mark.parametrize(("stated", "flag", "epochs"), [(7, None, 7), (7, 2, 2), (300, None, 300)])
def test_a_configs_epochs_are_the_default(planned, monkeypatch, stated, flag, epochs):
    monkeypatch.setattr("mmrtad.training.plan.default_epochs", lambda images: 55)
    phases = planned(changes=dict(train_cfg=dict(max_epochs=stated)), epochs=flag)
    assert phases["train"].train_cfg.max_epochs == epochs
    assert planned()["train"].train_cfg.max_epochs == 55


def test_a_configs_pruning_hook_runs_in_the_pruning_phase_alone(planned):
    hooks = [dict(type="GroupFisherPruningHook", keep=0.8, interval=3)]
    train, prune, finetune = planned(changes=dict(custom_hooks=hooks)).values()
    assert not train.custom_hooks and not finetune.custom_hooks
    assert [(hook.keep, hook.interval) for hook in prune.custom_hooks] == [(0.8, 3)]


def test_a_stock_configs_checkpoint_is_the_start(planned):
    stock = (STOCK["rtmdet-s"], dict(load_from="coco.pth"))
    (cfg,) = planned(*stock).values()
    assert cfg.load_from == "coco.pth" and "init_cfg" not in cfg.model.backbone
    assert planned(*stock, weights="none")["train"].load_from is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(dino_weights="folder"), "--dino-weights needs --pretrain-epochs"),
        (dict(finetune_epochs=2, keep=1), "--finetune-epochs needs pruning"),
        (dict(forget_classes=True), "--forget-classes needs --init"),
        (dict(model="config.py"), "absent.pth does not exist"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(
    drawn, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    derived_config(tmp_path, TINY, load_from="absent.pth")
    with pytest.raises(InputError, match=message):
        tiny_fit(drawn, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_short_run_is_eased_and_one_as_long_as_the_papers_is_not(planned):
    def recipe(epochs):  # at one step an epoch
        cfg = planned("rtad", size=64, batch=32, epochs=epochs)["train"]
        own, lr = cfg.model.data_preprocessor, cfg.optim_wrapper.optimizer.lr
        share = cfg.default_hooks.switch.final_share
        return [*own.jitter_scale, own.mixup_prob, share, lr / (0.004 * (32 / 24) ** 0.5)]

    assert recipe(900) == pytest.approx([0.6, 1.3, 0, 1 / 3, 0.6], abs=1e-3)
    assert recipe(11_456) == pytest.approx([0.35, 1.65, 0.25, 0.2, 0.8], abs=1e-3)
    assert recipe(87_500) == pytest.approx([0.1, 2.0, 0.5, 20 / 300, 1], abs=1e-3)


def test_a_short_run_keeps_what_a_config_states(planned):
    changes = dict(
        model=dict(data_preprocessor=dict(mixup_prob=0.5)),
        optim_wrapper=dict(optimizer=dict(lr=0.004)),
        default_hooks=dict(switch=dict(final_share=0.1)),
    )
    cfg = planned("rtad", changes, size=64, batch=24, epochs=2)["train"]
    assert cfg.model.data_preprocessor.mixup_prob == 0.5
    assert (cfg.optim_wrapper.optimizer.lr, cfg.default_hooks.switch.final_share) == (0.004, 0.1)
    paper = planned(PAPER, size=64, batch=24, epochs=2)["train"]
    assert paper.optim_wrapper.optimizer.lr == 0.004
    assert paper.default_hooks.switch.final_share == 20 / 300


@pytest.mark.parametrize(
    ("side", "box", "size"), [(4000, 2000, 320), (4000, 400, 416), (4000, 40, 640), (500, 5, 512)]
)
def test_the_size_follows_the_boxes(drawn, side, box, size):
    labels = read_labels(drawn)
    for image in labels.images("train"):
        image.width, image.height, image.boxes[:] = side, side // 2, [0, 0, box, box]
    options = FitOptions(data=drawn, out="unused")
    assert input_size(load_recipe(options, labels)) == size
    assert input_size(load_recipe(replace(options, model="yolov3_416_voc.py"), labels)) == 416
    assert input_size(load_recipe(replace(options, model=PAPER), labels)) == 640
