"""Calls that PyTorch takes too, so that `test_inner.py` can compare the results."""

from sampling import call, flags, floats, integers

import embervm
from embervm import tensor


def _list(seed=0):
    return [floats(2, 3, seed=seed), floats(4, seed=seed)]


def _convolution(rank, *options):
    image, weight = floats(1, 2, *[5] * rank), floats(2, 2, *[2] * rank)
    return lambda: [call(image, weight, [2] * rank, floats(2), *([n] * rank for n in options))]


def _normed(*rest):
    return lambda: [call(floats(3, 2, 2), *(floats(2, seed=seed) for seed in range(4)), *rest)]


def _observing():
    def state(*shape):
        ends = [embervm.full(shape, end) for end in (float("inf"), -float("inf"))]
        return *ends, embervm.ones(shape), embervm.zeros(shape, dtype=embervm.int32)

    on, off, x = tensor([1]), tensor([0]), floats(3, 4, low=-1, high=2)
    known = tensor([-0.5]), tensor([1.0]), *state(1)[2:]
    return [
        call(x, on, on, *state(1), 0.01, 0, 127, -1),
        call(x, on, on, *known, 0.25, -128, 127, -1, False, True),
        call(x, on, on, *state(0), 0.01, 0, 255, 0, True, True),
        call(x, on, off, *state(1), 0.01, 0, 255, -1),
    ]


def _segments():
    lengths, offsets = tensor([2, 0, 3]), tensor([[1, 2, 4], [0, 5, 5]])
    return [
        sample
        for reduce in ("sum", "mean", "prod", "max", "min")
        for sample in (
            call(floats(5, 2), reduce, lengths=lengths),
            call(floats(5, 2), reduce, lengths=lengths, initial=0.5),
            call(floats(2, 5, 3), reduce, offsets=offsets, axis=1),
        )
    ]


def _rounded(*parameters):
    return lambda: [call(floats(2, 8, low=-1, high=2), *parameters)]


def _int8(*shape):
    return (floats(*shape, low=-100, high=100)).to(embervm.int8)


def _float8(*shape):
    return floats(*shape).to(embervm.float8_e4m3fn)


