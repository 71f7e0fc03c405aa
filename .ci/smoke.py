"""A short train, prune, fine-tune and test with the installed package and stack."""

import json
import tempfile
from pathlib import Path

import mmrtad

# isort: split
import mmcv
import mmdet.apis
import mmengine
import torch
from mmengine.logging import HistoryBuffer

from mmrtad.commands.main import main
from mmrtad.utils.toy_data import draw_data_set

with tempfile.TemporaryDirectory() as scratch:
    data, out = Path(scratch, "data"), Path(scratch, "out")
    draw_data_set(data, {"train": 32, "val": 8}, size=64)
    schedule = ["--size=64", "--batch=8", "--epochs=25", "--keep=0.9", "--finetune-epochs=3"]
    main(["fit", f"--data={data}", f"--out={out}", "--model=rtad_demo.py", *schedule])
    config, model = str(out / "train/config.py"), str(out / "model.pth")
    main(["test", config, model, f"--work-dir={scratch}/test"])
    trained, _, tuned = json.loads((out / "metrics.json").read_text())["phases"]
    assert 0.88 <= tuned["gmacs"] / trained["gmacs"] <= 0.9 and tuned["ap50"] > 2, (trained, tuned)
    detector = mmdet.apis.init_detector(config, model, device="cpu")
    assert len(mmdet.apis.inference_detector(detector, str(data / "val/0000.jpg")).pred_instances)
    assert len(mmrtad.Detector(model, threshold=0.05)(data / "val/0000.jpg"))
    # A checkpoint as MMEngine saves one, whose logs older weights-only loaders refuse.
    state = torch.load(out / "train/model.pth", weights_only=True)["state_dict"]
    stock = {"state_dict": state, "message_hub": {"loss": HistoryBuffer([1.0], [1])}}
    torch.save(stock, start := Path(scratch, "epoch_1.pth"))
    short = ["--model=rtad_demo.py", "--size=64", "--epochs=1", "--keep=1", f"--init={start}"]
    main(["fit", f"--data={data}", f"--out={out}3", *short])
    # The paper's config, for the stock transforms.
    main(
        [
            "fit",
            f"--data={data}",
            f"--out={out}2",
            "--model=rtad_300e_ap10k.py",
            "--size=64",
            "--epochs=2",
            "--keep=1",
        ]
    )

versions = ", ".join(
    f"{module.__name__} {module.__version__}" for module in (torch, mmengine, mmcv, mmdet)
)
print(f"smoke test passed with {versions}: AP50 {tuned['ap50']:.0f}")
