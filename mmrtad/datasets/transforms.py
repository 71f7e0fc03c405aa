"""The letterbox as an mmdet transform."""

from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from PIL import Image

from mmrtad.datasets.context_source import ContextSource
from mmrtad.structures.letterbox import Letterbox
from mmrtad.survey.context import Frame, add_context, pick
from mmrtad.utils.images import read_scaled, refusing_unreadable


@TRANSFORMS.register_module()
class LetterboxResize(BaseTransform):
    """Scales and pads a test image. Boxes loaded after it stay in the original's pixels.

    With no loading step before it, it reads the file as `eval` does, at reduced size.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.context: ContextSource | None = None  # see `ContextHook`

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
        if self.context is not None:
            path = results["img_path"]
            width, height = letterbox.scaled
            frame = Frame.of(results["img"][:height, :width, ::-1])
            neighbours = self.context.frames(pick(self.context.neighbours(path, frame)))
            results["img"] = add_context(results["img"], frame, neighbours)
        results["img_shape"] = letterbox.scaled[::-1]
        results["scale_factor"] = tuple(letterbox.factors[:2].tolist())
        return results
