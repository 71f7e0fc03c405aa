import pytest
import torch
from helpers import python
from mmengine.logging import HistoryBuffer

from mmrtad.compat.checkpoints import load_plain


@pytest.mark.parametrize(
    "imports",
    [
        "mmrtad, mmdet.apis",
        "mmdet, mmrtad, mmdet.apis",
        "mmrtad.pruning.hook",
        "mmrtad.training.fit",
    ],
)
def test_components_register_in_any_import_order(imports):
    script = f"import {imports}; from mmdet.registry import MODELS, HOOKS;"
    script += "print('LSKNet' in MODELS, 'HistoryHook' in HOOKS)"
    assert python("-c", script).stdout.split() == ["True", "True"]


def test_nms_works_and_other_missing_ops_are_named():
    from mmcv import _ext, ops

    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]])
    assert ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5)[1].tolist() == [1, 2]
    # The first two have an IoU of 9/11, or of 10/12 when pixels are counted inclusively.
    kept = (ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.825, offset)[1] for offset in (0, 1))
    assert list(map(len, kept)) == [3, 2]
    if _ext.__spec__.loader is None:
        with pytest.raises(NotImplementedError, match="roi_pool_forward"):
            ops.roi_pool(torch.zeros(1, 1, 8, 8), torch.zeros(1, 5), 2)


@pytest.mark.parametrize(("aligned", "expected"), [(True, [1.5, 3.5]), (False, [2, 4])])
def test_roi_align_samples_the_middle_of_each_bin(aligned, expected):
    from mmcv.ops import RoIAlign

    columns, box = torch.arange(8.0).expand(1, 1, 8, 8), torch.tensor([[0.0, 2, 2, 10, 10]])
    pooled = RoIAlign(2, spatial_scale=0.5, aligned=aligned)(columns, box)
    assert pooled[0, 0].tolist() == [expected] * 2


def test_focal_loss_that_mmdet_takes_on_a_gpu_equals_the_one_for_a_cpu():
    from mmcv import _ext
    from mmdet.models.losses.focal_loss import FocalLoss, sigmoid_focal_loss

    if _ext.__spec__.loader is not None:
        pytest.skip("the compiled op runs only on a GPU")
    logits, labels = torch.randn(9, 3), torch.arange(9) % 4
    expected = FocalLoss(gamma=1.5, alpha=0.4)(logits, labels)
    torch.testing.assert_close(sigmoid_focal_loss(logits, labels, None, 1.5, 0.4), expected)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="older torch does not load weights only")
def test_mmengine_checkpoints_load_but_getattr_reaches_nothing_else(tmp_path):
    class Payload:
        def __reduce__(self):
            return getattr, (HistoryBuffer, "__init__")

    torch.save({"log": HistoryBuffer([1.0, 3.0], [1, 1])}, tmp_path / "stock.pth")
    assert torch.load(tmp_path / "stock.pth", weights_only=True)["log"].mean() == 2
    with torch.serialization.safe_globals([HistoryBuffer]):  # as in OneDL's MMEngine
        pass
    assert load_plain(tmp_path / "stock.pth")["log"].mean() == 2
    torch.save(Payload(), tmp_path / "other.pth")
    with pytest.raises(RuntimeError, match="not allowed"):
        torch.load(tmp_path / "other.pth", weights_only=True)
