"""Starting from checkpoints in OpenMMLab's layout, made by stock mmdet and served locally."""

import os
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import mmcv
import numpy as np
import pytest
import torch
from helpers import MMDET, command, derived_config, lively, tiny_fit, weights
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.logging import HistoryBuffer
from stock_detectors import stock_config

from mmrtad import Detector, export
from mmrtad.compat.checkpoints import load_without_objects
from mmrtad.compat.downloads import fetch
from mmrtad.errors import InputError
from mmrtad.labels.loading import load_json
from mmrtad.models.model_file import build_detector
from mmrtad.models.stock_weights import match_weights, read_checkpoint
from mmrtad.training.checkpoint_content import content_from_config
from mmrtad.training.configs import load_config

CLASSES = ("zebra", "plain", "cow", "bear")
IMAGES = np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype=np.uint8)
NARROW = dict(
    backbone=dict(widen_factor=0.25),
    neck=dict(in_channels=[64, 128, 256], out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64),
)
PUBLISHED = {
    "rtmdet-s": "rtmdet/rtmdet_s_8xb32-300e_coco.py",
    "rtmdet-m": "rtmdet/rtmdet_m_8xb32-300e_coco.py",
    "yolox-s": "yolox/yolox_s_8xb8-300e_coco.py",
    "yolov3": "yolo/yolov3_d53_8xb8-ms-608-273e_coco.py",
    "tood-r101": "tood/tood_r101_fpn_ms-2x_coco.py",
    "vfnet-r101": "vfnet/vfnet_r101_fpn_ms-2x_coco.py",
}


@torch.no_grad()
def save_stock(model, path):
    """An untrained detector whose norms have seen data, saved as MMEngine saves one."""
    model.bbox_head.num_classes = len(CLASSES)
    detector = lively(MODELS.build(model))
    for layer in detector.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum, layer.training = 1.0, True
    images = list(torch.from_numpy(IMAGES).permute(0, 3, 1, 2))
    for predictor in getattr(detector.bbox_head, "rtm_reg", ()):
        predictor.bias += 0 if detector.bbox_head.exp_on_reg else 2  # so that boxes have a size
    detector(detector.data_preprocessor({"inputs": images})["inputs"])
    metadata = dict(dataset_meta=dict(CLASSES=CLASSES), cfg="model = dict()")
    logs = dict(log_scalars=dict(loss=HistoryBuffer([1.0], [1])))
    torch.save(dict(meta=metadata, state_dict=detector.state_dict(), message_hub=logs), path)
    return detector.eval()


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    import mmdet.utils

    mmdet.utils.register_all_modules()
    save_stock(stock_config("rtmdet").model, path := tmp_path_factory.mktemp("stock") / "n.pth")
    return path


