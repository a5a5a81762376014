"""The operators that only PyTorch's own code and passes write, and others that files name."""

import io

import numpy as np
import pytest
from samples.inner import SAMPLES

import embervm
from embervm.ops.core.tensor import map_tensors, tensors_in

pytestmark = pytest.mark.torch

DIFFERENTIABLE = [
    *("_foreach_addcmul", "_trilinear", "segment_reduce"),
    *(f"_fake_quantize_learnable_per_{unit}_affine" for unit in ("tensor", "channel")),
]


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def converted(value, torch):
    def copy(tensor):
        return torch.tensor(tensor.double().numpy(force=True)).to(named(tensor.dtype))

    def named(dtype):
        return getattr(torch, dtype.name)

    return map_tensors(map_tensors(value, copy), named, embervm.dtype)


def assert_same(ours, theirs, torch):
    torch.testing.assert_close(converted(ours, torch), theirs, equal_nan=True)


@pytest.mark.parametrize("name", SAMPLES)
def test_results_and_writes_are_pytorchs(name, torch):
    for sample in SAMPLES[name]():
        args, keywords = copied = converted(sample, torch)
        expected = getattr(torch.ops.aten, name)(*args, **keywords)
        result = getattr(embervm.ops.aten, name)(*sample[0], **sample[1])
        assert_same(result, expected, torch)
        theirs = []
        map_tensors(copied, theirs.append, torch.Tensor)
        assert_same(tensors_in(sample), theirs, torch)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_are_pytorchs(name, torch):
    def gradients(library, sample):
        def track(tensor):
            if tensor.is_floating_point():
                inputs.append(tensor := tensor.detach().requires_grad_())
            return tensor

        inputs, outputs = [], []
        args, keywords = map_tensors(sample, track, library.Tensor)
        map_tensors(
            getattr(library.ops.aten, name)(*args, **keywords), outputs.append, library.Tensor
        )
        return library.autograd.grad(sum(output.sum() for output in outputs), inputs)

    sample = SAMPLES[name]()[0]
    assert_same(gradients(embervm, sample), gradients(torch, converted(sample, torch)), torch)


def archive(torch, parameters, *lines):
    module = type("Defined", (torch.jit.ScriptModule,), {})()
    module.define("\n    ".join([f"def forward(self, {parameters}):", *lines]) + "\n")
    torch.jit.save(module, file := io.BytesIO())
    loaded = embervm.jit.load(io.BytesIO(file.getvalue()))
    embervm.jit.save(loaded, file := io.BytesIO())
    return module, loaded, embervm.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "line",
    [
        "r = torch.topk(x, 2, values=a, indices=b)",
        "r = torch.max(x, 1, max=a, max_values=b)",
        "r = torch.einsum(x, [0, 1], x * 2, [2, 1], [0, 2])",
        "r = [x].append(x + 1)",
        "r = torch.nn.init.constant_(torch.nn.init.ones_(a.resize_([2])), 3.0)",
        "r = torch._conj(torch.fft.rfft(x))",
    ],
)
def test_archives_that_use_them(line, torch, engine):
    start = "a, b = torch.empty([0]), torch.empty([0], dtype=torch.long)"
    theirs, *ours = archive(torch, "x: Tensor", start, line, "return r, a, b")
    x = embervm.tensor([[1.0, 3.0, 2.0], [6.0, 5.0, 4.0]])
    for module in ours:
        found = map_tensors(module(x), lambda t: torch.from_numpy(t.numpy()))
        torch.testing.assert_close(found, theirs(converted(x, torch)))


def test_methods_in_archives_are_pytorchs(torch):
    names = "lower upper swapcase capitalize title strip lstrip rstrip split splitlines expandtabs"
    classes = "alnum alpha decimal digit lower numeric printable space title upper"
    calls = [f"s.{name}()" for name in [*names.split(), *(f"is{c}" for c in classes.split())]]
    calls += ["s.splitlines(True)", "s.split(None, 1)", "s.partition('')", "s.count('b ', 0, 2)"]
    calls += ["s[:0].zfill(2)", "'-1'.zfill(4)", "{'old': s, 'new': ''}.popitem()"]
    theirs, *ours = archive(torch, "s: str", f"return {', '.join(calls)}")
    for text in ["", "ab cd e", "\r a\tb\r\n\tc\x1cd\x1f\r", "Çß", "٣", "12"]:
        assert [module(text) for module in ours] == [theirs(text)] * 2


@pytest.mark.parametrize("form", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_float8_rounds_and_is_saved_as_pytorchs(form, torch):
    values = [0.0, 1e-3, 0.3, -1.7, 3.0, 200.0, 464.0, 1e3, -1e6, float("inf"), float("nan")]
    ours, theirs = (getattr(library, f"float8_{form}") for library in (embervm, torch))
    assert embervm.finfo(ours).max == torch.finfo(theirs).max
    for source in ("float32", "bfloat16"):
        found = embervm.tensor(values).to(getattr(embervm, source)).to(ours)
        expected = torch.tensor(values).to(getattr(torch, source)).to(theirs)
        np.testing.assert_array_equal(found.float().numpy(), expected.float().numpy())
    embervm.save(found, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())).view(torch.uint8).tolist() == (
        found.view(embervm.uint8).tolist()
    )
    torch.save(expected, file := io.BytesIO())
    assert repr(embervm.load(io.BytesIO(file.getvalue()))) == repr(found)
