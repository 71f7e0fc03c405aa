import json
from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import STOCK, TINY, command, derived_config, random_model_file
from mmdet.structures import DetDataSample
from PIL import Image

import mmrtad
from mmrtad import evaluate, export
from mmrtad.compat.devices import has_native_bf16
from mmrtad.deploy.source import SourceModel
from mmrtad.errors import InputError
from mmrtad.inference import exporting
from mmrtad.inference.backends.pytorch import TorchBackend
from mmrtad.inference.loading import load_model
from mmrtad.inference.options import RuntimeOptions
from mmrtad.inference.predictor import Predictor, View
from mmrtad.models.model_file import load_detector
from mmrtad.structures.letterbox import Letterbox

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FAMILIES = [TINY, "rtad-fast", *STOCK, "wildlife-yolox", "yolov3-pruned", "tood-r101", "vfnet-r101"]


def patches(height, width):
    coarse = np.random.randint(256, size=(6, 6, 3), dtype="u1")
    return np.array(Image.fromarray(coarse).resize((width, height)))


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    from mmengine import init_default_scope

    init_default_scope("mmdet")
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("family")
    name = request.param
    if name.endswith("r101"):
        small = dict(
            backbone=dict(depth=18, base_channels=8),
            neck=dict(in_channels=[8, 16, 32, 64], out_channels=64),
            bbox_head=dict(in_channels=64, feat_channels=64),
        )
        name = derived_config(folder, name, model=small)
    export(random_model_file(folder / "model.pth", name), out=folder / "model.onnx")
    return folder


def test_bare_runtime_takes_any_batch_and_shape(family):
    graph = onnx.load(family / "model.onnx")
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""}
    assert "BatchNormalization" not in {node.op_type for node in graph.graph.node}
    session = onnxruntime.InferenceSession(family / "model.onnx")
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["mmrtad"])
    assert (metadata["classes"], metadata["preprocessing"]["pad_value"]) == (["a", "b", "c"], 114)
    for batch, height, width in ((3, 96, 160), (1, 224, 32)):
        pixels = np.stack([patches(height, width) for _ in range(batch)])
        expected = SourceModel(family / "model.pth").trained(torch.from_numpy(pixels))
        boxes, scores = session.run(None, {"pixels": pixels})
        np.testing.assert_allclose(boxes, expected[0], atol=0.5, rtol=1e-3)
        np.testing.assert_allclose(scores.max(-1), expected[1].amax(-1), atol=2e-3)


@torch.no_grad()
def test_best_detections_are_those_of_the_mmdet_head(family):
    """In validation and in `detect`."""
    image = patches(96, 128)
    detector, _ = load_detector(family / "model.pth")
    shape = {"ori_shape": (96, 128), "img_shape": (96, 128), "scale_factor": (1.0, 1.0)}
    bgr = torch.from_numpy(image).flip(2).permute(2, 0, 1)
    batch = {"inputs": [bgr], "data_samples": [DetDataSample(metainfo=shape)]}
    inputs, samples = map(detector.data_preprocessor(batch).get, batch)
    (stock,) = detector.bbox_head.predict(detector.extract_feat(inputs), samples)
    stock.bboxes = torch.minimum(stock.bboxes.clamp(min=0), torch.tensor([128, 96] * 2))
    stock = stock[(stock.bboxes[:, 2:] > stock.bboxes[:, :2]).all(dim=1)]  # within the picture

    validated = detector.test_step(batch)[0].pred_instances
    engine, metadata = load_model(family / "model.onnx", RuntimeOptions(precision="fp32", size=128))
    found = Predictor(engine, metadata, 0.001)(View(image, Letterbox((128, 96), 128), None))
    for boxes, scores in ((validated.bboxes, validated.scores), (found.boxes, found.scores)):
        assert len(scores) >= 3
        np.testing.assert_allclose(scores[:3], stock.scores[:3], atol=1e-3)
        np.testing.assert_allclose(boxes[0], stock.bboxes[0], atol=0.5)


@pytest.mark.parametrize("phase", ["train", "finetune"], ids=["unpruned", "pruned"])
def test_back_ends_agree_on_boxes_and_ap(fitted, drawn, tmp_path, phase):
    model = fitted / phase / "model.pth"
    for name in ("m.onnx", "é 模型.xml"):
        command("export", model, "--out", tmp_path / name)
    scene = Image.open(drawn / "val/0001.jpg")
    images = [np.array(scene.resize(size)) for size in ((400, 300), (211, 377), (90, 33))]
    expected = mmrtad.Detector(model, backend="torch", threshold=0.01)(images)
    reference = evaluate(model, data=drawn, backend="torch").figures
    assert reference["backend"] == "torch" and all(expected)
    for path, backend in (
        (model, "auto"),
        (tmp_path / "m.onnx", "onnxruntime"),
        (tmp_path / "m.onnx", "openvino"),
        (tmp_path / "é 模型.xml", "auto"),
    ):
        detector = mmrtad.Detector(
            path, backend=backend, threshold=0.01, device="cpu", precision="fp32"
        )
        assert detector.classes == ("striped", "spotted", "plain")
        for image, own in zip(images, expected, strict=True):
            np.testing.assert_allclose(detector(image).boxes[:3], own.boxes[:3], atol=1)
        scores = evaluate(path, data=drawn, backend=backend, precision="fp32").figures
        assert scores["ap"] == pytest.approx(reference["ap"], abs=0.3)


