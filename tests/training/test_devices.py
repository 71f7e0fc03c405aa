"""What GPUs and Windows ask for, on a CPU that plays their parts."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import TINY, command, derived_config, python, tiny_fit
from label_files import Shot, write_coco
from mmdet.structures import DetDataSample

from mmrtad.compat import devices
from mmrtad.deploy.source import SourceModel
from mmrtad.errors import InputError
from mmrtad.inference.backends.pytorch import TorchBackend
from mmrtad.labels.loading import load_json
from mmrtad.labels.reading import read_labels
from mmrtad.models.dense_heads.postprocess import select_detections
from mmrtad.models.detector import PrunableDetector
from mmrtad.training.options import FitOptions
from mmrtad.training.placement import runnable_config
from mmrtad.training.plan import plan_phases
from mmrtad.training.recipe import load_recipe

GPU = torch.device("cuda", 0)


def test_a_card_without_kernels_is_passed_over_or_refused(monkeypatch, said):
    def compute_on(device):
        if device.type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution")

    monkeypatch.setattr(devices, "_compute_on", compute_on)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla V100")
    assert devices.find_device().type == "cpu" and "no kernels for the Tesla V100" in said()[0]
    with pytest.raises(InputError, match="no kernels for the Tesla V100"):
        devices.find_device("cuda")


def test_a_torch_without_cuda_beside_a_card_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert "this torch has no CUDA" in devices.describe_device(torch.device("cpu"))


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_ranks_meet_over_gloo_without_nccl(monkeypatch, has_nccl, backend):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr("mmengine.dist.init_dist", init := Mock())
    devices.start_ranks("pytorch", GPU)
    init.assert_called_once_with("pytorch", backend)


def test_batch_follows_the_rank_with_least_free_memory_and_windows_spawns_nothing(
    drawn, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (14e9, 80e9))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 0)
    options = FitOptions(data=drawn, out=tmp_path, model="rtad")
    arguments = load_recipe(options), options, read_labels(drawn), GPU
    assert plan_phases(*arguments).options.batch == 10  # of 1.2 GB each
    monkeypatch.setattr("mmengine.dist.all_gather_object", lambda own: [own, 7e9])
    plan = plan_phases(*arguments)
    assert plan.options.batch == 5 and runnable_config(plan, "train").val_dataloader.num_workers
    with monkeypatch.context() as windows:
        windows.setattr("mmrtad.compat.runner.sys", Mock(platform="win32"))
        assert runnable_config(plan, "train").val_dataloader.num_workers == 0


def test_fit_halves_a_batch_that_does_not_fit(drawn, tmp_path, monkeypatch, said):
    def limited(detector, inputs, boxes):
        if len(inputs) > 12:
            raise torch.cuda.OutOfMemoryError
        return own_loss(detector, inputs, boxes)

    own_loss = PrunableDetector.own_loss
    monkeypatch.setattr(PrunableDetector, "own_loss", limited)
    tiny_fit(drawn, tmp_path / "default", batch=None)
    assert load_json(tmp_path / "default/run.json")["latest_batch"] == 12
    assert "Training on the CPU, in batches of 24." in said()
    with pytest.raises(InputError, match="repeat the command with --batch 8"):
        tiny_fit(drawn, tmp_path / "given", batch=16)


def test_gpu_batches_have_few_shapes_one_thread_no_tf32_and_fit_the_memory(fitted):
    def watch(network, args):
        seen.add((len(args[0]), threading.get_ident(), torch.backends.cudnn.allow_tf32))
        if len(args[0]) > 4:
            raise torch.cuda.OutOfMemoryError

    backend = TorchBackend(SourceModel(fitted / "model.pth").folded(), torch.device("cpu"))
    images, seen = list(np.random.randint(256, size=(7, 64, 64, 3), dtype=np.uint8)), set()
    expected = backend.together(images)
    backend.streams = 32
    backend.network.register_forward_pre_hook(watch)
    with ThreadPoolExecutor(1) as other:
        answers = backend._answer(images) + other.submit(backend._answer, images[:3]).result()
    for (boxes, _), (right, _) in zip(answers, expected + expected[:3], strict=True):
        np.testing.assert_allclose(boxes, right, atol=1e-3)
    sizes, threads, tf32 = map(set, zip(*seen, strict=True))
    assert (sizes, len(threads), tf32) == ({8, 4}, 1, {False}) and torch.backends.cudnn.allow_tf32


def test_spawned_workers_and_an_ascii_locale(tmp_path):
    names = ("élan", "鹿")
    shots = [
        Shot(f"{i}.jpg", [(names[i % 2], 5, 5, 50, 50)], ("train", "val")[i > 3]) for i in range(6)
    ]
    data = write_coco(tmp_path / "data", shots)
    config = derived_config(
        tmp_path,
        TINY,
        input_size=64,
        env_cfg=dict(mp_cfg=dict(mp_start_method="spawn")),
        train_cfg=dict(max_epochs=2, val_interval=1),
        val_dataloader=dict(num_workers=1),
    )
    script = tmp_path / "both.py"
    script.write_text(f"""
