"""Tiny networks, runs and commands for the tests."""

import re
import socket
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import mmdet
import torch
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import nn

from mmrtad import fit
from mmrtad.commands.main import main
from mmrtad.compat.devices import select_device
from mmrtad.models.box_batch import BoxBatch
from mmrtad.models.model_file import write_model_file
from mmrtad.training.configs import load_config, set_data, set_size
from mmrtad.training.model_zoo import find_config

REPOSITORY = Path(__file__).parents[1]
MMDET = Path(mmdet.__file__).parent / ".mim"
TINY = "rtad_demo.py"
PAPER = "rtad_300e_ap10k.py"
STOCK = {
    "rtmdet-s": MMDET / "configs/rtmdet/rtmdet_s_8xb32-300e_coco.py",
    "yolox-s": MMDET / "configs/yolox/yolox_s_8xb8-300e_coco.py",
}


def model_config(name, num_classes=3):
    model = Config.fromfile(STOCK[name]).model if name in STOCK else load_config(name).model
    model.backbone.pop("init_cfg", None)
    model.data_preprocessor.pop("batch_augments", None)
    model.bbox_head.num_classes = num_classes
    return model


def derived_config(folder, base, **changes):
    lines = [f"{key} = {value!r}\n" for key, value in changes.items()]
    (folder / "config.py").write_text("".join([f"_base_ = {str(find_config(base))!r}\n", *lines]))
    return str(folder / "config.py")


def build(name=TINY, num_classes=3, **options):
    return MODELS.build({**model_config(name, num_classes), **options})


@torch.no_grad()
def lively(network):
    """Layer scales near 1 and uneven norms, so that no path is too faint to show a fault."""
    for name, parameter in network.named_parameters():
        if "layer_scale" in name:
            parameter.uniform_(0.8, 1.2)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            layer.weight.uniform_(0.5, 1.5)
            layer.bias.normal_(std=0.3)
    return network


def random_model_file(path, name=TINY, classes=("a", "b", "c"), size=64):
    """An untrained model whose norms have seen data, so that every layer shows in its outputs."""
    detector = lively(build(name, len(classes))).train()
    for layer in detector.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        noise = torch.nn.functional.interpolate(torch.rand(4, 3, 12, 12), 192, mode="bilinear")
        detector(detector.data_preprocessor({"inputs": list(255 * noise)})["inputs"])
    write_model_file(path, model_config(name), detector.state_dict(), classes, size, 0.3)
    return path


def command(*arguments):
    main([str(argument) for argument in arguments])


def random_ground_truth(images, per_image, size, num_classes=3):
    """Boxes that are large enough to hold a grid point."""
    count = images * per_image
    corners = torch.rand(count, 2) * size * 0.6
    boxes = torch.cat([corners, corners + 10 + torch.rand(count, 2) * (size * 0.4 - 10)], dim=1)
    return BoxBatch(boxes, torch.randint(num_classes, (count,)), torch.randint(images, (count,)))


def tiny_config(data, work_dir, base=TINY, epochs=2, batch=8, size=64, validate=False):
    cfg = load_config(base)
    preprocessor = cfg.model.data_preprocessor
    cfg.model = {**load_config(TINY).model, "data_preprocessor": preprocessor}
    set_data(cfg, data)
    set_size(cfg, size)
    cfg.work_dir, cfg.log_level, cfg.randomness = str(work_dir), "WARNING", {"seed": 0}
    cfg.train_cfg.max_epochs = epochs
    cfg.train_dataloader.update(batch_size=batch, num_workers=0, persistent_workers=False)
    cfg.val_dataloader.num_workers = cfg.test_dataloader.num_workers = 0
    if not validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    return cfg


def make_runner(cfg, device="cpu", **callbacks):
    """A stock Runner. Each callback, named as a hook's stage, is given the runner."""
    select_device(device)
    cfg.experiment_name = uuid4().hex
    runner = Runner.from_cfg(cfg)
    methods = {
        stage: lambda self, runner, call=call, **_: call(runner)
        for stage, call in callbacks.items()
    }
    runner.register_hook(type("Spy", (Hook,), methods)(), "LOWEST")
    return runner


def tiny_fit(data, out, **options):
    defaults = dict(model=TINY, size=64, batch=8, epochs=1, keep=1.0, device="cpu")
    return fit(data=data, out=out, **defaults | options).metrics


def run(*command, check=True, **options):
    done = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, **options
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_weights(a, b):
    torch.testing.assert_close(weights(a), weights(b), rtol=0, atol=0)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def two_ranks():
    """Python's arguments for torchrun on loopback."""
    address = ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    return ["-m", "torch.distributed.run", "--nproc_per_node=2", *address]


def block(page, language, holding=""):
    text = (REPOSITORY / page).read_text(encoding="utf-8")
    return next(b for b in re.findall(f"```{language}\n(.*?)```", text, re.DOTALL) if holding in b)
