import pytest
import timm
import torch
from helpers import derived_config, random_model_file
from torch import nn

from mmrtad.deploy.network import FoldedNetwork
from mmrtad.deploy.parity import probe_image
from mmrtad.deploy.source import SourceModel


def assert_computes_as_trained(network, source):
    pixels = torch.from_numpy(probe_image(96, 128))[None]
    (boxes, scores), (right_boxes, right_scores) = network(pixels), source.trained(pixels)
    torch.testing.assert_close(boxes, right_boxes, atol=0.1, rtol=0)
    torch.testing.assert_close(scores, right_scores, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("architecture", "stem_scales"),
    [
        ("mobilenetv4_conv_small_050", True),
        ("repvgg_a0", False),
        ("mobileone_s0", False),
        ("test_nfnet", False),
    ],
)
def test_input_scale_is_folded_only_where_that_is_right(tmp_path, architecture, stem_scales):
    with torch.device("meta"):
        widths = timm.create_model(architecture, features_only=True).feature_info.channels()
    parts = dict(backbone=dict(architecture=architecture), neck=dict(in_channels=widths[2:]))
    config = derived_config(tmp_path, "rtad-fast", model=parts)
    source = SourceModel(random_model_file(tmp_path / "model.pth", config))
    network = source.folded()
    assert isinstance(network, FoldedNetwork) and network.stem_scales == stem_scales
    assert_computes_as_trained(network, source)


def test_wrong_fold_gives_way_to_the_trained_network_with_one_warning(tmp_path, monkeypatch, said):
    monkeypatch.setattr("mmrtad.deploy.folding._after_affine", lambda conv, scale, shift: conv)
    source = SourceModel(random_model_file(tmp_path / "model.pth"))
    source.folded().half()  # as a back end may
    network = source.folded()
    assert any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    assert_computes_as_trained(network, source)
    (warning,) = said()
    assert "model.pth" in warning and "unfolded" in warning
