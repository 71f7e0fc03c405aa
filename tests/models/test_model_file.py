import os

import pytest
import torch
from helpers import build, model_config, weights

from mmrtad.errors import InputError
from mmrtad.models.layers.widths import conv_widths
from mmrtad.models.model_file import load_detector, read_model_file, write_model_file


@pytest.fixture
def model_file(tmp_path):
    cfg = model_config("rtad_demo.py")
    cfg.backbone.init_cfg = dict(type="Pretrained", checkpoint="https://example.org/weights.pth")
    write_model_file(tmp_path / "model.pth", cfg, build().state_dict(), ["a", "b", "c"], 64, 0.4)
    return tmp_path / "model.pth"


def test_file_alone_rebuilds_the_pruned_model(fitted):
    detector, content = load_detector(fitted / "model.pth")
    assert content["widths"] == conv_widths(detector.state_dict())
    assert content["widths"] != read_model_file(fitted / "train/model.pth")["widths"]
    assert content["meta"]["dataset_meta"]["classes"] == ("striped", "spotted", "plain")
    assert content["preprocessing"]["size"] == 64
    torch.testing.assert_close(dict(detector.state_dict()), weights(fitted / "model.pth"))


def test_starting_weights_are_not_recorded(model_file):
    assert "example.org" not in repr(load_detector(model_file)[1]["architecture"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["architecture"]["neck"].update(type="math.sqrt"), "math.sqrt"),
        (lambda c: c["architecture"]["neck"].update(init_cfg={"checkpoint": "x"}), "init_cfg"),
        (lambda c: c["architecture"]["neck"].update(out_channels=10**9), "limits"),
        (lambda c: c["architecture"]["neck"].update(out_channels=20_000), "limits"),
        (lambda c: c["architecture"]["backbone"].update(depths=[90_000] * 4), "limits"),
        (lambda c: c["architecture"]["backbone"].update(depths="many"), "cannot be built"),
        (
            lambda c: c["architecture"].update(
                backbone=dict(type="TimmBackbone", architecture="local-dir:somewhere")
            ),
            "no architecture",
        ),
        (lambda c: c.update(format_version=3), "newer mmrtad"),
        (lambda c: c.pop("format"), "not an mmrtad model"),
        (lambda c: c.pop("architecture"), "damaged"),
        (lambda c: c["state_dict"].popitem(), "lack"),
        (lambda c: c["state_dict"].update(extra=torch.zeros(1)), "extra"),
    ],
)
def test_altered_file_is_refused(model_file, change, message):
    content = read_model_file(model_file)
    change(content)
    torch.save(content, model_file)
    with pytest.raises(InputError, match=message):
        load_detector(model_file)


def test_pickled_code_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"format": "mmrtad", "x": Payload()}, tmp_path / "model.pth")
    with pytest.raises(InputError, match="plain data"):
        load_detector(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_truncated_file_is_named(model_file):
    model_file.write_bytes(model_file.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"model\.pth is damaged"):
        load_detector(model_file)


def test_class_count_is_adopted_only_where_the_config_leaves_it_open():
    state = build(num_classes=5).state_dict()
    detector = build(num_classes=None)
    detector.load_state_dict(state)
    assert detector.bbox_head.num_classes == 5
    with pytest.raises(InputError, match=r"5 classes.*num_classes=7"):
        build(num_classes=7).load_state_dict(state)


def test_wider_weights_than_the_config_are_an_error():
    neck = dict(type="FPN", in_channels=[32, 48, 64], out_channels=64, num_outs=3)
    with pytest.raises(InputError, match=r"neck\.lateral_convs"):
        build().load_state_dict(build(neck=neck).state_dict())
