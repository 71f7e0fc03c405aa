"""AP50 and speed of `--tile` on 12 MP frames that are pasted together from DATA's val pictures.

The pictures keep their own pixels. They are also scored one by one, which is the AP50 to reach.
With --peer-python, SAHI runs YOLO26n on the same tiles at the same input size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

FRAME = (4000, 3000)
OVERLAP = 0.2


def write_frames(data: Path, root: Path, count: int) -> None:
    """Write `frames.json` and its frames, and `single.json` for the pictures that are in them."""
    coco = json.loads((data / "val.json").read_text())
    coco["images"].sort(key=lambda image: image["height"])  # so that the rows leave few gaps
    waiting = coco["images"]
    frames, singles, boxes = [], [], []
    for number in range(count):
        # Every nth picture, so that each frame has all shapes.
        own, frame = waiting[number::count], Image.new("RGB", FRAME, (114, 114, 114))
        x = y = row_height = 0
        for image in own:
            if x + image["width"] > FRAME[0]:
                x, y, row_height = 0, y + row_height, 0
            if y + image["height"] > FRAME[1]:
                break
            path = data / "val" / image["file_name"]
            frame.paste(Image.open(path), (x, y))
            singles.append(image | {"file_name": str(path.resolve())})
            for box in coco["annotations"]:
                if box["image_id"] == image["id"]:
                    left, top, *size = box["bbox"]
                    boxes.append(box | {"image_id": number, "bbox": [left + x, top + y, *size]})
            x, row_height = x + image["width"], max(row_height, image["height"])
        (root / "frames").mkdir(parents=True, exist_ok=True)
        frame.save(root / f"frames/{number}.jpg", quality=92)
        width, height = FRAME
        frames.append(dict(id=number, file_name=f"frames/{number}.jpg", width=width, height=height))
    (root / "frames.json").write_text(json.dumps(coco | {"images": frames, "annotations": boxes}))
    used = {image["id"] for image in singles}
    own_boxes = [box for box in coco["annotations"] if box["image_id"] in used]
    single = coco | {"images": singles, "annotations": own_boxes}
    (root / "single.json").write_text(json.dumps(single))
    print(f"{count} frames of {len(singles)} pictures, with {len(boxes)} animals")


def time_sahi(weights: str, folder: Path, tile: int, size: int) -> None:
    """Print SAHI's seconds for a frame, after a warm-up, and its number of tiles."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_prediction, get_sliced_prediction
    from sahi.slicing import get_slice_bboxes

    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=weights, image_size=size, device="cpu"
    )
    overlap = dict(overlap_height_ratio=OVERLAP, overlap_width_ratio=OVERLAP)
    slicing = dict(slice_height=tile, slice_width=tile, **overlap)
    paths = sorted(folder.iterdir())
    get_prediction(str(paths[0]), model)
    start = time.perf_counter()
    for path in paths:
        get_sliced_prediction(str(path), model, verbose=0, **slicing)
    seconds = (time.perf_counter() - start) / len(paths)
    print(json.dumps([seconds, len(get_slice_bboxes(*FRAME[::-1], **slicing))]))


def compare(args: argparse.Namespace, root: Path) -> None:
    import mmrtad
    from mmrtad.structures.tiles import tile_windows, tiled_letterbox

    def ap50(name: str, tile: int | None = None) -> float:
        return mmrtad.evaluate(args.model, data=root / name, split="all", tile=tile).ap50

    if not args.only_speed:
        single = ap50("single.json")
        print(f"One by one: AP50 {single:.1f}. Frames without tiles: {ap50('frames.json'):.1f}")
        for tile in args.tiles:
            tiled = ap50("frames.json", tile)
            print(f"Tiles of {tile}: AP50 {tiled:.1f}, {tiled / single:.0%} of that", flush=True)
    paths = sorted((root / "frames").iterdir())
    for tile in args.tiles:
        detector = mmrtad.Detector(args.model, tile=tile)
        detector(paths[:1])
        start = time.perf_counter()
        detector(paths)
        ours, size = (time.perf_counter() - start) / len(paths), detector.size
        count = len(tile_windows(tiled_letterbox(FRAME, size, tile).scaled, size))
        print(f"Tiles of {tile}: {count} at {size} px, {ours:.2f} s a frame in {detector.backend}")
        for weights in args.yolo if args.peer_python else ():
            line = [args.peer_python, __file__, "--sahi", weights, root / "frames", tile, size]
            offline = os.environ | {"YOLO_OFFLINE": "true", "CI": "true"}
            printed = subprocess.check_output([*map(str, line)], env=offline, text=True)
            theirs, count = json.loads(printed.splitlines()[-1])
            print(f"  SAHI, {weights}: {count} tiles, {theirs:.2f} s, {theirs / ours:.1f} x ours")


def main() -> None:
    if sys.argv[1:2] == ["--sahi"]:
        weights, folder, tile, size = sys.argv[2:]
        time_sahi(weights, Path(folder), int(tile), int(size))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a folder with val.json and val/")
    parser.add_argument("--frames", type=int, default=6)
    parser.add_argument("--tiles", type=int, nargs="+", default=[640])
    parser.add_argument("--only-speed", action="store_true")
    parser.add_argument("--peer-python", help="one that has SAHI and Ultralytics")
    parser.add_argument("--yolo", nargs="+", default=["yolo26n.pt"], help="the peer's model files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        write_frames(args.data, Path(root), args.frames)
        compare(args, Path(root))


if __name__ == "__main__":
    main()
