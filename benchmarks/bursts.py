"""A model's accuracy on whole sequences, on bursts of three and on lone pictures.

python benchmarks/bursts.py missouri/val.json MODEL [MODEL ...]
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import mmrtad


def cut(labels: Path, length: int, folder: Path) -> Path:
    """Copy a COCO Camera Traps set with each burst in its own folder, out of the others' reach."""
    content = json.loads(labels.read_bytes())
    for image in content["images"]:
        source = labels.parent / image["file_name"]
        image["seq_id"] = f"{image['seq_id']}_{image['frame_num'] // length}"
        image["file_name"] = f"{image['seq_id']}/{source.name}"
        (folder / image["seq_id"]).mkdir(exist_ok=True)
        shutil.copyfile(source, folder / image["file_name"])
    (folder / labels.name).write_text(json.dumps(content), encoding="utf-8")
    return folder / labels.name


def main(labels: Path, models: list[str]) -> None:
    with tempfile.TemporaryDirectory() as bursts, tempfile.TemporaryDirectory() as lone:
        sets = labels, cut(labels, 3, Path(bursts)), cut(labels, 1, Path(lone))
        print("AP / AP50 / % of empty frames dropped: sequences, bursts of three, lone pictures")
        for model in models:
            scores = (mmrtad.evaluate(model, data=data).figures for data in sets)
            cells = ("{ap:.1f} / {ap50:.1f} / {dropped_at_95:.0f}".format(**own) for own in scores)
            print(model, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
