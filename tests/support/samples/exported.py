from sampling import call, floats, integers

import embervm


def _groups(*rest):
    return lambda: [
        call(floats(3, 4), floats(3, 1), integers(3, 1), -128, 127, embervm.int8, *rest)
    ]


def _single(bounds):
    return call(floats(3), floats(1), integers(1), *bounds, embervm.int8)


def _per_tensor():
    return [_single((0, 9)), _single((integers(1), integers(1) + 5))]


def _bags():
    return [call(floats(3, 2), integers(4), embervm.tensor([0, 2]))]


def _grid():
    return [call(floats(5, 2), [2, 3])]


SAMPLES = {
    "_batch_norm_with_update_functional": lambda: [
        call(floats(4, 3), None, None, floats(3), floats(3, seed=1), 0.1, 1e-5)
    ],
    "_histogramdd_bin_edges": _grid,
    "_histogramdd_from_bin_cts": _grid,
    "rrelu_with_noise_functional": lambda: [call(-floats(3), floats(3), training=True)],
    "_embedding_bag": _bags,
    "_embedding_bag_forward_only": _bags,
    "_linalg_check_errors": lambda: [call(integers(2, high=1), "linalg.inv", is_matrix=False)],
    "_native_batch_norm_legit_functional": lambda: [
        call(floats(4, 3), None, None, floats(3), floats(3, seed=1), True, 0.1, 1e-5)
    ],
    "quantized_decomposed::quantize_per_tensor": _per_tensor,
    "quantized_decomposed::dequantize_per_tensor": _per_tensor,
    "quantized_decomposed::quantize_per_token": _groups(),
    "quantized_decomposed::dequantize_per_token": _groups(embervm.float32),
    "quantized_decomposed::quantize_per_channel_group": _groups(4),
    "quantized_decomposed::dequantize_per_channel_group": _groups(4, embervm.float32),
}
