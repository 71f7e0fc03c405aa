"""The letterbox as an mmdet transform."""

from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from PIL import Image

from mmrtad.structures.letterbox import Letterbox
from mmrtad.utils.images import read_scaled, refusing_unreadable


@TRANSFORMS.register_module()
class LetterboxResize(BaseTransform):
    """Scales and pads a test image. Boxes loaded after it stay in the original's pixels.

    With no loading step before it, it reads the file as `eval` does, at reduced size.
    """

    def __init__(self, size: int) -> None:
        self.size = size

    def transform(self, results: dict) -> dict:
        if "img" in results:
            image = Image.fromarray(results["img"])
            original = image.size
        else:
            with refusing_unreadable(results["img_path"]):
                rgb, original, _ = read_scaled(results["img_path"], self.size)
            image = Image.merge("RGB", rgb.split()[::-1])  # mmdet's images are BGR
            results["ori_shape"] = original[::-1]
        letterbox = Letterbox(original, self.size)
        results["img"] = letterbox.apply(image)
        results["img_shape"] = letterbox.scaled[::-1]
        results["scale_factor"] = tuple(letterbox.factors[:2].tolist())
        return results
