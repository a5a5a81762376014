"""The order in which results lie in memory."""

import importlib

import pytest

import embervm

C, LAST = (0, 1, 2, 3), (0, 2, 3, 1)

# Each is given a channels-last batch of shape (2, 4, 6, 8), and `torch` and `F`.
ORDERS = {
    "F.conv2d(x, torch.ones(3, 4, 3, 3))": LAST,
    "F.conv2d(x.contiguous(), torch.ones(3, 4, 1, 1).to(memory_format=torch.channels_last))": LAST,
    "F.conv2d(x[:, :1] / 2, torch.ones(3, 1, 3, 3))": LAST,
    "F.conv2d(x.contiguous()[:, 0, :5].unsqueeze(1).double().float(), torch.ones(3, 1, 3, 3))": C,
    "F.conv2d(x[0].unsqueeze(0) / 2, torch.ones(3, 4, 3, 3))": C,
    "F.conv_transpose2d(x, torch.ones(4, 3, 3, 3))": LAST,
    "F.max_pool2d(x, 2)": LAST,
    "F.max_pool2d(x[0], 2)": (0, 1, 2),
    "F.avg_pool1d(x[:, :, 0], 2)": (0, 2, 1),
    "F.adaptive_avg_pool2d(x, 2)": LAST,
    "F.interpolate(x, scale_factor=2.0, mode='bilinear')": LAST,
    "F.batch_norm(x, None, None, training=True)": LAST,
    "F.group_norm(x, 2)": LAST,
    "F.instance_norm(x)": C,
    "F.layer_norm(x, [8])": C,
    "F.pad(x, [1, 1, 1, 1], 'reflect')": LAST,
    "F.pad(x, [1, 1, 1, 1], 'circular')": C,
    "F.scaled_dot_product_attention(*[x.contiguous().transpose(1, 2)] * 3)": (0, 2, 1, 3),
    "F.scaled_dot_product_attention(x, x, x)": C,
    "x + x.contiguous()": LAST,
    "x.contiguous() + x": C,
    "x[0, :, :1, :1] * x": LAST,
    "torch.where(x.contiguous() > 0, x, 0)": C,
    "x.erfinv()": LAST,
    "x.flip(1)": LAST,
    "x.contiguous().flip(1)": C,
    "x.masked_fill(x > 0, 0)": C,
    "torch.cat([x, x], 1)": LAST,
    "torch.cat([x, x.contiguous()], 1)": C,
    "x[[1, 0]]": LAST,
    "x.sum(0)": (0, 1, 2),
    "x.cumsum(1)": C,
    "x.sort(1)[0]": LAST,
    "x.permute(1, 0, 2, 3) @ x.permute(1, 0, 3, 2)": C,
    "torch.fft.rfft(x, dim=2)": (0, 3, 1, 2),
    "torch.linalg.qr(x)[0]": (0, 1, 3, 2),
}


def order_of(expression, torch, requires_grad):
    x = torch.ones(2, 6, 8, 4, requires_grad=requires_grad).permute(0, 3, 1, 2) / 2
    result = eval(expression, {"x": x, "torch": torch, "F": torch.nn.functional})
    return tuple(sorted(range(result.ndim), key=result.stride, reverse=True))


@pytest.mark.parametrize("library", ["embervm", pytest.param("torch", marks=pytest.mark.torch)])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_results_have_pytorchs_order(library, requires_grad):
    torch = importlib.import_module(library)
    assert {text: order_of(text, torch, requires_grad) for text in ORDERS} == ORDERS


def test_heads_merge_by_a_view_after_attention():
    x = embervm.randn(2, 5, 12)
    heads = x.view(2, 5, 3, 4).transpose(1, 2)
    mixed = embervm.nn.functional.scaled_dot_product_attention(heads, heads, heads)
    plain = embervm.nn.functional.scaled_dot_product_attention(*[heads.contiguous()] * 3)
    merged = mixed.transpose(1, 2).view(2, 5, 12)
    assert embervm.allclose(merged, plain.transpose(1, 2).reshape(2, 5, 12), atol=1e-6)
