"""mmdet's Darknet-53 at any width, without the stages that no output needs."""

from collections.abc import Sequence
from typing import Any

from mmcv.cnn import ConvModule
from mmdet.models import Darknet
from mmdet.registry import MODELS

_STEM_WIDTH = 32


@MODELS.register_module()
class ScalableDarknet(Darknet):
    """Darknet-53 with its widths scaled by `widen_factor`.

    Its keys are Darknet's, so the same pretrained weights load at full width.
    """

    def __init__(
        self, widen_factor: float = 1.0, out_indices: Sequence[int] = (3, 4, 5), **options: Any
    ) -> None:
        depths, pairs = (part[: max(out_indices)] for part in Darknet.arch_settings[53])
        widths = [tuple(round(width * widen_factor) for width in pair) for pair in pairs]
        self.arch_settings = {53: (depths, widths)}
        super().__init__(out_indices=out_indices, **{"norm_eval": False, **options})
        if widths[0][0] != _STEM_WIDTH:
            stem: Any = self.conv1  # type: ignore[has-type]
            layers = {"norm_cfg": stem.norm_cfg, "act_cfg": stem.act_cfg}
            self.conv1 = ConvModule(3, widths[0][0], 3, padding=1, **layers)