@pytest.mark.skipif(not has_native_bf16(torch.device("cpu")), reason="the default is fp32 here")
def test_default_precision_keeps_boxes_in_place_at_the_far_end_of_a_panorama(family):
    image = patches(64, 4096)
    exact, own = (
        load_model(family / "model.onnx", RuntimeOptions(precision=precision))[0](image, True)[0]
        for precision in ("fp32", "auto")
    )
    exact, own = (boxes[:, ::2].mean(axis=1) for boxes in (exact, own))
    assert np.median(np.abs(own - exact)[exact > 2048]) < 2  # bf16 coordinates would give 4 px


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_finite_on_flat_and_infrared_frames(fitted, dtype):
    grey = patches(64, 96)[..., :1].repeat(3, axis=2)
    frames = torch.from_numpy(np.stack([0 * grey, 0 * grey + 255, grey // 8, grey]))
    source = SourceModel(fitted / "model.pth")
    boxes, scores = source.folded().to(dtype)(frames)
    assert boxes.isfinite().all() and boxes.dtype == torch.float32
    torch.testing.assert_close(scores, source.trained(frames)[1], atol=0.05, rtol=0)


def test_pictures_that_wait_together_each_get_their_own_answer(fitted):
    source = SourceModel(fitted / "model.pth")
    backend = TorchBackend(source.folded(), torch.device("cpu"))
    images = [patches(64, 32 * (1 + i % 2)) for i in range(24)]
    expected = [backend(image, True)[1] for image in images]
    backend.streams, backend._answer = 4, Mock(wraps=backend._answer)
    answers = Predictor(backend, source.metadata, 0).map(lambda p: backend(p, False)[1], images)
    for answer, own in zip(answers, expected, strict=True):
        np.testing.assert_allclose(answer, own, atol=1e-5)
    sizes = [len(call.args[0]) for call in backend._answer.call_args_list]  # before any padding
    assert sum(sizes) == 24 and max(sizes) <= 4


@cuda
def test_fp16_graphs_score_as_fp32(fitted, drawn):
    half = evaluate(fitted / "model.pth", data=drawn, device="cuda", precision="half").figures
    assert half["ap"] == pytest.approx(
        evaluate(fitted / "model.pth", data=drawn, backend="torch").figures["ap"], abs=0.3
    )


def test_export_that_differs_from_pytorch_is_not_written(tmp_path, monkeypatch):
    convert = torch.onnx.export

    def convert_wrongly(network, *args, **options):
        network.mean.data += 40
        convert(network, *args, **options)

    monkeypatch.setattr(torch.onnx, "export", convert_wrongly)
    with pytest.raises(InputError, match="differ from PyTorch"):
        export(random_model_file(tmp_path / "model.pth"), out=tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()
    assert mmrtad.Detector(tmp_path / "model.pth", device="cpu").backend == "torch"
    with pytest.raises(InputError, match="differ from PyTorch"):
        mmrtad.Detector(tmp_path / "model.pth", backend="openvino")


def test_int8_is_measured_and_refused_if_it_loses_too_much(fitted, drawn, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "MAX_INT8_LOSS", 100)
    figures = export(fitted / "model.pth", out=tmp_path / "m.onnx", int8=True, data=drawn)
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    assert evaluate(tmp_path / "m.onnx", data=drawn).ap == pytest.approx(figures.int8_ap)
    assert figures.ap == pytest.approx(
        evaluate(fitted / "model.pth", data=drawn, backend="torch").figures["ap"], abs=0.01
    )
    monkeypatch.setattr(exporting, "MAX_INT8_LOSS", figures.ap - figures.int8_ap - 0.01)
    with pytest.raises(InputError, match="nothing was written"):
        export(fitted / "model.pth", out=tmp_path / "m.xml", int8=True, data=drawn)
    assert not list(tmp_path.glob("m.[xb]*"))


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_foreign_and_damaged_exports_are_named(exported, tmp_path, backend):
    def refused(message):
        with pytest.raises(InputError, match=message):
            mmrtad.Detector(tmp_path / "m.onnx", backend=backend)

    (tmp_path / "m.onnx").write_bytes(exported.read_bytes()[:3000])
    refused("damaged")
    graph = onnx.load(exported)
    metadata = json.loads(graph.metadata_props[0].value)
    for change, message in (({"format_version": 99}, "newer"), ({"size": 10**6}, "not valid")):
        graph.metadata_props[0].value = json.dumps(metadata | change)
        onnx.save(graph, tmp_path / "m.onnx")
        refused(message)
    del graph.metadata_props[:]
    onnx.save(graph, tmp_path / "m.onnx")
    refused("no class names")
