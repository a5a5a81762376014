from sampling import call, floats, integers

import embervm
from embervm.ops import aten

RANKS = (1, 2, 3)


def _image(rank, channels=2):
    return floats(2, channels, *[4] * rank)


def _kernel(rank):
    return floats(2, 2, *[2] * rank)


def _tensor(*values):
    return embervm.tensor(values)


def _convolutions():
    general = _image(1), _kernel(1), floats(2), [1], [0], [1], False, [0], 1
    return [call(*general, *[False] * hints) for hints in (0, 3, 4)]


def _resizes(rank, *corners):
    size = [3] * rank
    return lambda: [call(_image(rank), size, *corners), call(_image(rank), size, *corners, None)]


def _tracked(training):
    return (
        floats(3, 2, 2),
        floats(2),
        floats(2, seed=1),
        floats(2, seed=2),
        floats(2, seed=3),
        training,
    )


def _recurrent(gates, states):
    def state(*shape):
        return floats(*shape) if states == 1 else [floats(*shape), floats(*shape, seed=1)]

    def layers():
        weights = [floats(gates * 2, 2, seed=seed) for seed in range(4)]
        return [
            sample
            for train in (False, True)
            for rest in [(state(2, 2, 2), weights, False, 2, 0.5, train, False)]
            for sample in (
                call(floats(1, 2, 2), *rest, False),
                call(floats(3, 2), _tensor(2, 1), *rest),
            )
        ]

    return layers, lambda: [
        call(floats(3, 2), state(3, 2), floats(gates * 2, 2), floats(gates * 2, 2))
    ]


def _projections():
    return 4, 2, floats(12, 4), floats(12), floats(4, 4), floats(4)


def _padded():
    return floats(2, 2, 4), _tensor([True, True], [True, False])


def _encoder_layer():
    norms = [floats(4, seed=seed) for seed in range(4)]
    rest = (
        *_projections(),
        True,
        False,
        1e-5,
        *norms,
        floats(3, 4),
        floats(3),
        floats(4, 3),
        floats(4),
    )
    return [call(aten._nested_tensor_from_mask(*_padded()), *rest)]


def _unpool(rank, *geometry):
    return lambda: [call(_image(rank), integers(2, 2, *[4] * rank), [4] * rank, *geometry)]


def _classes():
    return [call(floats(2, 3), integers(2))]


