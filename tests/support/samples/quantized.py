from quantized_calls import CALLS, Maker
from sampling import call, floats

import embervm

_MAKER = Maker(embervm)
_PREPACKED = embervm.ops.prepacked
_CONTEXTS = {
    "linear": (floats(2, 5), floats(2)),
    "conv2d": (floats(2, 4, 3, 3), None, [1, 1], [0, 0], [1, 1], 1),
    "conv2d_transpose": (floats(4, 2, 3, 3), None, [2, 2], [0, 0], [1, 1], [1, 1], 1),
}
_REGIONS = embervm.tensor([[0.0, 0, 1, 3, 4]])


def _calls(name):
    return lambda: [call(*make(_MAKER)) for listed, make in CALLS if listed == name]


def _context_samples(name, arguments):
    pack = getattr(_PREPACKED, f"{name}_clamp_prepack")
    return {
        f"prepacked::{name}_clamp_prepack": lambda: [call(*arguments, None, None)],
        f"prepacked::{name}_clamp_run": lambda: [call(floats(1, 4, 5, 5), pack(*arguments, 0, 1))],
    }


def _layers():
    return [call(packed) for packed in (_MAKER.linear(2, 3), _MAKER.conv(2), _MAKER.conv(3))]


def _tables():
    return [call(_MAKER.ops.embedding_bag_prepack(_MAKER.table(8)))]


def _deformed():
    operands = floats(1, 2, 4, 4), floats(3, 2, 3, 3), floats(1, 18, 2, 2), floats(1, 9, 2, 2)
    return [call(*operands, floats(3), 1, 1, 0, 0, 1, 1, 1, 1, True)]


SAMPLES = {
    **{name: _calls(name) for name, _ in CALLS},
    **{k: v for pair in _CONTEXTS.items() for k, v in _context_samples(*pair).items()},
    "qscheme": lambda: [call(_MAKER.input(3))],
    "_empty_affine_quantized": lambda: [call([2], dtype=embervm.qint8)],
    "embervm::packed_weight": _layers,
    "embervm::packed_bias": _layers,
    "embervm::packed_bit_rate": _tables,
    "embervm::packed_version": _tables,
    "torchvision::nms": lambda: [call(floats(3, 4), floats(3), 0.5)],
    "torchvision::box_iou_rotated": lambda: [call(floats(3, 5), floats(2, 5))],
    "torchvision::roi_align": lambda: [call(floats(1, 2, 5, 5), _REGIONS, 1.0, 2, 2, 2, True)],
    "torchvision::roi_pool": lambda: [call(floats(1, 2, 5, 5), _REGIONS, 1.0, 2, 2)],
    "torchvision::deform_conv2d": _deformed,
}
