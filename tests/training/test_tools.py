"""`mmrtad train` and `mmrtad test`."""

import json
import runpy
import shutil
import sys
from unittest.mock import Mock

import pytest
from helpers import MMDET, TINY, command, derived_config
from mmengine.analysis.print_helper import _format_size

from mmrtad.structures.detections import Detections
from mmrtad.training import stock_tools, tool_options, tools


def test_what_is_set_aside_is_logged_and_users_files_are_spared(fitted, drawn, tmp_path, capsys):
    data = shutil.copytree(drawn, tmp_path / "data")
    (data / "val/0001.jpg").write_bytes(b"")
    derived_config(tmp_path, TINY, input_size=64, test_dataloader=dict(num_workers=0))
    config, out = tmp_path / "config.py", tmp_path / "out.pkl"
    text = config.read_text()
    arguments = ["test", config, fitted / "model.pth", "--data", data, "--work-dir", tmp_path]
    for _ in range(2):  # it replaces its own files
        command(*arguments, "--out", out, "--device=cpu")
    assert all("0001.jpg" in log.read_text() for log in tmp_path.glob("*/*.log"))
    assert "0001.jpg" in capsys.readouterr().out and config.read_text() == text
    out.write_bytes(b"someone's")
    with pytest.raises(SystemExit):
        command(*arguments, "--out", out, "--device=cpu")
    assert "already exists" in capsys.readouterr().err and out.read_bytes() == b"someone's"


@pytest.fixture
def tested(fitted, drawn, tmp_path):
    """Gives the fitted model's metrics under `mmrtad test`, with these changes to its config."""

    def tested(tta=False, out=None, data=drawn, **changes):
        config = derived_config(
            tmp_path, TINY, input_size=64, test_dataloader=dict(num_workers=0), **changes
        )
        folder, model = str(tmp_path / "work"), str(fitted / "model.pth")
        return tools.test(
            tool_options.TestOptions(
                config, model, data=data, work_dir=folder, device="cpu", tta=tta, out=out
            )
        )

    return tested


def test_coco_metric_agrees_with_ours_whatever_the_ids(tested, drawn, tmp_path):
    content = json.loads((drawn / "val.json").read_text())
    for image in content["images"]:
        image["id"] = 900 - image["id"]
    for box in content["annotations"]:
        box["image_id"] = 900 - box["image_id"]
    content["categories"].reverse()
    (tmp_path / "ids.json").write_text(json.dumps(content))
    ap = tested()["ap"]
    for ann_file in (None, str(tmp_path / "ids.json")):
        metrics = tested(test_evaluator=dict(type="CocoMetric", ann_file=ann_file))
        assert ap > 5 and 100 * metrics["coco/bbox_mAP"] == pytest.approx(ap, abs=0.1)


def test_format_only_writes_the_detections(tested, fitted, tmp_path):
    prefix = str(tmp_path / "results/val")
    assert tested(test_evaluator=dict(format_only=True, outfile_prefix=prefix)) == {}
    first, *_ = json.loads((tmp_path / "results/val.bbox.json").read_text())
    x1, y1, x2, y2 = Detections.load(fitted / "finetune/detections.npz").boxes[0]
    assert first["file_name"].endswith("0000.jpg")
    assert first["bbox"] == pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=0.1)


def test_tta_merges_the_mirrored_pictures_boxes(tested):
    plain, merged = tested(), tested(tta=True)
    assert merged["ap"] != plain["ap"] and merged["ap50"] > 0.8 * plain["ap50"]


def test_mmdets_analysis_tools(tested, fitted, drawn, tmp_path, capsys):
    def analyze(*arguments):
        stock_tools.main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    config, results = fitted / "train/config.py", tmp_path / "results.pkl"
    tested(out=str(results))
    analyze("confusion_matrix", config, results, tmp_path)
    analyze("analyze_results", config, results, tmp_path / "shown", "--topk=1")
    analyze(
        "browse_dataset",
        config,
        "--not-show",
        "--output-dir",
        tmp_path / "seen",
        "--cfg-options",
        "train_dataloader.dataset.indices=2",
    )
    assert (tmp_path / "confusion_matrix.png").exists()
    assert len(list(tmp_path.glob("shown/*/*.jpg"))) == len(list(tmp_path.glob("seen/*.jpg"))) == 2
    trained, *_, tuned = json.loads((fitted / "metrics.json").read_text())["phases"]
    for flags, phase in (([], trained), (["--checkpoint", fitted / "model.pth"], tuned)):
        assert f"Params: {_format_size(phase['params'])}" in analyze(
            "get_flops", *flags, config, "--num-images=1"
        )


def test_analyze_logs_plots_loss_and_ap(fitted, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "seaborn", Mock())  # it only sets the style
    (log,) = fitted.glob("finetune/*/vis_data/scalars.json")
    for keys in (["loss"], ["bbox_mAP", "--eval-interval=2"]):
        plot = tmp_path / f"{keys[0]}.svg"
        monkeypatch.setattr(
            sys, "argv", ["", "plot_curve", str(log), "--keys", *keys, f"--out={plot}"]
        )
        runpy.run_path(str(MMDET / "tools/analysis_tools/analyze_logs.py"), run_name="__main__")
        assert plot.exists()
