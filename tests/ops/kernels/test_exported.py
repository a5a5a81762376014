import numpy as np
import pytest

import embervm


def test_quantizing_rounds_to_even_and_clamps():
    ops, bounds = embervm.ops.quantized_decomposed, (-128, 127, embervm.int8)
    levels = ops.quantize_per_tensor(embervm.tensor([0.25, 0.75, -99.0]), 0.5, 1, *bounds)
    assert levels.dtype is embervm.int8 and levels.tolist() == [1, 3, -128]
    assert ops.dequantize_per_tensor(levels, 0.5, 1, *bounds).tolist() == [0, 1, -64.5]


def test_a_failed_factorisation_is_an_error():
    with pytest.raises(RuntimeError, match=r"linalg\.inv.*singular"):
        embervm.ops.aten._linalg_check_errors(embervm.tensor(2), "linalg.inv", is_matrix=True)


def quantizations(torch):
    ops, x = torch.ops.quantized_decomposed, torch.sin(torch.arange(48.0)).reshape(6, 8) * 3 + 1
    bounds, kind = (-128, 127, torch.int8), torch.float32
    for choose in (ops.choose_qparams, ops.choose_qparams_symmetric):
        yield from choose.tensor(x, 0, 255, 1e-7, torch.uint8)
        yield from (chosen := choose.tensor(x, -128, 127, 1e-7, torch.int8))
        yield (levels := ops.quantize_per_tensor.tensor(x, *chosen, *bounds))
        yield ops.dequantize_per_tensor.tensor(levels, *chosen, *bounds)
    for choose in (ops.choose_qparams_per_token, ops.choose_qparams_per_token_asymmetric):
        yield from (chosen := choose(x, torch.int8))
        yield (levels := ops.quantize_per_token(x, *chosen, *bounds))
        yield ops.dequantize_per_token(levels, *chosen, *bounds, kind)
    chosen = torch.linspace(0.01, 0.05, 6), torch.arange(6) - 2
    yield (levels := ops.quantize_per_channel(x, *chosen, 0, *bounds))
    yield ops.dequantize_per_channel(levels, *chosen, 0, *bounds)
    yield ops.dequantize_per_channel(levels.t(), chosen[0], None, 1, *bounds, out_dtype=torch.half)
    faked = ops.fake_quant_per_channel(leaf := x.clone().requires_grad_(), *chosen, 0, -128, 127)
    yield from (faked.detach(), *torch.autograd.grad(faked.sum(), leaf))
    chosen = torch.linspace(0.01, 0.05, 12).reshape(6, 2), torch.ones(6, 2)
    yield (levels := ops.quantize_per_channel_group(x, *chosen, *bounds, 4))
    yield ops.dequantize_per_channel_group(levels, *chosen, *bounds, 4, kind)


@pytest.mark.torch
def test_quantization_agrees_with_pytorch():
    import torch
    import torch.ao.quantization.fx._decomposed

    for found, expected in zip(quantizations(embervm), quantizations(torch), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-6, strict=True)


def inner_results(torch):
    ops, x = torch.ops.aten, torch.sin(torch.arange(9.0) ** 2).reshape(3, 3)
    yield from ops._linalg_det(x)[:1]
    yield from ops._linalg_slogdet(x)[:2]
    yield from ops._linalg_solve_ex(x, x[0])[::3]
    yield from ops._linalg_eigh(x, "U", False)
    yield from ops._linalg_svd(x, False, False)
    yield ops._histogramdd_from_bin_cts(x, [2, 1, 2])
    yield from ops._histogramdd_bin_edges(x, [2, 1, 2])
    statistics = torch.zeros(3), torch.ones(3)
    yield from ops._native_batch_norm_legit_functional(x, None, None, *statistics, True, 0.1, 1e-5)
    yield from ops._batch_norm_with_update_functional(x, None, None, *statistics, 0.1, 1e-5)
    yield from statistics
    yield ops._embedding_bag(x, torch.tensor([0, 2, 1]), torch.tensor([0, 2]), padding_idx=2)[0]
    torch.manual_seed(0)
    yield from ops.rrelu_with_noise_functional(x, torch.zeros(3, 3), training=True)


@pytest.mark.torch
def test_inner_operators_agree_with_pytorch():
    import torch

    for found, expected in zip(inner_results(embervm), inner_results(torch), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-5, 1e-6, strict=True)