from mmrtad.commands.main import main
print("interpreter", __name__, flush=True)
if __name__ == "__main__":
    shared = ["--data", {str(data)!r}, "--device=cpu"]
    main(["train", {config!r}, "--work-dir=work", *shared])
    main(["fit", "--model", {config!r}, "--out=out", "--keep=1", *shared])
""")
    ascii_locale = dict(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    done = python(script, cwd=tmp_path, env=os.environ | ascii_locale)
    assert done.stdout.count("interpreter __mp_main__") == 1 and "Error" not in done.stderr
    assert load_json(tmp_path / "out/metrics.json")["classes"] == list(names)
    assert "鹿" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("capability", "bf16"), [((7, 5), False), ((8, 0), True)], ids=str)
def test_bf16_is_chosen_from_ampere_on(monkeypatch, capability, bf16):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert devices.has_native_bf16(GPU) == bf16


def test_only_candidates_leave_a_gpu_and_give_the_same_detections():
    class Card(str):
        type = "cuda"

    class OnCard(torch.Tensor):
        device = Card("cpu")

        def cpu(self):
            copied.append(self.shape[:2])
            return self.as_subclass(torch.Tensor)

    corners, scores, copied = 50 * torch.rand(2, 300, 2), torch.rand(2, 300, 3), []
    outputs = torch.cat([corners, corners + 12], dim=2), scores
    samples = [DetDataSample(metainfo=dict(img_shape=(64, 64)))] * 2
    settings = dict(nms_pre=20, nms=dict(iou_threshold=0.5))
    expected = select_detections(*outputs, samples, settings, rescale=False)
    on_card = (output.as_subclass(OnCard) for output in outputs)
    found = select_detections(*on_card, samples, settings, rescale=False)
    assert copied == [(2, 20)] * 2 and all(expected)
    torch.testing.assert_close(*([dict(own.items()) for own in each] for each in (found, expected)))


def test_a_run_resumes_in_a_folder_that_the_locale_cannot_spell(drawn, tmp_path, monkeypatch):
    monkeypatch.setattr("locale.getpreferredencoding", lambda *_: "cp1252")
    short = ["input_size=64", "train_dataloader.dataset.indices=8", "val_dataloader.num_workers=0"]
    flags = ["--data", drawn, "--work-dir", folder := tmp_path / "élan 鹿", "--device=cpu"]
    command("train", TINY, *flags, "--cfg-options", *short, "train_cfg.max_epochs=1")
    assert "élan ?" in (folder / "last_checkpoint").read_text("cp1252")
    (first,) = load_json(folder / "history.json")
    command("train", TINY, *flags, "--resume", "--cfg-options", *short, "train_cfg.max_epochs=2")
    assert load_json(folder / "history.json")[0] == first and not list(folder.glob("before_*"))
    assert len(load_json(folder / "history.json")) == 2