_STEPS, _ZEROS = tensor([0.1, 0.2]), tensor([3, 1], dtype=embervm.int32)
SAMPLES = {
    "_foreach_add": lambda: [
        call(_list(), 1.0),
        call(_list(), _list(1), alpha=2),
        call(_list(), [1, 2.5]),
        call(_list(), tensor(2.0)),
    ],
    "_foreach_sub_": lambda: [call(_list(), _list(1), alpha=0.5)],
    "_foreach_maximum_": lambda: [call(_list(), 0.5), call(_list(), _list(1))],
    **{
        f"_foreach_{name}": lambda: [
            call(_list(), _list(1), _list(2), last) for last in (2, [1, 3], tensor([1.0, 3.0]))
        ]
        for name in ("addcmul", "addcdiv", "addcmul_", "addcdiv_")
    },
    "_foreach_lerp": lambda: [call(_list(), _list(1), 0.25)],
    "_foreach_pow": lambda: [call(2, _list()), call(_list(), [2, 3])],
    "_foreach_copy_": lambda: [call(_list(), _list(1))],
    "_foreach_zero_": lambda: [call(_list())],
    "_foreach_norm": lambda: [call(_list(), 3)],
    "_foreach_powsum": lambda: [call(_list(), 3)],
    "_foreach_max": lambda: [call(_list())],
    "_autocast_to_reduced_precision": lambda: [
        call(floats(2), False, on, embervm.half, embervm.bfloat16) for on in (False, True)
    ],
    "_autocast_to_full_precision": lambda: [call(floats(2).half(), False, True)],
    "to_dense": lambda: [call(floats(2)), call(floats(2), embervm.double)],
    "_add_relu": lambda: [call(floats(5), floats(5, seed=1), alpha=-1)],
    "_addmm_activation": lambda: [call(floats(2), floats(2, 3), -floats(3, 2), use_gelu=True)],
    "_scaled_mm": lambda: [
        call(_float8(2, 16), _float8(16, 16).t(), *_STEPS, out_dtype=embervm.float)
    ],
    "_trilinear": lambda: [
        call(floats(2, 3), floats(4, 3, 5), floats(2, 5), [1, 3], [0], [1, 2], [2, 3])
    ],
    "_int_mm": lambda: [call(_int8(2, 8), _int8(8, 3))],
    "_weight_int8pack_mm": lambda: [call(floats(3, 32), _int8(2, 32), _STEPS)],
    "_chunk_cat": lambda: [call([floats(2, 5, 2), floats(2, 3)], 1, 2)],
    "_pad_enum": lambda: [call(floats(2, 3), [1, 2], mode) for mode in range(4)],
    "_unsafe_masked_index": lambda: [call(floats(3), flags(2), [tensor([7, 1])], 2.0)],
    "_unsafe_masked_index_put_accumulate": lambda: [
        call(floats(3), tensor([False, True]), [tensor([7, 1])], floats(2))
    ],
    "_index_put_impl": lambda: [call(floats(3), [tensor([1, 1])], floats(2), True)],
    "embedding_renorm": lambda: [call(floats(3, 4), tensor([1]), 0.5, 2.0)],
    "resize": lambda: [call(floats(6), [2, 2])],
    "unflatten_dense_tensors": lambda: [call(floats(10), _list())],
    "_reshape_from_tensor": lambda: [call(floats(6), tensor([3, 2]))],
    "_assert_async": lambda: [call(tensor(1)), call(tensor(1), "unmet")],
    "_tensor_to_list": lambda: [call(integers(3).int())],
    "thnn_conv2d": _convolution(2, 2, 1),
    "slow_conv3d": _convolution(3, 2, 1),
    **{f"slow_conv_dilated{rank}d": _convolution(rank, 2, 1, 2) for rank in (2, 3)},
    **{f"slow_conv_transpose{rank}d": _convolution(rank, 3, 0, 1, 2) for rank in (2, 3)},
    **{
        f"__upsample{mode}": lambda: [call(floats(1, 1, 2, 3), size) for size in (4, [4, 5])]
        for mode in ("", "_nearest", "_bilinear")
    },
    "_batch_norm_no_update": _normed(0.1, 1e-5),
    "_batch_norm_with_update": _normed(0.1, 1e-5),
    "_batch_norm_impl_index": _normed(True, 0.1, 1e-5, False),
    "batch_norm_update_stats": lambda: [call(floats(3, 2, 2), floats(2), floats(2, seed=1), 0.1)],
    "_weight_norm_interface": lambda: [call(floats(2, 3), floats(2, 1))],
    "_fused_rms_norm": lambda: [call(floats(2, 3), [3], floats(3), None)],
    "_masked_softmax": lambda: [call(floats(2, 1, 3, 3), tensor([[0, 1, 0]] * 2).bool(), 3, 1)],
    "nll_loss_forward": lambda: [call(floats(4, 3), integers(4), floats(3), n, 1) for n in (0, 1)],
    "nll_loss2d_forward": lambda: [call(floats(2, 3, 2, 2), integers(2, 2, 2), None, 2, -100)],
    "log_sigmoid_forward": lambda: [call(floats(3, low=-2))],
    "segment_reduce": _segments,
    "fake_quantize_per_tensor_affine_cachemask": _rounded(0.1, 3, 0, 15),
    "fake_quantize_per_channel_affine_cachemask": _rounded(_STEPS, _ZEROS, 0, 0, 15),
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": _rounded(
        _STEPS[:1], _ZEROS[:1], tensor([1]), 0, 15
    ),
    "_fake_quantize_learnable_per_tensor_affine": _rounded(_STEPS[:1], tensor([3.2]), 0, 15, 0.5),
    "_fake_quantize_learnable_per_channel_affine": _rounded(_STEPS, _ZEROS.float(), 0, 0, 15, 0.5),
    "fused_moving_avg_obs_fake_quant": _observing,
    "_fused_moving_avg_obs_fq_helper": _observing,
}
