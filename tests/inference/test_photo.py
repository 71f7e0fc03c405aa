"""Public detectors: tiny untrained ones against transformers' own code, and the real one once."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import command
from hypothesis import given
from hypothesis import strategies as st
from media_files import detect, noise, write_video
from PIL import Image
from safetensors.torch import load_file, save_file

import mmrtad
from mmrtad.deploy.parity import probe_image
from mmrtad.errors import InputError
from mmrtad.inference.job.records import Animal, Record
from mmrtad.inference.job.writers import megadetector_json
from mmrtad.inference.loading import load_model
from mmrtad.inference.options import RuntimeOptions
from mmrtad.inference.photo.metadata import PhotoMetadata
from mmrtad.inference.photo.unpadded import UnpaddedBackend
from mmrtad.labels.reading import read_labels
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata

transformers = pytest.importorskip("transformers")

NAMES = ["N/A", "person", "cow", "truck", "bench", "elephant"]
QUICK = "--size", 64, "--threshold", 0.05, "--backend", "torch"


def save_detector(folder, kind="Detr", **preprocessing):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    sizes = dict(layers=1, ffn_dim=16, attention_heads=2)
    config = getattr(transformers, f"{kind}Config")(
        backbone_config=backbone,
        d_model=16,
        num_queries=5,
        id2label=dict(enumerate(NAMES)),
        init_std=0.3,
        **{f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()},
    )
    model = getattr(transformers, f"{kind}ForObjectDetection")(config).eval()
    model.save_pretrained(folder)
    transformers.DetrImageProcessor(**preprocessing).save_pretrained(folder)
    return model


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    save_detector(folder := tmp_path_factory.mktemp("tiny"))
    return folder


def reference(model, folder, image, **options):
    """The logits, and the boxes in pixels, by transformers' own preprocessing."""
    processor = transformers.DetrImageProcessor.from_pretrained(folder)
    with torch.no_grad():
        outputs = model(**processor(image, return_tensors="pt", **options))
    centres, sizes = np.split(outputs.pred_boxes[0].numpy() * np.tile(image.size, 2), 2, axis=1)
    return outputs.logits[0], np.hstack([centres - sizes / 2, centres + sizes / 2])


@pytest.mark.parametrize("backend", ["torch", "openvino"])
def test_it_gives_transformers_boxes_and_the_summed_probabilities(tmp_path, backend):
    model, image = save_detector(tmp_path), Image.fromarray(probe_image(75, 128))
    logits, expected = reference(model, tmp_path, image, do_resize=False)
    _, person, cow, truck, _, elephant, _ = logits.softmax(1).T.numpy()
    run, metadata = load_model(tmp_path, RuntimeOptions(backend=backend, device="cpu"))
    boxes, scores = run(Letterbox(image.size, 128).apply(image), True)
    assert metadata.threshold == 0.95
    assert run.name == backend and metadata.classes == ("animal", "person", "vehicle")
    np.testing.assert_allclose(boxes, expected, atol=0.01)
    np.testing.assert_allclose(scores.T, [cow + elephant, person, truck], atol=1e-4)


def test_a_detector_with_sigmoids_and_a_square_input(tmp_path):
    square = dict(size=dict(height=96, width=96), do_normalize=False)
    model = save_detector(tmp_path, "ConditionalDetr", **square)
    image = Image.fromarray(probe_image(50, 96))
    logits, expected = reference(model, tmp_path, image)
    run, metadata = load_model(tmp_path, RuntimeOptions(backend="torch", device="cpu"))
    boxes, scores = run(Letterbox(image.size, metadata.size).apply(image), True)
    np.testing.assert_allclose(boxes, expected, atol=0.1)
    np.testing.assert_allclose(scores[:, 0], logits.sigmoid()[:, [2, 5]].amax(1), atol=2e-3)


@given(st.integers(1, 300), st.integers(1, 300))
def test_the_network_sees_no_padding(width, height):
    class Spy:
        name, streams = "spy", 1

        def __call__(self, pixels, alone):
            return pixels

    letterbox, image = Letterbox((width, height), 128), Image.new("RGB", (width, height), "red")
    seen = UnpaddedBackend(Spy(), square=False)(letterbox.apply(image), True)
    assert seen.shape[1::-1] == tuple(max(32, side) for side in letterbox.scaled)