SAMPLES = {
    "embervm::windows": lambda: [call(_image(1), [1], [1], [0], [1])],
    "embervm::overlap_add": lambda: [call(floats(2, 3), [4], [2], [1], [0], [1])],
    "im2col": lambda: [call(_image(2), 1, 1, 0, 1)],
    "col2im": lambda: [call(floats(2, 4), 2, 1, 1, 0, 1)],
    "convolution": _convolutions,
    "_convolution": _convolutions,
    "_convolution_mode": lambda: [call(_image(1), _kernel(1), None, [1], "same", [1], 1)],
    "conv_tbc": lambda: [call(floats(4, 1, 2), _kernel(1), floats(2))],
    "max_unpool2d": _unpool(2),
    "max_unpool3d": _unpool(3, 1, 0),
    "upsample_linear1d": _resizes(1, False),
    "upsample_trilinear3d": _resizes(3, True),
    "__interpolate": lambda: [
        call(_image(1), size, scale)
        for size, scale in [(3, None), ([3], None), (None, 2.0), (None, [2.0])]
    ],
    "grid_sampler": lambda: [
        call(_image(2), floats(2, 1, 3, 2), mode, 0, False) for mode in range(3)
    ],
    "affine_grid_generator": lambda: [call(floats(1, 2, 3), [1, 1, 2, 2], False)],
    "pixel_shuffle": lambda: [call(_image(2, 4), factor) for factor in (1, 2)],
    "pixel_unshuffle": lambda: [call(_image(2), factor) for factor in (1, 2)],
    "channel_shuffle": lambda: [call(_image(2), groups) for groups in (1, 2)],
    "layer_norm": lambda: [call(floats(2, 3), [3])],
    "native_layer_norm": lambda: [call(floats(2, 3), [3], None, None, 1e-5)],
    "rms_norm": lambda: [call(floats(2, 3), [3])],
    "native_group_norm": lambda: [call(_image(1), None, None, 2, 2, 4, 1, 1e-5)],
    "batch_norm": lambda: [call(*_tracked(flag), 0.1, 1e-5, False) for flag in (False, True)],
    "instance_norm": lambda: [call(*_tracked(flag), 0.1, 1e-5, False) for flag in (False, True)],
    "native_batch_norm": lambda: [call(*_tracked(flag), 0.1, 1e-5) for flag in (False, True)],
    "_native_batch_norm_legit": lambda: [
        call(*_tracked(True), 0.1, 1e-5),
        call(_image(1), None, None, True, 0.1, 1e-5),
    ],
    "_native_batch_norm_legit_no_training": lambda: [call(*_tracked(False)[:-1], 0.1, 1e-5)],
    "scaled_dot_product_attention": lambda: [call(*[_image(2)] * 3, None, p) for p in (0.0, 0.5)],
    "_scaled_dot_product_flash_attention_for_cpu": lambda: [call(*[_image(2)] * 3)],
    "_native_multi_head_attention": lambda: [call(*[floats(2, 3, 4)] * 3, *_projections())],
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "_nested_tensor_from_mask": lambda: [call(*_padded())],
    "_nested_tensor_from_mask_left_aligned": lambda: [call(*_padded())],
    "to_padded_tensor": lambda: [call(aten._nested_tensor_from_mask(*_padded()), 0.0)],
    "_pack_padded_sequence": lambda: [call(floats(2, 2, 3), _tensor(2, 1), False)],
    "_pad_packed_sequence": lambda: [call(floats(3, 2), _tensor(2, 1), True, 0.0, -1)],
    "embedding": lambda: [call(floats(3, 2), integers(4))],
    "embedding_renorm_": lambda: [call(floats(3, 2), integers(4), 0.1, 2.0)],
    "_no_grad_embedding_renorm_": lambda: [call(floats(3, 2), integers(4), 0.1, 2.0)],
    "embedding_bag": lambda: [
        call(floats(3, 2), integers(4), _tensor(0, 1), False, mode, False, None, False, *padding)
        for mode in range(3)
        for padding in ([], [0])
    ],
    "nll_loss_nd": _classes,
    "cross_entropy_loss": _classes,
    "multi_margin_loss": _classes,
    "multilabel_margin_loss": lambda: [call(floats(2, 3), integers(2, 3))],
    "cosine_embedding_loss": lambda: [call(floats(2, 3), floats(2, 3), _tensor(1, -1))],
    "ctc_loss": lambda: [
        call(floats(3, 3), _tensor(1, 2), *lengths)
        for lengths in [([3], [2]), (_tensor(3), _tensor(2))]
    ],
}
for name in ("upsample_{}2d", "_upsample_{}2d_aa"):
    SAMPLES |= {name.format(mode): _resizes(2, False) for mode in ("bilinear", "bicubic")}
SAMPLES["_upsample_lanczos2d_aa"] = _resizes(2, False)
for name, form in {"lstm": (4, 2), "gru": (3, 1), "rnn_tanh": (1, 1), "rnn_relu": (1, 1)}.items():
    SAMPLES[name], SAMPLES[f"{name}_cell"] = _recurrent(*form)
for n in RANKS:
    SAMPLES[f"conv{n}d"] = SAMPLES[f"conv_transpose{n}d"] = lambda n=n: [
        call(_image(n), _kernel(n))
    ]
    SAMPLES[f"upsample_nearest{n}d"] = SAMPLES[f"_upsample_nearest_exact{n}d"] = _resizes(n)
    for name in (
        "max_pool{}d",
        "max_pool{}d_with_indices",
        "avg_pool{}d",
        "adaptive_avg_pool{}d",
        "adaptive_max_pool{}d",
    ):
        SAMPLES[name.format(n)] = lambda n=n: [call(_image(n), size) for size in (1, 2, 4)]
for n in (2, 3):
    SAMPLES[f"fractional_max_pool{n}d"] = lambda n=n: [call(_image(n), 2, 2, floats(2, 2, n))]
