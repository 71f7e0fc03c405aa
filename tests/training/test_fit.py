import json
import re
import shutil
import signal
import sys
from base64 import b64decode

import pytest
import torch
from filelock import FileLock
from helpers import (
    STOCK,
    TINY,
    assert_same_weights,
    make_runner,
    python,
    tiny_fit,
    two_ranks,
    weights,
)
from label_files import Shot, small_set, write_coco, write_voc, write_yolo
from lxml import etree, html

from mmrtad import evaluate
from mmrtad.errors import InputError
from mmrtad.models.model_file import read_model_file
from mmrtad.training.configs import load_config


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def phases(out):
    return json.loads((out / "metrics.json").read_text())["phases"]


def test_three_phases_leave_what_is_promised(fitted):
    trained, pruned, tuned = phases(fitted)
    assert [p["name"] for p in (trained, pruned, tuned)] == ["train", "prune", "finetune"]
    assert 0.88 <= tuned["gmacs"] / trained["gmacs"] <= 0.9
    assert tuned["params"] == pruned["params"] < trained["params"]
    assert tuned["ap50"] > 2 and tuned["images_per_second"] > 0
    assert read_model_file(fitted / "model.pth")["threshold"] == tuned["threshold"]
    assert_same_weights(fitted / "model.pth", fitted / "finetune/model.pth")


@pytest.mark.parametrize("phase", ["prune", "finetune"])
def test_saved_config_repeats_its_phase(fitted, tmp_path, phase):
    cfg = load_config(fitted / phase / "config.py")
    cfg.work_dir = str(tmp_path)
    make_runner(cfg).train()
    assert_same_weights(tmp_path / "model.pth", fitted / phase / "model.pth")


