import pytest
import torch
import torch.nn.functional as F
from helpers import PAPER, TINY, build, lively
from hypothesis import given
from hypothesis import strategies as st
from mmcv.cnn import ConvWS2d
from mmengine.analysis import FlopAnalyzer
from stock_detectors import random_masks
from torch import nn

from mmrtad.pruning.selection import full_masks, live_widths, remove_channels, smallest_fraction
from mmrtad.pruning.surgery import Masking, cut
from mmrtad.pruning.tracing import trace


def assert_masked_equals_cut(network, images):
    graph = trace(network, images[:1])
    masks = random_masks(graph)
    with torch.no_grad():
        whole = network.eval()(images)
        Masking(graph, masks, images.device)
        masked = network(images)
        cut(network, graph, masks)
        torch.testing.assert_close(network(images), masked, rtol=1e-7, atol=1e-7)
    if masks:
        with pytest.raises(AssertionError):
            torch.testing.assert_close(whole, masked, rtol=1e-7, atol=1e-7)
    assert trace(network, images[:1]).macs() == graph.macs(live_widths(masks))
    return graph


def settled(network, images):
    """With BatchNorm statistics of these pictures, or deep stock networks fade to their biases."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(images)
    return network


@pytest.mark.parametrize("name", [PAPER, "rtmdet-s", "yolox-s"])
def test_masked_and_cut_detectors_agree(name):
    images = torch.randn(2, 3, 64, 64).double()
    detector = settled(lively(build(name, num_classes=1)).double(), images)
    graph = assert_masked_equals_cut(detector, images)
    assert smallest_fraction(graph, graph.macs) < 0.15
    assert FlopAnalyzer(detector, images[:1]).total() == trace(detector, images[:1]).macs()


@given(st.integers(0, 999))
def test_masked_and_cut_agree_for_any_masks(seed):
    torch.manual_seed(seed)
    assert_masked_equals_cut(lively(build(TINY)).double(), torch.randn(1, 3, 64, 32).double())


def test_shared_convs_stay_one_object_with_one_mask():
    detector = build("rtmdet-s")
    graph = assert_masked_equals_cut(
        settled(detector.double(), images := torch.randn(2, 3, 64, 64).double()), images
    )
    levels = detector.bbox_head.cls_convs
    assert levels[0][0].conv is levels[1][0].conv is levels[2][0].conv
    outputs = {layer.module: layer.outputs for layer in graph.layers}
    assert outputs[levels[0][0].bn] == outputs[levels[1][0].bn] == outputs[levels[2][0].bn]


class Wired(nn.Module):
    def __init__(self, wiring, width=16):
        super().__init__()
        self.a, self.b, self.wide = nn.Conv2d(3, 16, 1), nn.Conv2d(3, 16, 1), nn.Conv2d(3, 32, 1)
        self.shared, self.out = nn.Conv2d(16, 16, 1), nn.Conv2d(width, 2, 1)
        self.depthwise, self.grouped = (
            nn.Conv2d(32, 32, 3, groups=32),
            nn.Conv2d(16, 16, 1, groups=2),
        )
        self.norm, self.linear = nn.GroupNorm(8, 16), nn.Linear(16, 16)
        self.standardised = ConvWS2d(16, 16, 1)
        self.wiring = wiring

    def forward(self, x):
        return self.out(self.wiring(self, x))


@pytest.mark.parametrize(
    ("wiring", "width", "groups"),
    [
        (lambda m, x: F.relu(m.a(x)), 16, ["a"]),
        (lambda m, x: m.a(x) + m.b(x), 16, ["a"]),
        (lambda m, x: m.a(x) * m.b(x).sigmoid(), 16, ["a"]),
        (lambda m, x: m.depthwise(torch.cat([m.a(x), m.b(x)], 1)), 32, ["a", "b"]),
        (lambda m, x: torch.cat([y := m.a(x), F.max_pool2d(y, 3, 1, 1)], dim=1), 32, ["a"]),
        (lambda m, x: m.shared(m.a(x)) + m.shared(m.b(x)), 16, ["a", "shared"]),
        (lambda m, x: m.a(x) * m.b(x)[:, :1], 16, ["a"]),
        (lambda m, x: torch.cat([m.a(x), m.b(x)], 1) + m.wide(x), 32, []),
        (lambda m, x: m.a(x).softmax(dim=1), 16, []),
        (lambda m, x: m.a(x).flip(1) + m.b(x), 16, []),
        (lambda m, x: m.grouped(m.a(x)), 16, []),
        (lambda m, x: m.wide(x).chunk(2, dim=1)[0], 16, []),
        (lambda m, x: m.a(x[:, :3]) + m.b(x[:, -3:] / 255), 16, ["a"]),
        (lambda m, x: m.norm(m.a(x)), 16, ["a"]),
        (lambda m, x: m.standardised(m.a(x)), 16, []),
        (lambda m, x: F.conv2d(m.shared(m.a(x)), m.shared.weight), 16, []),
        (
            lambda m, x: m.linear(m.a(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
            16,
            ["a", "linear"],
        ),
        (lambda m, x: m.a(x) + torch.arange(16.0)[:, None, None], 16, []),
    ],
)
def test_groups_of_each_topology(wiring, width, groups):
    graph = assert_masked_equals_cut(
        Wired(wiring, width).double(), torch.randn(2, 3, 8, 8).double()
    )
    assert [group.name for group in graph.groups] == groups


@pytest.fixture(scope="module")
def rtad_graph():
    return trace(build(PAPER, 50), torch.zeros(1, 3, 128, 128))


@given(
    seed=st.integers(0, 999),
    keep=st.floats(0.6, 0.98),
    normalise=st.sampled_from(["memory", "macs"]),
)
def test_selection_lands_on_the_ratio_in_multiples_of_8(rtad_graph, seed, keep, normalise):
    torch.manual_seed(seed)
    masks, scores = full_masks(rtad_graph), {g: torch.rand(g.width) for g in rtad_graph.groups}
    remove_channels(masks, scores, getattr(rtad_graph, normalise), rtad_graph.macs, keep, keep)
    widths = live_widths(masks)
    assert keep - 0.01 <= rtad_graph.macs(widths) / rtad_graph.macs() <= keep
    assert all(width >= 8 and width % 8 == 0 for width in widths.values())
    for group, mask in masks.items():
        assert mask.all() or scores[group][~mask].max() <= scores[group][mask].min()


def test_cut_that_would_overshoot_gives_way_to_a_smaller_one(rtad_graph):
    stage_1 = rtad_graph.groups[0]
    assert rtad_graph.macs({stage_1: 24}) / rtad_graph.macs() < 0.97
    scores = {g: torch.ones(g.width) * (g is not stage_1) for g in rtad_graph.groups}
    for keep, width in ((0.99, 32), (0.95, 24)):
        masks = full_masks(rtad_graph)
        remove_channels(masks, scores, rtad_graph.memory, rtad_graph.macs, keep, keep)
        assert live_widths(masks)[stage_1] == width


def test_normalisation_decides_between_memory_and_macs():
    network = nn.Sequential(
        nn.Conv2d(1, 16, 1), nn.MaxPool2d(2), nn.Conv2d(16, 20, 1), nn.Conv2d(20, 500, 1)
    )
    graph = trace(network, torch.zeros(1, 1, 8, 8))
    early, late = graph.groups
    assert [graph.memory.saved({g: g.width}, g, 1) for g in (early, late)] == [64, 16]
    scores = {group: torch.ones(group.width) for group in graph.groups}
    for normalise, widths in (("memory", [8, 20]), ("macs", [16, 16])):
        masks = full_masks(graph)
        remove_channels(masks, scores, getattr(graph, normalise), graph.macs, 0.999, 0.1)
        assert list(live_widths(masks).values()) == widths
