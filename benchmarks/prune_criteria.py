"""Fisher scores against random and magnitude ones: AP after pruning, before fine-tuning.

Each repeats the pruning phase of a finished `fit` run, with the same steps and pictures.
"""

import argparse
import json
import tempfile
from pathlib import Path

import mmrtad  # noqa: F401

# isort: split
import torch
from mmdet.registry import HOOKS
from mmengine import Config

from mmrtad.compat.runner import isolated
from mmrtad.pruning.groups import Cost, spans
from mmrtad.pruning.hook import GroupFisherPruningHook
from mmrtad.training.runner import build_runner, start


@HOOKS.register_module()
class OtherScoresHook(GroupFisherPruningHook):
    """As usual for these, each group's scores are relative to its mean, and have no price."""

    def __init__(self, criterion: str, **options) -> None:
        super().__init__(**options)
        self.criterion = criterion

    def ranking(self):
        scores = {group: torch.zeros(group.width) for group in self.masks}
        for layer in self.graph.convs:
            weight = layer.module.weight.detach().cpu()
            sides = [(layer.outputs, weight), (layer.inputs, weight.transpose(0, 1))]
            for channels, rows in sides[: 1 + layer.mixes_channels]:
                for group, span in spans(channels):
                    if group in scores:
                        scores[group] += rows[span].flatten(1).norm(dim=1)
        if self.criterion == "random":
            scores = {group: torch.rand(group.width) for group in scores}
        relative = {g: score / score[self.masks[g]].mean() for g, score in scores.items()}
        return relative, Cost([(1, (group,), None) for group in scores])


def final_ap(folder: Path) -> float:
    return json.loads((folder / "history.json").read_text())[-1]["val"]["ap"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the --out of a `fit` that pruned")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    start(args.device)
    print(f"fisher {final_ap(args.run / 'prune'):.1f}", flush=True)
    for criterion in ("magnitude", "random"):
        cfg = Config.fromfile(args.run / "prune/config.py")
        cfg.custom_hooks[-1].update(type="OtherScoresHook", criterion=criterion, normalise="macs")
        with tempfile.TemporaryDirectory() as cfg.work_dir:
            with isolated():
                build_runner(cfg, quiet=True).train()
            print(f"{criterion} {final_ap(Path(cfg.work_dir)):.1f}", flush=True)


if __name__ == "__main__":
    main()
