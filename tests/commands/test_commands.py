import json

import pytest
from helpers import python
from label_files import small_set, write_yolo
from PIL import Image

from mmrtad.commands.main import main


def test_check_prints_json_and_draws_a_sheet_without_torch(tmp_path):
    script = (
        "import sys; from mmrtad.commands.main import main; main(sys.argv[1:]);"
        "assert not {'torch', 'mmdet', 'mmengine', 'cv2'} & set(sys.modules)"
    )
    data = write_yolo(tmp_path / "data", small_set())
    summary = json.loads(
        python("-c", script, "check", data, "--json", "--sheet", tmp_path / "sheet.png").stdout
    )
    assert [summary[key] for key in ("images", "boxes", "classes", "problems")] == [
        5,
        5,
        ["gnu", "zebra"],
        [],
    ]
    assert summary["splits"]["train"]["boxes_per_class"] == {"gnu": 2, "zebra": 1}
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert (0x00, 0x72, 0xB2) in {
            colour for count, colour in sheet.getcolors(10**7) if count > 1000
        }


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "mmrtad", "fit", "--help")
    assert "--finetune-epochs" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "torch", "mmengine"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "absent"], "absent does not exist"),
        (["check", "."], "holds no COCO"),
        (["check", "{data}", "--sheet", "{data}/val/0000.jpg"], "already exists"),
        (["fit", "--data", "{data}", "--out", "o", "--keep", "90"], "such as 0.9"),
        (["fit", "--data", "{data}", "--out", "o", "--size", "100"], "multiple of 32"),
        (["fit", "--data", "{data}", "--out", "o", "--model", "rtda"], "rtda is neither"),
        (["fit", "--data", "{data}", "--out", "o", "--device", "cuda:99"], "not available"),
        (
            ["fit", "--data", "{data}", "--out", "o", "--init", "absent.pth"],
            "absent.pth: No such file",
        ),
        (["fit", "--data", "{data}", "--out", "{data}/val.json"], "val.json"),
        (["eval", "{data}/val.json", "--data", "{data}"], "not a model file"),
        (["train", "rtad", "--cfg-options", "epochs"], "KEY=VALUE"),
        (["train", "rtad_300e_ap10k.py"], "ap-10k does not exist"),
        (["test", "rtad", "absent.pth", "--data", "{data}"], "absent.pth"),
        (["test", "rtad", "{data}/val.json", "--data", "{data}"], "val.json is damaged"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(
    drawn, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stopped:
        main([argument.format(data=drawn) for argument in arguments])
    (line,) = capsys.readouterr().err.splitlines()
    assert stopped.value.code == 2 and message in line


def test_without_mmdet_a_command_says_what_to_install():
    script = "import sys; sys.modules['mmdet'] = None;"
    script += "from mmrtad.commands.main import main; main(['demo'])"
    done = python("-c", script, check=False)
    assert done.returncode == 2 and 'pip install ".[full]"' in done.stderr


def test_eval_prints_json_and_writes_a_report(fitted, drawn, tmp_path, capsys):
    main(
        [
            "eval",
            str(fitted / "model.pth"),
            "--data",
            str(drawn),
            "--split=all",
            "--json",
            "--report",
            str(tmp_path / "r.html"),
        ]
    )
    scores = json.loads(capsys.readouterr().out)
    assert scores["images"] == 41 and scores["ap"] == pytest.approx(
        sum(scores["per_class"].values()) / 3
    )
    assert f"<b>{scores['ap']:.1f}</b>" in (tmp_path / "r.html").read_text(encoding="utf-8")
