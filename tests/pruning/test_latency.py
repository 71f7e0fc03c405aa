import json

import pytest
import torch
from helpers import tiny_fit
from torch import nn

from mmrtad.errors import InputError
from mmrtad.pruning.latency import latency_cost, time_layers
from mmrtad.pruning.selection import full_masks, live_widths, remove_channels
from mmrtad.pruning.tracing import trace
from mmrtad.training import timing


@pytest.fixture
def graph():
    convs = [nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 3, groups=16), nn.Conv2d(16, 16, 1)]
    return trace(nn.Sequential(*convs, nn.Conv2d(16, 4, 1)), torch.zeros(1, 16, 8, 8))


def test_cost_gives_back_the_times_that_it_was_fitted_to(graph):
    first, second = graph.groups
    cost = latency_cost(graph, [(0, 0), (2, 1), (8, 3), (0, 0)])
    assert cost() == pytest.approx(10)
    assert cost({first: 8, second: 8}) == pytest.approx(1 + 3)
    assert len(time_layers(graph)) == 4


@pytest.mark.parametrize(("slow", "widths"), [(1, [8, 16]), (3, [16, 8])])
def test_channels_go_where_the_time_is(graph, slow, widths):
    times = [(1.0, 0.5)] * 4
    times[slow] = (50.0, 25.0)
    masks, scores = full_masks(graph), {group: torch.ones(16) for group in graph.groups}
    remove_channels(masks, scores, latency_cost(graph, times), graph.macs, 0.99, 0.1)
    assert list(live_widths(masks).values()) == widths


def test_speedup_sets_the_share_once_and_is_reported(drawn, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "measured_speedup", lambda before, after, size: 2.0)
    options = dict(keep=None, speedup=1.1, batch=2)
    metrics = tiny_fit(drawn, tmp_path / "out", **options)
    keep = json.loads((tmp_path / "out/run.json").read_text())["keep"]
    # Halving the widths saves from a third to three quarters of the convs' time.
    assert 1 - 0.75 * 2 / 11 <= keep <= 1 - 0.3 * 2 / 11
    assert metrics["phases"][-1]["params"] < metrics["phases"][0]["params"]
    monkeypatch.setattr(timing, "measured_speedup", lambda before, after, size: 1.5)
    assert tiny_fit(drawn, tmp_path / "out", **options)["speedup"] == 1.5
    with pytest.raises(InputError, match="cannot make this model 50 times"):
        tiny_fit(drawn, tmp_path / "other", **options | dict(speedup=50))