def test_species_folders_become_labels_by_the_command_that_the_refusal_names(
    tiny, tmp_path, capsys
):
    photos = tmp_path / "my photos"
    for index, pixels in enumerate(noise(6)):
        (folder := photos / ("Deer", "Fox")[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.jpg")
    (photos / "Fox/cut.jpg").write_bytes((photos / "Fox/1.jpg").read_bytes()[:900])
    write_video(photos / "Fox/clip.mp4", noise(12))
    with pytest.raises(InputError) as refusal:
        mmrtad.fit(data=photos, out=tmp_path / "run")
    words = shlex.split(re.search("`mmrtad (.*)`", str(refusal.value))[1])
    assert words[:2] == ["detect", "photo"]
    for _ in range(2):
        command("detect", tiny, *words[2:], *QUICK)
    printed = capsys.readouterr().out
    assert "7 of them done earlier" in printed and "For a fixed camera, use trap" in printed
    results = {e["file"]: e for e in json.loads((photos / "results.json").read_text())["images"]}
    assert results["Fox/cut.jpg"]["failure"] and results["Fox/clip.mp4"]["frames_processed"]
    summary = mmrtad.check(photos)
    assert summary.classes == ["Deer", "Fox"] and summary.images == 6
    assert "model-labelled" in str(summary)
    scored = mmrtad.evaluate(tiny, data=photos, size=64, backend="torch", split="all")
    assert scored.per_class["animal"] > 50  # against its own boxes


def test_other_weights_are_another_job(tiny, tmp_path, capsys):
    model = shutil.copytree(tiny, tmp_path / "model")
    Image.fromarray(noise(1)[0]).save(tmp_path / "a.jpg")
    detect(model, tmp_path / "a.jpg", tmp_path / "r.json", *QUICK)
    weights = load_file(tiny / "model.safetensors")
    weights["class_labels_classifier.bias"] += 1
    save_file(weights, model / "model.safetensors")
    with pytest.raises(SystemExit):
        detect(model, tmp_path / "a.jpg", tmp_path / "r.json", *QUICK)
    assert "another model" in capsys.readouterr().err


def test_doubtful_boxes_in_a_herd_are_ignored_and_a_miss_is_not_an_empty_frame(tmp_path):
    scores = {"herd": [0.99, 0.98, 0.97, 0.96, 0.9, 0.5, 0.3], "lone": [0.6, 0.3]}
    scores |= {"faint": [0.3], "missed": []}
    records = []
    (tmp_path / "gnu").mkdir()
    for (name, own), pixels in zip(scores.items(), noise(4), strict=True):
        Image.fromarray(pixels).save(tmp_path / (name := f"gnu/{name}.jpg"))
        animals = [Animal([i / 8, 0, 0.1, 0.5], [(0, s)], None) for i, s in enumerate(own)]
        records.append(Record(name, size=(64, 48), animals=animals))

    def ignored(records, metadata):
        (tmp_path / "r.json").write_text("".join(megadetector_json(records, metadata, "m")))
        return {Path(i.path).stem: i.ignored.tolist() for i in read_labels(tmp_path).images()}

    expected = {"herd": [False] * 4 + [True] * 2, "lone": [False]}
    assert ignored(records, PhotoMetadata(threshold=0.95)) == expected
    # Like `trap`, this one calls no lone picture empty, and lists a box for review in any case.
    with_context = ModelMetadata(("animal",), 64, 0.5, 0.65, context=True)
    assert ignored(records[2:], with_context) == {"faint": [False]}


def edit_config(folder, **changes):
    settings = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(settings | changes))


def bring_own_code(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    classes = dict.fromkeys(("AutoConfig", "AutoModelForObjectDetection"), "own.Model")
    edit_config(folder, model_type="own", auto_map=classes)


def keep_only_a_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def lose_a_tensor(folder):
    weights = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
    del weights["class_labels_classifier.bias"]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (bring_own_code, "not an object detector that transformers itself has"),
        (keep_only_a_pickle, "holds no model.safetensors"),
        (lose_a_tensor, "lack class_labels_classifier.bias"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "is damaged"),
        (lambda folder: edit_config(folder, id2label=dict(enumerate("uvwxyz"))), "but u, v"),
    ],
)
def test_a_folder_that_cannot_be_used_says_why(tiny, tmp_path, spoil, message):
    spoil(folder := shutil.copytree(tiny, tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        mmrtad.Detector(folder, backend="torch")
    assert not (folder / "ran").exists()


def test_offline_it_names_what_to_download(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    wanted = r"huggingface.co/some/detector/tree/main; .*model.safetensors in a folder"
    with pytest.raises(InputError, match=wanted):
        mmrtad.Detector("hf:some/detector")


def test_it_is_not_exported_or_trained_from(tiny, tmp_path):
    for model in ("photo", "hf:some/detector", tiny):
        with pytest.raises(InputError, match="can only detect"):
            mmrtad.export(model, out=tmp_path / "m.onnx")
        for option in ("init", "teacher"):
            with pytest.raises(InputError, match=f"--{option} .* can only detect"):
                mmrtad.fit(data=tmp_path, out=tmp_path / "run", **{option: model})


def test_the_real_one_finds_raccoons_though_coco_has_none(real_data):
    images = read_labels(real_data / "samples/voc").images()[:2]
    found = mmrtad.Detector("photo", backend="torch", threshold=0.5)(
        [image.path for image in images]
    )
    for image, own in zip(images, found, strict=True):
        best = own.boxes[own.labels == own.names.index("animal")][0]
        error = np.abs(image.boxes - best).max(axis=1).min()
        assert error < 0.15 * max(image.width, image.height)
