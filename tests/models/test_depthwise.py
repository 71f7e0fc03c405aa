import copy
import os

import pytest
import torch
from mmdet.models import FPN
from torch import nn

from mmrtad.models.layers.depthwise import LargeDepthwiseConv
from mmrtad.models.layers.full_precision import avoid_bad_bf16

KERNELS = pytest.mark.parametrize("kernel", [(5, 1), (7, 3)])
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


def assert_matches_plain_conv(method, kernel, shape, dtype, device="cpu"):
    conv = LargeDepthwiseConv(shape[1], *kernel, method).to(
        device, memory_format=torch.channels_last
    )
    x = torch.randn(shape).to(device, dtype, memory_format=torch.channels_last).requires_grad_()
    upstream = torch.randn_like(x)
    with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
        tuned = conv(x)
    exact_conv, exact_x = (
        copy.deepcopy(conv).double(),
        x.detach().double().contiguous().requires_grad_(),
    )
    exact = nn.Conv2d.forward(exact_conv, exact_x)
    got = (tuned.detach(), *torch.autograd.grad(tuned, [x, *conv.parameters()], upstream))
    wanted = (
        exact.detach(),
        *torch.autograd.grad(exact, [exact_x, *exact_conv.parameters()], upstream.double()),
    )
    for value, reference in zip(got, wanted, strict=True):
        assert (value - reference).norm() < (
            1e-5 if dtype == torch.float32 else 1e-2
        ) * reference.norm()


@KERNELS
@DTYPES
@pytest.mark.parametrize("sides", [(64, 64), (160, 160), (13, 7), (2, 2)])
def test_cpu_default_has_a_plain_convs_gradients(kernel, dtype, sides):
    assert_matches_plain_conv("auto", kernel, (2, 16, *sides), dtype)


@pytest.mark.parametrize("kernel, stride", [(3, 2), (5, 1), (5, 2)])
def test_strided_and_wide_convs_have_fp32_gradients_under_autocast(kernel, stride):
    plain = nn.Conv2d(16, 16, kernel, stride, kernel // 2, groups=16)
    avoid_bad_bf16(tuned := copy.deepcopy(plain))
    x = torch.randn(2, 16, 64, 64).to(torch.bfloat16, memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        output = tuned(x)
    assert output.dtype == torch.bfloat16
    output.sum().backward()
    plain(x.float()).sum().backward()
    torch.testing.assert_close(tuned.weight.grad, plain.weight.grad, rtol=1e-4, atol=1e-3)


def test_an_extra_level_from_one_cell_has_fp32_gradients_under_autocast():
    neck = FPN([16], 16, num_outs=2, add_extra_convs="on_output")
    avoid_bad_bf16(neck)
    with torch.autocast("cpu", torch.bfloat16):
        last, extra = neck([torch.randn(8, 16, 1, 1)])
    extra.sum().backward()
    expected = torch.zeros(16, 16, 3, 3)
    expected[..., 1, 1] = last.detach().float().sum(dim=0).flatten()  # the other taps see padding
    torch.testing.assert_close(neck.fpn_convs[1].conv.weight.grad, expected)


@pytest.mark.parametrize(("kernel", "shape"), [((7, 3), (1, 40, 11, 5)), ((3, 2), (3, 8, 19, 20))])
def test_triton_kernels_in_the_interpreter(kernel, shape):
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("the kernels run on the GPU instead")
    pytest.importorskip("triton")
    assert_matches_plain_conv("triton", kernel, shape, torch.float32)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@KERNELS
@DTYPES
@pytest.mark.parametrize("method", ["auto", "triton"])
@pytest.mark.parametrize("shape", [(4, 32, 160, 160), (3, 72, 20, 14)])
def test_gpu_methods_have_a_plain_convs_gradients(method, kernel, shape, dtype):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_matches_plain_conv(method, kernel, shape, dtype, "cuda")
