from copy import deepcopy

import pytest
import torch
from torch import nn

from mmrtad.engine.muon import MuonAdamW, orthogonalise


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_singular_vectors_stay_and_values_come_near_one(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * 1e3
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    in_own_basis = u.T @ orthogonalise(matrix[None])[0] @ vh.T
    values = in_own_basis.diagonal()
    torch.testing.assert_close(in_own_basis, values.diag(), atol=1e-4, rtol=0)
    assert values.min() > 0.65 and values.max() < 1.25


def take_steps(network, optimiser, seeds):
    for seed in seeds:
        torch.manual_seed(seed)
        for parameter in network.parameters():
            parameter.grad = torch.randn_like(parameter)
        optimiser.step()
    return network


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
def test_a_matrix_moves_as_under_torchs_muon():
    layer = nn.Linear(48, 16, bias=False)
    ours, theirs = deepcopy(layer), deepcopy(layer)
    options = dict(lr=0.01, weight_decay=0.5)
    take_steps(ours, MuonAdamW(ours.parameters(), **options), range(3))
    own = dict(momentum=0.9, adjust_lr_fn="match_rms_adamw")
    take_steps(theirs, torch.optim.Muon(theirs.parameters(), **options, **own), range(3))
    moved = (theirs.weight - layer.weight).norm()
    assert (ours.weight - theirs.weight).norm() < 0.05 * moved  # theirs is in bf16


def test_all_else_is_adamws_and_a_saved_state_goes_on():
    start = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3, groups=4), nn.Conv2d(4, 2, 1))
    ours, plain, resumed = (deepcopy(start) for _ in range(3))
    groups = lambda n: [dict(params=n[:2].parameters()), dict(params=n[2].parameters(), muon=False)]
    take_steps(ours, MuonAdamW(groups(ours)), range(4))
    take_steps(plain, torch.optim.AdamW(plain.parameters()), range(4))
    same = [torch.equal(*pair) for pair in zip(ours.parameters(), plain.parameters(), strict=True)]
    assert same == [False, True, True, True, True, True]
    first, second = MuonAdamW(groups(resumed)), MuonAdamW(groups(resumed))
    take_steps(resumed, first, range(2))
    second.load_state_dict(first.state_dict())
    take_steps(resumed, second, range(2, 4))
    torch.testing.assert_close(resumed.state_dict(), ours.state_dict(), atol=0, rtol=0)