# Dies by SIGKILL when the named function is entered for the given time in the given phase.
KILLED_FIT = """
import os, signal, sys, mmrtad, mmdet
from mmrtad.commands.main import main
from mmrtad.engine.loop import RTADTrainLoop

def arm(owner, name, condition):
    original = getattr(owner, name)
    def call(*args):
        if condition(*args):
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args)
    setattr(owner, name, call)

def at(phase, step):
    return lambda loop, *_: loop.runner.work_dir.endswith(phase) and loop.iter == step

out = sys.argv[sys.argv.index("--out") + 1]
KILLS = [
    (RTADTrainLoop, "run_iter", at("train", 5)),
    (os, "fsync", lambda _: os.path.exists(out + "/train/.model.pth.partial")),
    (RTADTrainLoop, "run_iter", at("prune", 13)),
    (os, "fsync", lambda _: os.path.exists(out + "/prune/.model.pth.partial")),
    (os, "fsync", lambda _: os.path.exists(out + "/finetune/.last.pth.partial")),
]
for kill in KILLS:
    if not (child := os.fork()):  # a fresh run for each, without importing everything again
        arm(*kill)
        main(sys.argv[1:])
        os._exit(0)
    print("status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")
def test_run_killed_in_every_phase_ends_as_an_unbroken_one(drawn, tmp_path):
    config = tmp_path / "often.py"
    config.write_text(
        f"_base_ = {load_config(TINY).filename!r}\n"
        "default_hooks = dict(checkpoint=dict(max_time_share=1e9))\n"
    )
    options = dict(
        model=str(config), size=64, batch=8, epochs=3, keep=0.96, finetune_epochs=3, device="cpu"
    )
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    killed = python("-c", KILLED_FIT, "fit", "--data", drawn, "--out", tmp_path / "killed", *flags)
    assert re.findall(r"status (\S+)", killed.stdout) == [str(-signal.SIGKILL)] * 5
    assert re.findall(r"(\w+): resuming", killed.stdout) == ["train", "train", "prune", "prune"]
    for name in ("killed", "whole"):
        tiny_fit(drawn, tmp_path / name, **options)
    for name in ("train/model.pth", "train/best.pth", "prune/model.pth", "model.pth"):
        assert_same_weights(tmp_path / "killed" / name, tmp_path / "whole" / name)
    a, b = (
        torch.load(tmp_path / name / "finetune/last.pth", weights_only=True)
        for name in ("killed", "whole")
    )
    torch.testing.assert_close(a["optimizer"]["state"], b["optimizer"]["state"], rtol=0, atol=0)
    assert a["scores"] == b["scores"]
    assert [epoch["loss"] for epoch in a["history"]] == [epoch["loss"] for epoch in b["history"]]


def test_folder_with_a_different_run_is_refused_untouched(drawn, tmp_path, said):
    out = tmp_path / "out"
    tiny_fit(drawn, out)
    before = snapshot(out)
    other_data = write_coco(tmp_path / "other", small_set())
    for data, change, message in (
        (drawn, dict(epochs=2), "epochs 1, not 2"),
        (drawn, dict(model="rtad"), "other model"),
        (other_data, {}, "other data"),
    ):
        with pytest.raises(InputError, match=message):
            tiny_fit(data, out, **change)
    assert snapshot(out) == before
    with FileLock(out / ".lock"), pytest.raises(InputError, match="in use"):
        tiny_fit(drawn, out)

    tiny_fit(shutil.copytree(drawn, tmp_path / "moved"), out)
    assert said()[-1] == "train: finished earlier"
    (out / "run.json").unlink()
    with pytest.raises(InputError, match="already holds"):
        tiny_fit(drawn, out)


def test_unreachable_ratio_fails_before_anything_is_written(drawn, tmp_path):
    with pytest.raises(InputError, match="cannot be pruned"):
        tiny_fit(drawn, tmp_path / "out", keep=0.01)
    assert not (tmp_path / "out").exists()


def test_pruned_file_alone_is_tested_fine_tuned_and_pruned_again_in_a_fresh_process(
    fitted, drawn, tmp_path
):
    model = shutil.copyfile(fitted / "model.pth", tmp_path / "only.pth")
    data = write_yolo(tmp_path / "data", small_set())
    script = (
        "import sys; from mmrtad.commands.main import main; main(sys.argv[1:6]); main(sys.argv[6:])"
    )
    again = [
        "fit",
        "--data",
        data,
        "--out",
        tmp_path / "out",
        "--init",
        model,
        "--forget-classes",
        "--epochs=1",
        "--keep=0.98",
    ]
    done = python(
        "-c", script, "eval", model, "--data", drawn, "--backend=torch", *again, "--device=cpu"
    )
    assert re.search(rf"AP +{phases(fitted)[-1]['ap']:.1f}", done.stdout)
    assert "all but its class predictors" in done.stdout
    assert (
        phases(tmp_path / "out")[-1]["params"]
        < phases(tmp_path / "out")[0]["params"]
        < phases(fitted)[-1]["params"]
    )
    assert read_model_file(tmp_path / "out/model.pth")["meta"]["dataset_meta"]["classes"] == (
        "gnu",
        "zebra",
    )


def test_two_ranks_fit_and_score_as_one_process_scores(drawn, tmp_path):
    flags = [
        "--model",
        TINY,
        "--size=64",
        "--batch=4",
        "--epochs=12",
        "--keep=0.98",
        "--finetune-epochs=1",
    ]
    done = python(
        *two_ranks(),
        "-m",
        "mmrtad",
        "fit",
        "--data",
        drawn,
        "--out",
        tmp_path,
        *flags,
        "--device=cpu",
    )
    assert done.stdout.count("No problems found") == 1
    trained, _, tuned = phases(tmp_path)
    assert tuned["params"] < trained["params"] and tuned["ap"] > 0
    assert evaluate(tmp_path / "model.pth", data=drawn, backend="torch").figures[
        "ap"
    ] == pytest.approx(tuned["ap"], abs=0.05)


@pytest.mark.parametrize(
    "model", ["rtmdet-s", str(STOCK["yolox-s"])], ids=["named", "stock config"]
)
def test_other_models_train(tmp_path, model):
    tiny_fit(write_coco(tmp_path / "data", small_set()), tmp_path / "out", model=model)
    assert phases(tmp_path / "out")[0]["params"] == pytest.approx(8.9e6, rel=0.01)
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "out/model.pth").values())


@pytest.mark.parametrize("folder", ["ap10k", "camera_traps", "yolo", "voc"])
def test_real_samples_train(real_data, tmp_path, folder):
    (phase,) = tiny_fit(real_data / "samples" / folder, tmp_path)["phases"]
    assert phase["epochs"] == 1 and 0 <= phase["ap"] <= 100


def test_report_keeps_names_as_text_and_user_files_are_untouched(tmp_path, said):
    names = ["<script>alert(1)</script>", "$\\frac{$ {{ 1 + 1 }}", "only in train"]
    shots = [Shot(f"'{i}&.jpg", [(name, 5, 5, 50, 50)]) for i, name in enumerate(names)]
    shots += [Shot(f"v{i}.jpg", [(name, 5, 5, 50, 50)], "val") for i, name in enumerate(names[:2])]
    data = write_voc(tmp_path / "é 'x' data", [*shots, Shot("broken.jpg")])
    (data / "train/broken.jpg").write_bytes(b"")
    before = snapshot(data)
    tiny_fit(data, tmp_path / "out")
    assert snapshot(data) == before
    assert "unreadable picture" in said()[0]
    page = html.parse(str(tmp_path / "out/report.html"))
    rows = {row[0].text_content(): row.text_content() for row in page.iter("tr")}
    assert rows.keys() >= set(names) and "no figure" in rows["only in train"]
    assert not list(page.iter("script"))
    sources = [image.get("src") for image in page.iter("img")]
    assert all(source.startswith("data:image/") for source in sources)
    plots = [etree.fromstring(b64decode(s.partition(",")[2])) for s in sources if "svg" in s[:20]]
    assert {text for plot in plots for text in plot.itertext()} >= set(names)
