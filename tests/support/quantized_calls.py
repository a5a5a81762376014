"""Calls of the operators on quantized tensors, made with either embervm or PyTorch."""

from functools import partial

import numpy as np


class Maker:
    """Makes the same seeded arguments from either library."""

    def __init__(self, torch):
        self.torch, self.ops = torch, torch.ops.quantized

    def floats(self, *shape, low=-1.0, high=2.0):
        values = np.random.default_rng([int(high * 100), *shape]).uniform(low, high, shape)
        return self.torch.from_numpy(values.astype(np.float32))

    def input(self, *shape, scale=0.0271, zero_point=41, high=2.0):
        """Only seven bits are used, since the engine's sums can saturate with eight."""
        values = self.floats(*shape, high=high)
        if len(shape) == 4:  # as a quantized convolution leaves it in PyTorch
            values = values.contiguous(memory_format=self.torch.channels_last)
        return self.torch.quantize_per_tensor(values, scale, zero_point, self.torch.quint8)

    def other(self, *shape):
        return self.input(*shape, scale=0.0413, zero_point=30, high=3.0)

    def weight(self, *shape, per_channel=True):
        torch, values = self.torch, self.floats(*shape, high=1.0)
        if not per_channel:
            return torch.quantize_per_tensor(values, 0.0091, 2, torch.qint8)
        scales, zeros = self.floats(shape[0], low=0.008, high=0.02), torch.arange(shape[0]) % 3
        return torch.quantize_per_channel(values, scales.double(), zeros, 0, torch.qint8)

    def linear(self, outputs, inputs, per_channel=True):
        weight = self.weight(outputs, inputs, per_channel=per_channel)
        return self.ops.linear_prepack(weight, self.floats(outputs))

    def halves(self, outputs, inputs):
        return self.ops.linear_prepack_fp16(self.floats(outputs, inputs), self.floats(outputs))

    def conv_arguments(self, rank, transposed):
        if transposed:
            weight = self.weight(4, 6, *[3] * rank, per_channel=False)
            return weight, self.floats(6), [2] * rank, [1] * rank, [1] * rank, [1] * rank, 1
        return self.weight(6, 2, *[3] * rank), self.floats(6), [2] * rank, [1] * rank, [1] * rank, 2

    def conv(self, rank, transposed=False):
        pack = getattr(self.ops, f"conv{'_transpose' * transposed}{rank}d_prepack")
        return pack(*self.conv_arguments(rank, transposed))

    def table(self, bits):
        torch = self.torch
        scales = self.floats(5, low=0.9, high=1.1) * (3 / (2**bits - 1))
        dtype = torch.quint8 if bits == 8 else torch.quint4x2
        return torch.quantize_per_channel(self.floats(5, 8), scales, 1 / scales, 0, dtype)

    def cell_arguments(self, gates, inputs):
        biases = self.floats(gates), self.floats(gates)
        return self.linear(gates, inputs), self.linear(gates, 4, per_channel=False), *biases

    def state(self, name, *shape):
        return [self.floats(*shape)] * 2 if name == "lstm" else self.floats(*shape)


CALLS = []  # an operator's name, and a function from a Maker to its arguments
OUTPUT = (0.0637, 60)
IMAGES = (2, 4, 8, 9)
GATES = {"lstm": 16, "gru": 12, "rnn_tanh": 4, "rnn_relu": 4}


def add(names, arguments, *given):
    for name in names.split():
        CALLS.append((name if "::" in name else f"quantized::{name}", partial(arguments, *given)))


def add_ordinary(names, *rest, shape=IMAGES):
    add(" ".join(f"aten::{name}" for name in names.split()), lambda m: (m.input(*shape), *rest))


def _channels(m):
    return m.floats(4, low=0.01, high=0.02), m.torch.arange(4, dtype=m.torch.int32), 1


