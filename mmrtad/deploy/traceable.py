"""Forms of mmdet's layers in which a trace takes no size for a constant, and no compiled op."""

from mmcv.ops import DeformConv2d
from mmdet.models import TOODHead
from torch import Tensor, nn

from mmrtad.compat.deformable import deform_conv2d


class _TOODHead(TOODHead):
    """mmdet's repeats its anchors for the batch in a Python loop."""

    def forward(self, feats: tuple[Tensor, ...]) -> tuple:
        self._batch = feats[0].shape[0]
        return super().forward(feats)

    def anchor_center(self, anchors: Tensor) -> Tensor:
        once = anchors[: anchors.shape[0] // int(self._batch)]
        return super().anchor_center(once).repeat(self._batch, 1)

    def deform_sampling(self, feat: Tensor, offset: Tensor) -> Tensor:
        return deform_conv2d(feat, offset, feat.new_ones(4, 1, 1, 1), groups=4)


class _DeformConv2d(DeformConv2d):
    """mmcv's pads a map that is smaller than the kernel, in a Python branch."""

    def forward(self, x: Tensor, offset: Tensor) -> Tensor:
        steps = self.stride, self.padding, self.dilation
        return deform_conv2d(x, offset, self.weight, *steps, self.groups)


_FORMS: dict[type, type] = {TOODHead: _TOODHead, DeformConv2d: _DeformConv2d}


def make_traceable(network: nn.Module) -> None:
    """Give each layer that has a traceable form that form, in place."""
    for module in network.modules():
        module.__class__ = _FORMS.get(type(module), type(module))
