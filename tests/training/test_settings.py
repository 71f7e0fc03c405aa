"""A setting in a config takes effect, or stops the run."""

import pytest
import torch
from helpers import PAPER, TINY, derived_config, make_runner, tiny_config, tiny_fit
from label_files import Shot, write_coco
from mmcv.transforms import BaseTransform
from mmdet.registry import DATASETS, TRANSFORMS
from stock_detectors import stock_run

from mmrtad.errors import InputError
from mmrtad.models.model_file import load_detector
from mmrtad.training.configs import load_config

SEEN = []
RESIZING = [dict(type="BatchSyncRandomResize", random_size_range=(96, 96), interval=1)]


@TRANSFORMS.register_module(force=True)
class Noting(BaseTransform):
    def __init__(self, note="own"):
        self.note = note

    def transform(self, results):
        SEEN.append(self.note)
        return results


def with_dataset(**keys):
    return dict(train_dataloader=dict(dataset=keys))


def test_own_transform_and_batch_augments_run_in_both_stages(drawn, tmp_path, said):
    changes = with_dataset(pipeline=[dict(type="Noting")], indices=8)
    changes["model"] = dict(data_preprocessor=dict(batch_augments=RESIZING))
    config, sides = derived_config(tmp_path, TINY, **changes), set()

    def note(module, args):
        if module.training and type(module).__name__ == "LSKNet":
            sides.add(args[0].shape[2])

    SEEN.clear()
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        tiny_fit(drawn, tmp_path / "out", model=config, epochs=2, batch=4)
    assert len(SEEN) == 16 and 96 in sides
    assert any("trains with mmdet's transforms" in line for line in said())
    load_detector(tmp_path / "out/model.pth")


def test_a_whole_pipeline_is_taken_as_it_is(tmp_path):
    steps = [
        dict(type="LoadImageFromFile"),
        dict(type="LoadAnnotations"),
        dict(type="PackDetInputs"),
    ]
    cfg = load_config(derived_config(tmp_path, TINY, **with_dataset(pipeline=steps)))
    assert cfg.train_dataloader.dataset.pipeline == steps and cfg.default_hooks.switch is None
    assert load_config(TINY).train_dataloader.dataset.type == "CachedLabelDataset"


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        ("rtad_context.py", with_dataset(pipeline=[dict(type="Noting")]), "neither model.context"),
        (TINY, dict(train_cfg=dict(type="IterBasedTrainLoop", max_iters=9)), "give max_epochs"),
        (TINY, dict(train_cfg=dict(type="EpochBasedTrainLoop")), "needs train_cfg.type"),
        (TINY, with_dataset(filter_cfg=dict(bbox_min_size=3)), "not bbox_min_size"),
        (TINY, dict(default_hooks=dict(checkpoint=dict(by_epoch=False))), "cannot take by_epoch"),
    ],
)
def test_fit_refuses(drawn, tmp_path, base, changes, message):
    with pytest.raises(InputError, match=message):
        tiny_fit(drawn, tmp_path / "out", model=derived_config(tmp_path, base, **changes))


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        (TINY, with_dataset(pipeline=[dict(type="Noting")]), "pipeline takes effect only"),
        (TINY, {"model.data_preprocessor.batch_augments": RESIZING}, "batch_augments takes effect"),
        (TINY, {"train_cfg.type": "EpochBasedTrainLoop"}, "set model.bbox_head.num_classes=3"),
        (PAPER, {"default_hooks.switch.final_pipeline": None}, "nothing to switch"),
    ],
)
def test_a_stock_runner_refuses(drawn, tmp_path, base, changes, message):
    cfg = tiny_config(drawn, tmp_path, base)
    cfg.merge_from_dict(changes)
    with pytest.raises(InputError, match=message):
        make_runner(cfg).train()


def test_filter_cfg_drops_empty_and_small_pictures(tmp_path):
    shots = [Shot(f"{i}.jpg", [("deer", 5, 5, 50, 50)] * (i % 2), "train") for i in range(4)]
    cfg = dict(
        type="CachedLabelDataset", data_root=str(write_coco(tmp_path, shots)), split="all", size=64
    )
    assert len(DATASETS.build(cfg)) == 4
    assert len(DATASETS.build(cfg | dict(filter_cfg=dict(filter_empty_gt=True)))) == 2
    with pytest.raises(InputError, match="leaves no picture"):
        DATASETS.build(cfg | dict(filter_cfg=dict(min_size=5000)))


def test_the_stage_switches_in_a_stock_loop_that_counts_steps(drawn, tmp_path):
    cfg = stock_run("retinanet", drawn, tmp_path)
    cfg.train_cfg = dict(type="IterBasedTrainLoop", max_iters=4)
    *steps, packing = cfg.train_dataloader.dataset.pipeline
    cfg.train_dataloader.dataset.pipeline = [*steps, dict(type="Noting", note=1), packing]
    final = [*steps, dict(type="Noting", note=2), packing]
    cfg.custom_hooks = [dict(type="StageSwitchHook", final_share=0.25, final_pipeline=final)]
    SEEN.clear()
    make_runner(cfg).train()
    assert SEEN == [1] * 6 + [2] * 2


def test_stock_saving_and_metrics_under_fit(drawn, tmp_path):
    saving = dict(type="CheckpointHook", interval=1, max_keep_ckpts=2, save_best="coco/bbox_mAP")
    metrics = [dict(type="LabelMetric", prefix="own", classwise=True), dict(type="CocoMetric")]
    metrics[1]["ann_file"] = str(drawn / "val.json")
    config = tmp_path / "config.py"
    derived_config(tmp_path, TINY, **with_dataset(indices=8), default_hooks=dict(checkpoint=saving))
    config.write_text(f"{config.read_text()}_base_.val_evaluator = {metrics!r}\n")
    (phase,) = tiny_fit(drawn, tmp_path / "out", model=str(config), epochs=3)["phases"]
    assert {"ap", "plain_ap", "coco/bbox_mAP"} <= phase.keys()
    kept = {path.stem for path in tmp_path.glob("out/train/*.pth")}
    assert kept == {"epoch_2", "epoch_3", "best", "last", "model"}


def test_mmdets_checkpoint_hook_finds_the_ap_by_itself(drawn, tmp_path):
    cfg = tiny_config(drawn, tmp_path, epochs=1, batch=32, validate=True)
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook", save_best="auto")
    make_runner(cfg).train()
    assert len(list(tmp_path.glob("best_labels_bbox_mAP_epoch_1.pth"))) == 1