add("aten::quantize_per_tensor", lambda m: (m.floats(*IMAGES), 0.01, -7, m.torch.qint8))
add("aten::quantize_per_tensor", lambda m: (m.floats(9), 1e-4, 5, m.torch.qint32))
add(
    "aten::quantize_per_tensor",
    lambda m: (m.floats(9), m.torch.tensor(0.02), m.torch.tensor(3), m.torch.quint8),
)
add(
    "aten::quantize_per_tensor",
    lambda m: ([m.floats(5), m.floats(3)], *_channels(m)[:2], m.torch.quint8),
)
add("aten::quantize_per_channel", lambda m: (m.floats(*IMAGES), *_channels(m), m.torch.qint8))
add("aten::quantize_per_tensor_dynamic", lambda m: (m.floats(*IMAGES), m.torch.quint8, True))
add("aten::quantize_per_tensor_dynamic", lambda m: (m.floats(9) * 1e-4, m.torch.qint8, False))
add("aten::_choose_qparams_per_tensor", lambda m: (m.floats(9), False))
add("aten::_make_per_tensor_quantized_tensor", lambda m: (m.input(5).int_repr(), 0.5, 3))
add("aten::_make_per_channel_quantized_tensor", lambda m: (m.input(2, 4).int_repr(), *_channels(m)))
add("aten::fake_quantize_per_tensor_affine", lambda m: (m.floats(*IMAGES), 0.01, 7, 0, 127))
add(
    "aten::fake_quantize_per_tensor_affine",
    lambda m: (m.floats(9), m.torch.tensor(0.01), m.torch.tensor(7, dtype=m.torch.int32), 0, 127),
)
add("aten::fake_quantize_per_channel_affine", lambda m: (m.floats(3, 4), *_channels(m), 0, 127))
add("aten::dequantize", lambda m: ([m.input(3), m.weight(2, 3)],))
add("aten::dequantize aten::int_repr", lambda m: (m.table(4),))
add(
    "aten::q_per_channel_axis aten::q_per_channel_scales aten::q_per_channel_zero_points",
    lambda m: (m.weight(3, 2),),
)

add_ordinary("dequantize int_repr q_scale q_zero_point clone flatten max min mean")
add_ordinary("relu relu_ relu6 sigmoid tanh gelu hardsigmoid hardsigmoid_")
add_ordinary("hardtanh hardtanh_ clamp threshold", -0.3, 0.77)
add_ordinary("leaky_relu leaky_relu_ eq lt ge fill_", 0.271)
add_ordinary("max_pool2d avg_pool2d", [3, 3], [2, 2], [1, 1])
add_ordinary("avg_pool2d adaptive_avg_pool2d", [2, 2], shape=(2, 16, 8, 9))
add_ordinary("adaptive_avg_pool2d", [1, 1])
add_ordinary("max_pool1d avg_pool1d adaptive_avg_pool1d", [3], shape=(2, 3, 8))
add_ordinary("mean", [2, 3])
add_ordinary("upsample_nearest2d", [11, 13])
add_ordinary("upsample_bilinear2d", [11, 13], False)
add_ordinary("constant_pad_nd pad reflection_pad2d", [1, 2, 0, 1])
add_ordinary("dropout", 0.5, False)
add_ordinary("channel_shuffle pixel_shuffle unsqueeze", 2)
add_ordinary("topk", 2, shape=(7,))
add("aten::cat aten::stack", lambda m: ([m.input(2, 3), m.input(2, 3)], 1))
add("aten::cat", lambda m: ([m.input(2, 3), m.other(2, 3)], 1))
add("aten::copy_", lambda m: (m.input(2, 3), m.other(2, 3)))
add("aten::copy_", lambda m: (m.input(2, 3), m.floats(2, 3, high=1.0)))

add("add add_relu mul mul_relu", lambda m: (m.input(*IMAGES), m.other(*IMAGES), *OUTPUT))
add("add mul", lambda m: (m.input(*IMAGES), m.other(2, 4, 1, 1), *OUTPUT))
for number in (0.4, 3.0, -7.0, 0.0):
    for form in ("", "_relu", "_scalar", "_scalar_relu"):
        add(f"add{form} mul{form}", lambda number, m: (m.input(*IMAGES), number), number)
add("add add_relu mul mul_relu", lambda m: (0.4, m.input(5)))
add(
    "add_scalar add_scalar_relu mul_scalar mul_scalar_relu",
    lambda m: (m.input(5), m.torch.tensor(0.4)),
)
add("cat cat_relu", lambda m: ([m.input(*IMAGES), m.other(*IMAGES)], 1, *OUTPUT))
add("hardswish sigmoid elu celu", lambda m: (m.input(*IMAGES), *OUTPUT))
add("leaky_relu", lambda m: (m.input(*IMAGES), 0.1, False, *OUTPUT))
add("prelu", lambda m: (m.input(*IMAGES), m.other(4), *OUTPUT))
add("softmax", lambda m: (m.input(3, 5), 1, 1 / 256, 0))
add("matmul", lambda m: (m.input(3, 5), m.other(5, 4), *OUTPUT))
add("relu6", lambda m: (m.input(9, scale=0.1, high=9.0),))
add("layer_norm", lambda m: (m.input(3, 5, 9), [9], m.floats(9), m.floats(9), 1e-5, *OUTPUT))
add("group_norm", lambda m: (m.input(*IMAGES), 2, m.floats(4), m.floats(4), 1e-5, *OUTPUT))
add("instance_norm", lambda m: (m.input(*IMAGES), m.floats(4), m.floats(4), 1e-5, *OUTPUT))

