"""A model file, ready to be run or exported."""

from pathlib import Path

from mmrtad.deploy.network import FoldedNetwork, PixelNetwork
from mmrtad.errors import InputError
from mmrtad.models.model_file import load_detector
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.structures.sizes import DEFAULT_SIZE, STRIDE

_DEFAULT_IOU = 0.65


class SourceModel:
    def __init__(self, path: Path) -> None:
        self._detector, content = load_detector(path)
        preprocessing = content["preprocessing"]
        try:
            nms = (content["architecture"].get("test_cfg") or {}).get("nms", {})
            fields = {
                "classes": content["meta"]["dataset_meta"]["classes"],
                "size": max(2, -(-(preprocessing["size"] or DEFAULT_SIZE) // STRIDE)) * STRIDE,
                "threshold": content["threshold"],
                "nms_iou": nms.get("iou_threshold", _DEFAULT_IOU),
            }
            self.trained = PixelNetwork(self._detector, preprocessing)
        except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: its description is not whole.") from error
        self.metadata = ModelMetadata.checked(fields, path)
        self._preprocessing = preprocessing

    def folded(self) -> FoldedNetwork:
        return FoldedNetwork(self._detector, self._preprocessing)
