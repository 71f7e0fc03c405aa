"""The letterbox as an mmdet transform."""

from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from PIL import Image

from mmrtad.geometry.letterbox import Letterbox


@TRANSFORMS.register_module()
class LetterboxResize(BaseTransform):
    """For test pipelines: boxes loaded after it stay in the original picture's pixels."""

    def __init__(self, size: int) -> None:
        self.size = size

    def transform(self, results: dict) -> dict:
        picture = Image.fromarray(results["img"])
        letterbox = Letterbox(picture.size, self.size)
        results["img"] = letterbox.apply(picture)
        results["img_shape"] = letterbox.scaled[::-1]
        results["scale_factor"] = tuple(letterbox.factors[:2].tolist())
        return results
