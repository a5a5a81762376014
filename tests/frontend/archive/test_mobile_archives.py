"""Mobile-optimised archives. PyTorch's CPU build cannot make one, so this spells one out."""

import io
import pickle
import pickletools
import zipfile

import numpy as np
from sampling import floats

import embervm

CODE = """class M(Module):
  __parameters__ = []
  mobile_optimized : bool
  def forward(self: __torch__.M, x: Tensor) -> Tensor:
    _0 = ops.prepacked.conv2d_clamp_run(x, CONSTANTS.c0)
    _1 = ops.prepacked.conv2d_transpose_clamp_run(_0, CONSTANTS.c1)
    return ops.prepacked.linear_clamp_run(_1, CONSTANTS.c2)
"""
DOWN, UP, HEAD, BIAS = (
    floats(*size, low=-0.9) for size in [(4, 1, 3, 3), (4, 3, 2, 2), (4, 7), [4]]
)
CONTEXTS = {
    "Conv2dOpContext": (DOWN, BIAS, [2, 2], [1, 0], [1, 1], 2, 0.0, None),
    "TransposeConv2dOpContext": (UP, None, [2, 2], [0, 0], [0, 1], [1, 1], 1, -0.5, 0.5),
    "LinearOpContext": (HEAD, BIAS, None, 1),
}


def pickled(value, storages):
    if isinstance(value, tuple):
        return b"(" + b"".join(pickled(item, storages) for item in value) + b"t"
    if not isinstance(value, embervm.Tensor):
        return pickletools.optimize(pickle.dumps(value, 2))[2:-1]
    storages[key := str(len(storages))] = value.numpy().tobytes()
    place = pickled((key, "cpu", value.numel()), storages)[1:]
    layout = pickled((0, tuple(value.shape), value.stride(), False), storages)[1:]
    storage = b"(" + pickled("storage", storages) + b"ctorch\nFloatStorage\n" + place + b"Q"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + layout + b"R"


def mobile_archive():
    storages, constants = {}, b""
    for name, state in CONTEXTS.items():
        constants += f"c__torch__.torch.classes.xnnpack\n{name}\n)".encode() + pickle.NEWOBJ
        constants += pickled(state, storages) + pickle.BUILD
    attributes = pickled({"mobile_optimized": True}, {})
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("m/version", "3\n")
        archive.writestr("m/code/__torch__.py", CODE)
        archive.writestr("m/constants.pkl", b"\x80\2(" + constants + b"t.")
        archive.writestr("m/data.pkl", b"\x80\2c__torch__\nM\n)\x81" + attributes + b"b.")
        for key, data in storages.items():
            archive.writestr(f"m/constants/{key}", data)
    return io.BytesIO(stream.getvalue())


def test_contexts_run_and_are_saved_again(engine):
    x = floats(1, 2, 6, 7, low=-0.9)
    expected = embervm.conv2d(x, DOWN, BIAS, 2, [1, 0], 1, 2).relu()
    expected = embervm.conv_transpose2d(expected, UP, None, 2, 0, [0, 1]).clamp(-0.5, 0.5)
    expected = (expected @ HEAD.T + BIAS).clamp(max=1)
    module = embervm.load(mobile_archive())
    embervm.save(module, saved := io.BytesIO())
    for loaded in (module, embervm.load(io.BytesIO(saved.getvalue()))):
        np.testing.assert_allclose(loaded(x), expected, atol=1e-6)
