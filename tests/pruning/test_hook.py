import json

import pytest
import torch
from helpers import (
    PAPER,
    STOCK,
    assert_same_weights,
    build,
    make_runner,
    model_config,
    python,
    tiny_config,
    two_ranks,
    weights,
)
from label_files import edit_json
from torch import nn

from mmrtad.errors import InputError
from mmrtad.models.model_file import load_detector
from mmrtad.pruning.hook import check_reachable, trace_detector
from mmrtad.pruning.tracing import trace
from mmrtad.utils.toy_data import draw_data_set


def pruning_config(data, work_dir, epochs=1, base="rtad_demo.py", **hook):
    cfg = tiny_config(data, work_dir, base, epochs)
    cfg.custom_hooks = [
        dict(type="GroupFisherPruningHook", keep=0.8, interval=2, max_cut=0.1, size=64) | hook
    ]
    return cfg


@pytest.mark.parametrize("name", STOCK)
def test_hook_prunes_stock_detectors(drawn, tmp_path, name):
    cfg = pruning_config(drawn, tmp_path, base=PAPER)
    cfg.model = model_config(name)
    cfg.default_hooks.ema = dict(type="EMAHook")
    make_runner(cfg).train()
    pruned, content = load_detector(tmp_path / "model.pth")
    assert 0.79 <= trace_detector(pruned, 64).macs() / trace_detector(build(name), 64).macs() <= 0.8
    full = build(name).state_dict()
    assert all(
        width % 8 == 0 or width == len(full[f"{key}.weight"])
        for key, width in content["widths"].items()
    )


def test_masked_weights_are_zero_at_every_step(drawn, tmp_path):
    def count_dead_inputs(runner):
        weights = (p for p in runner.model.parameters() if p.ndim == 4)
        dead.append(sum(int((weight.abs().sum(dim=(0, 2, 3)) == 0).sum()) for weight in weights))

    dead = []
    make_runner(pruning_config(drawn, tmp_path), before_train_iter=count_dead_inputs).train()
    assert dead[0] == dead[1] == 0 and dead[2] == dead[3] > 0


def test_averaging_beside_pruning_is_off_and_says_so(drawn, tmp_path, capsys):
    for name in (None, "RunLengthEMAHook", "EMAHook"):
        cfg = pruning_config(drawn, tmp_path / str(name))
        cfg.default_hooks.ema, cfg.log_level = name and dict(type=name), "INFO"
        make_runner(cfg).train()
        assert (f"{name} is off while pruning" in capsys.readouterr().out) == bool(name)
        assert_same_weights(tmp_path / f"{name}/model.pth", tmp_path / "None/model.pth")


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (dict(keep=0.01, max_cut=1), "only to 0"),
        (dict(interval=10), "at least 20 steps"),
        (dict(keep=1.5), "between"),
    ],
)
def test_impossible_request_fails_before_the_first_step(drawn, tmp_path, hook, message):
    steps = []
    with pytest.raises(InputError, match=message):
        make_runner(pruning_config(drawn, tmp_path, **hook), before_train_iter=steps.append).train()
    assert not steps


def test_network_without_a_prunable_group_is_refused():
    with pytest.raises(InputError, match="no group"):
        graph = trace(nn.Conv2d(3, 16, 1), torch.zeros(1, 3, 8, 8))
        check_reachable(graph, 0.9, graph.macs)


RANK_SCRIPT = """
import json, sys, mmrtad, mmdet, torch
from mmengine import Config
from mmrtad.training.runner import build_runner, start
start("cpu")
runner = build_runner(Config.fromfile(sys.argv[1]))
runner.train()
(hook,) = (h for h in runner.hooks if hasattr(h, "masks"))
result = {
    "masks": {group.name: mask.tolist() for group, mask in hook.masks.items()},
    "sums": [float(p.detach().sum()) for p in runner.model.parameters()],
}
open(f"{runner.work_dir}/rank{runner.rank}.json", "w").write(json.dumps(result))
torch.distributed.destroy_process_group()
"""


def test_two_ranks_with_frozen_stages_and_empty_batches_cut_alike(tmp_path):
    draw_data_set(tmp_path / "data", {"train": 16, "val": 2}, size=64)
    edit_json(tmp_path / "data/train.json", lambda c: c.update(annotations=c["annotations"][:2]))
    cfg = pruning_config(tmp_path / "data", tmp_path / "out")
    cfg.train_dataloader.batch_size = 2
    cfg.model.backbone.frozen_stages = 1
    cfg.default_hooks.switch.final_share = 1.0  # unmixed, so most batches have no box
    cfg.dump(tmp_path / "config.py")
    (tmp_path / "ranks.py").write_text(RANK_SCRIPT)
    python(*two_ranks(), tmp_path / "ranks.py", tmp_path / "config.py")
    first, second = (json.loads((tmp_path / f"out/rank{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert not all(map(all, first["masks"].values()))
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "out/model.pth").values())
