"""`mmrtad.fit` as a guest in another program, and how often labels are read."""

import multiprocessing
import os
import random
import sys

import cv2
import numpy as np
import torch
from helpers import TINY, command, tiny_fit
from mmengine import DefaultScope, MMLogger
from mmengine.device import get_device

from mmrtad.engine.loop import RTADTrainLoop
from mmrtad.labels import reading


def process_state():
    return {
        "threads": (cv2.getNumThreads(), torch.get_num_threads()),
        "environment": dict(os.environ),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
        "torch's random": torch.get_rng_state().tolist(),
        "device": get_device(),
        "current": (
            DefaultScope.get_current_instance().instance_name,
            MMLogger.get_current_instance(),
        ),
    }


def test_fit_leaves_the_process_as_it_was(drawn, tmp_path, monkeypatch, capfd, request):
    streams, start_method = [], multiprocessing.get_start_method(allow_none=True)
    request.addfinalizer(lambda: multiprocessing.set_start_method(start_method, force=True))
    request.addfinalizer(lambda: cv2.setNumThreads(0))
    multiprocessing.set_start_method("spawn", force=True)
    cv2.setNumThreads(3)
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "mps")
    monkeypatch.setattr(
        RTADTrainLoop,
        "run",
        lambda loop, run=RTADTrainLoop.run: streams.append(sys.stdout) or run(loop),
    )
    before = process_state()
    tiny_fit(drawn, tmp_path, keep=0.98)
    assert process_state() == before
    assert streams == [sys.stdout] * 3 and capfd.readouterr() == ("", "")
    (log,) = tmp_path.glob("train/*/*.log")
    assert "Epoch(val)" in log.read_text()


def test_labels_are_read_once(drawn, tmp_path, monkeypatch):
    reads = []
    monkeypatch.setattr(
        reading, "check_labels", lambda *a, check=reading.check_labels: reads.append(1) or check(*a)
    )
    tiny_fit(drawn, tmp_path / "fit", keep=0.98)
    assert len(reads) == 1
    short = ["input_size=64", "train_cfg.max_epochs=1", "val_dataloader.num_workers=0"]
    flags = ["--data", drawn, "--work-dir", tmp_path / "mim", "--device=cpu"]
    command("train", TINY, *flags, "--cfg-options", *short)
    assert len(reads) == 2 and (tmp_path / "mim/best.pth").exists()
