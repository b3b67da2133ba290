import pytest
import torch
import torch.nn.functional as F

from pellucid.layers import linear


@pytest.mark.parametrize("shape", [(5,), (7, 5), (2, 3, 5), (2, 1, 4, 5)])
@pytest.mark.parametrize("bias", [False, True])
def test_the_route_through_a_convolution_is_the_same_map(shape, bias, monkeypatch):
    monkeypatch.setattr(linear, "_CONVOLUTION_IS_FASTER", True)
    monkeypatch.setattr(linear, "_LARGE_PRODUCT", 0)
    torch.manual_seed(0)
    layer = linear.Linear(5, 6, bias)
    x = torch.randn(*shape, 2)[..., 0].requires_grad_()
    got, expected = layer(x), F.linear(x, layer.weight, layer.bias)
    assert got.is_contiguous()
    torch.testing.assert_close(got, expected)
    inputs, d_out = [x, *layer.parameters()], torch.randn_like(got)
    torch.testing.assert_close(
        torch.autograd.grad(got, inputs, d_out), torch.autograd.grad(expected, inputs, d_out)
    )