@pytest.fixture
def server(narrow, tmp_path, monkeypatch):
    """Serves `narrow` under any name, and only half of it under one with `cut`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = narrow.read_bytes()
            requests.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if "cut" in self.path else content)

    requests = []
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{http.server_port}", requests
        http.shutdown()


@torch.no_grad()
def predict(detector, image):
    shape = image.shape[:2]
    sample = DetDataSample(metainfo=dict(img_shape=shape, ori_shape=shape, scale_factor=(1, 1)))
    batch = dict(inputs=[torch.from_numpy(image).permute(2, 0, 1)], data_samples=[sample])
    return detector.test_step(batch)[0].pred_instances


@pytest.mark.parametrize("name", ["rtmdet-s", "rtmdet-m", "yolox-s"])
def test_stock_checkpoint_gives_stock_boxes(name, tmp_path):
    changes = {} if name == "rtmdet-s" else NARROW
    cfg = Config.fromfile(MMDET / "configs" / PUBLISHED[name])
    cfg.merge_from_dict(dict(model=changes))
    stock = save_stock(cfg.model, tmp_path / "stock.pth").double()
    config = derived_config(tmp_path, name, model=changes)
    content = content_from_config(config, tmp_path / "stock.pth")
    ours = build_detector(content["architecture"], content["state_dict"]).double()
    for detector in (stock, ours):  # so that only a real difference shows
        detector.backbone.register_forward_pre_hook(lambda _, args: (args[0].double(),))
    image = IMAGES[0]
    expected, found = (predict(detector, image)[:5] for detector in (stock, ours))
    assert len(expected) == 5 and content["meta"]["dataset_meta"]["classes"] == CLASSES
    inside = expected.bboxes.double().clamp(0, 64)  # stock YOLOX does not clip
    torch.testing.assert_close(found.bboxes.double(), inside, atol=1e-4, rtol=0)
    assert found.labels.tolist() == expected.labels.tolist()


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_baseline_is_the_network_that_mmdet_publishes_weights_for(name):
    ours, path = load_config(name), MMDET / "configs" / PUBLISHED[name]
    listed = (path.parent / "metafile.yml").read_text().partition(f"{path.name}\n")[2]
    assert listed.partition("Weights: ")[2].startswith(ours.published.checkpoint + "\n")
    ours.merge_from_dict(dict(model=ours.published.get("model", {})))
    stock = Config.fromfile(path).model
    for key, default in dict(mean=[0, 0, 0], std=[1, 1, 1], bgr_to_rgb=False).items():
        assert ours.model.data_preprocessor[key] == stock.data_preprocessor.get(key, default)
    if name.startswith("rtmdet"):  # the test above has them
        return
    with torch.device("meta"):
        state = MODELS.build(stock).state_dict()
        assert not match_weights(build_detector(ours.model), state, "stock").fresh


def test_coco_weights_are_fetched_once_and_fine_tuned(
    server, narrow, drawn, tmp_path, said, monkeypatch
):
    address, requests = server
    for slow in ("_rows", "write_comparison"):
        monkeypatch.setattr(f"mmrtad.training.compare.{slow}", lambda *arguments: None)
    changes = dict(
        model=NARROW,
        published=dict(checkpoint=f"{address}/rtmdet-0123abcd.pth"),
        optim_wrapper=dict(optimizer=dict(lr=1e-9)),
    )
    config, out = derived_config(tmp_path, "rtmdet-s", **changes), tmp_path / "out"
    command(
        "compare",
        "--data",
        drawn,
        "--out",
        out,
        "--models",
        config,
        "--weights=coco",
        "--size=64",
        "--epochs=1",
        "--device=cpu",
    )
    assert len(requests) == 1 and load_json(out / "config/seed0/metrics.json")["start"] == "COCO"
    assert any(re.search(r"matches (\d{3}) of the network's \1 tensors\.", line) for line in said())
    saved = torch.load(out / "config/seed0/model.pth", weights_only=True)
    stock, tuned = weights(narrow), saved["state_dict"]
    assert saved["preprocessing"]["channel_order"] == "BGR"
    torch.testing.assert_close(
        tuned["neck.out_convs.0.conv.weight"], stock["neck.out_convs.0.conv.weight"]
    )
    rows, stock_rows = (
        tuned["bbox_head.classify.predictors.0.weight"],
        stock["bbox_head.rtm_cls.0.weight"],
    )
    assert len(rows) == 3
    torch.testing.assert_close(rows[2], stock_rows[1])  # "plain"


def test_init_takes_a_stock_checkpoint_and_names_what_starts_afresh(narrow, drawn, tmp_path, said):
    model = NARROW | dict(bbox_head=dict(NARROW["bbox_head"], stacked_convs=3))
    config = derived_config(tmp_path, "rtmdet-s", model=model)
    assert (
        tiny_fit(drawn, tmp_path / "out", model=config, init=narrow, batch=32)["start"]
        == "checkpoint"
    )
    assert any("of bbox_head.classify, bbox_head.locate" in line for line in said())
    with pytest.raises(InputError, match="give the config that it was trained with"):
        export(narrow, config=config, out=tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(), r"matches \d+ of the network's \d+ tensors.*another network"),
        (dict(model=None), "name its network in --model"),
        (dict(init=None, weights="coco"), "No COCO weights are known for rtad_demo"),
    ],
)
def test_a_start_that_cannot_be_had_is_refused(narrow, drawn, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        tiny_fit(drawn, tmp_path / "out", **dict(init=narrow) | options)
    assert not (tmp_path / "out").exists()


def test_a_download_that_breaks_off_leaves_nothing(server, tmp_path):
    address, _ = server
    with pytest.raises(InputError, match=r"could not be downloaded \(it broke off"):
        fetch(f"{address}/cut.pth")
    assert not [path for path in tmp_path.rglob("*.pth*") if path.suffix != ".lock"]
    assert fetch(f"{address}/a/model.pth") != fetch(f"{address}/b/model.pth")


@pytest.mark.parametrize("is_zip", [True, False])
def test_no_code_runs_from_a_checkpoint(narrow, tmp_path, is_zip):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path, content = tmp_path / "bad.pth", dict(state_dict=dict(a=torch.ones(2)), meta=Payload())
    torch.save(content, path, _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InputError, match="not a plain checkpoint"):
        read_checkpoint(str(path))
    assert load_without_objects(path)["state_dict"]["a"].tolist() == [1, 1]  # as on older torch
    assert not (tmp_path / "ran").exists()
    torch.testing.assert_close(load_without_objects(narrow)["state_dict"], weights(narrow))


def test_retinanet_is_exported_from_its_config_and_checkpoint(drawn, tmp_path):
    cfg = stock_config("retinanet")
    cfg.model.backbone.norm_eval = False
    stock = save_stock(cfg.model, tmp_path / "epoch_1.pth")
    cfg.dump(config := tmp_path / "retinanet.py")
    command(
        "export",
        tmp_path / "epoch_1.pth",
        "--config",
        config,
        "--size=64",
        "--out",
        tmp_path / "r.onnx",
    )
    image = IMAGES[0]
    mmcv.imwrite(image, str(tmp_path / "image.png"))
    found = Detector(tmp_path / "r.onnx", threshold=0.05, precision="fp32")(tmp_path / "image.png")
    expected = predict(stock, image)
    np.testing.assert_allclose(found.boxes[0], expected.bboxes[0], atol=0.01)
    np.testing.assert_allclose(found.scores[0], expected.scores[0], atol=1e-4)
    stock_config("faster-rcnn").dump(config)
    with pytest.raises(InputError, match="single-stage"):
        export(tmp_path / "epoch_1.pth", config=str(config), out=tmp_path / "f.onnx")