add("linear_prepack", lambda m: (m.weight(3, 4), m.floats(3)))
add("linear_prepack_fp16", lambda m: (m.floats(3, 4), None))
add("linear_unpack", lambda m: (m.linear(3, 4),))
add("linear_unpack_fp16", lambda m: (m.halves(3, 4),))
for by_channel in (False, True):
    add(
        "linear linear_relu",
        lambda each, m: (m.input(2, 7, 20), m.linear(9, 20, each), *OUTPUT),
        by_channel,
    )
    add(
        "linear_dynamic linear_relu_dynamic",
        lambda each, m: (m.floats(2, 7, 20), m.linear(9, 20, each), True),
        by_channel,
    )
add("linear_dynamic_fp16 linear_relu_dynamic_fp16", lambda m: (m.floats(7, 20), m.halves(9, 20)))


def _add_layers(rank, transposed):
    name, shape = f"conv{'_transpose' * transposed}{rank}d", (2, 4, *[7] * rank)
    add(f"{name}_prepack", lambda m: m.conv_arguments(rank, transposed))
    add(f"{name}_unpack", lambda m: (m.conv(rank, transposed),))
    add(f"{name}_dynamic", lambda m: (m.floats(*shape), m.conv(rank, transposed), True))
    add(name, lambda m: (m.input(*shape), m.conv(rank, transposed), *OUTPUT))
    if transposed:
        return
    add(f"{name}_relu", lambda m: (m.input(*shape), m.conv(rank), *OUTPUT))
    add(
        f"batch_norm{rank}d batch_norm{rank}d_relu",
        lambda m: (m.input(*shape), *[m.floats(4)] * 3, m.floats(4, low=0.5), 1e-5, *OUTPUT),
    )
    if rank > 1:
        repeated = [2] * rank, [1] * rank, [1] * rank, 2
        add(f"{name} {name}_relu", lambda m: (m.input(*shape), m.conv(rank), *repeated, *OUTPUT))
        for option in ("stride", "padding", "output_padding", "dilation", "groups", "transpose"):
            add(f"{name}_{option}", lambda m: (m.conv(rank),))


def _add_embeddings(name, bits):
    def rows(m):
        return getattr(m.ops, f"embedding_bag_{name}_prepack")(m.floats(5, 8))

    def bags(m):
        indices, offsets = m.torch.tensor([4, 0, 2, 2, 1]), m.torch.tensor([0, 3, 3])
        return indices, offsets, False, 0, False, m.floats(5)

    add(f"embedding_bag_{name}_prepack", lambda m: (m.floats(5, 8),))
    add(f"embedding_bag_{name}_unpack", lambda m: (rows(m),))
    add(f"embedding_bag_{name}_rowwise_offsets", lambda m: (rows(m), *bags(m)))
    if bits > 2:
        add("embedding_bag_prepack", lambda m: (m.table(bits),))
        add("embedding_bag_unpack", lambda m: (m.ops.embedding_bag_prepack(m.table(bits)),))
        add(
            f"embedding_bag_{name}",
            lambda m: (m.ops.embedding_bag_prepack(m.table(bits)), *bags(m)),
        )
        add(
            f"embedding_{name} embedding_bag_{name}",
            lambda m: (
                m.ops.embedding_bag_prepack(m.table(bits)),
                m.torch.tensor([[4, 0], [1, 1]]),
            ),
        )


def _add_recurrent(name):
    def options(m):
        pack = m.ops.make_quantized_cell_params_dynamic
        weights = [pack(*m.cell_arguments(GATES[name], size), True) for size in (5, 5, 8, 8)]
        return m.state(name, 4, 3, 4), weights, True, 2, 0.0, False, True

    add(f"aten::quantized_{name}", lambda m: (m.floats(3, 6, 5), *options(m), True))
    add(
        f"aten::quantized_{name}",
        lambda m: (m.floats(8, 5), m.torch.tensor([3, 3, 2]), *options(m)),
    )


def _cell_call(name, m):
    return m.floats(3, 5), m.state(name, 3, 4), *m.cell_arguments(GATES[name], 5)


for _rank in (1, 2, 3):
    _add_layers(_rank, transposed=False)
    _add_layers(_rank, transposed=True)
for _name, _bits in {"byte": 8, "4bit": 4, "2bit": 2}.items():
    _add_embeddings(_name, _bits)
for _name in GATES:
    add(f"quantized_{_name}_cell_dynamic", _cell_call, _name)
_add_recurrent("lstm")
_add_recurrent("gru")
add("make_quantized_cell_params_dynamic", lambda m: (*m.cell_arguments(16, 5), True))
add("make_quantized_cell_params_fp16", lambda m: (m.halves(16, 5), m.halves(16, 4)))


def operator(torch, name):
    namespace, _, short = name.partition("::")
    return getattr(getattr(torch.ops, namespace), short)
