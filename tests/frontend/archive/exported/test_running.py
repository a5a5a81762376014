import copy
import io
import pickle
import warnings

import exports
import numpy as np
import pytest

import embervm
from embervm.ops.core.tensor import map_tensors
from embervm.ops.registry import table

SELF_CONTAINED = [name for name in exports.NAMES if name != "custom"]


def assert_same(found, expected, with_grad=True):
    if isinstance(expected, embervm.Tensor):
        assert str(found.dtype) == str(expected.dtype)
        assert not with_grad or found.requires_grad == expected.requires_grad
        tolerance = 2e-2 if expected.dtype is embervm.bfloat16 else 1e-5
        arrays = (np.array(t.tolist(), float).reshape(t.shape) for t in (found, expected))
        np.testing.assert_allclose(*arrays, rtol=tolerance, atol=tolerance, strict=True)
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key, item in expected.items():
            assert_same(found[key], item, with_grad)
    elif isinstance(expected, list | tuple):
        assert isinstance(found, type(expected))
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, with_grad)
    else:
        assert repr(found) == repr(expected)


def replay(module, name):
    for args, keywords, result, afterwards in exports.calls(name):
        assert_same(module(*args, **keywords), result)
        assert_same((args, module.state_dict()), afterwards)


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_it_gives_pytorchs_results(name, engine):
    replay(embervm.export.load(exports.path(name)).module(), name)


@pytest.mark.parametrize("name", ["layers", "sizes", "nested", "control", "batched"])
def test_hot_calls_give_the_same(name):
    module = embervm.load(exports.path(name))
    for args, keywords, result, _ in exports.calls(name) * 5:
        with embervm.no_grad():
            assert_same(module(*args, **keywords), result, with_grad=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("name", ["layers", "nested", "writes_core"])
def test_a_copy_is_a_module_of_its_own(name, duplicate):
    module = embervm.load(exports.path(name))
    replay(duplicate(module), name)
    replay(module, name)


@pytest.mark.parametrize("library", ["embervm", pytest.param("torch", marks=pytest.mark.torch)])
@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_it_is_saved_as_torchscript(name, library):
    with warnings.catch_warnings(record=True, action="always") as caught:
        content = embervm.load(exports.path(name)).save_to_buffer()
    assert bool(caught) == (name in ("modes", "nested"))  # autocast; keys of two types
    if library == "embervm" or not caught:
        library = __import__(library)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            module = library.jit.load(io.BytesIO(content))
        args, keywords, result, _ = exports.calls(name)[0]
        args, keywords = map_tensors((args, keywords), lambda t: library.from_numpy(t.numpy()))
        assert_same(module(*args, **keywords), result)


def test_arrays_give_arrays():
    (x,), _, result, _ = exports.calls("layers")[0]
    found = embervm.load(exports.path("layers"))(x.numpy())
    np.testing.assert_allclose(found, result.detach().numpy(), rtol=1e-5, strict=True)


def test_results_have_their_containers():
    args, keywords, *_ = exports.calls("nested")[0]
    result = embervm.load(exports.path("nested"))(*args, **dict(reversed(keywords.items())))
    output = result[3][0]
    assert result["pair"]._fields == ("low", "high")
    assert output.scores is output["scores"] is output[0] and output.count == 7


def test_the_program_has_its_state():
    program = embervm.export.load(exports.path("layers"), extra_files=(extra := {}))
    module, (args, _) = program.module(), program.example_inputs
    assert extra == {"note": "né"} and "aten.linear" in str(program)
    assert "shift" in program.state_dict and "scale" in program.constants
    assert dict(program.named_buffers()).keys() == {"shift", "scale"}
    module(*args).sum().backward()
    assert module.get_parameter("layers.2.bias").grad.tolist() == [8, 8, 8]
    module.load_state_dict({k: np.zeros(v.shape) for k, v in module.state_dict().items()})
    assert module(*args).tolist() == [[1, 2, 3]] * 4
    with pytest.raises(NotImplementedError, match="mode that it was exported in"):
        module.eval()
    with pytest.raises(RuntimeError, match=r"module\(\)"):
        program(*args)


def test_hooks_fire_on_the_root_and_are_refused_below():
    module = embervm.load(exports.path("layers"))
    module.register_forward_hook(lambda module, args, result: result.shape)
    assert module(embervm.ones(3, 3)) == (3, 3)
    with pytest.raises(NotImplementedError, match="only weights"):
        copy.deepcopy(module).layers.register_forward_hook(print)


@pytest.mark.torch
def test_pytorchs_tensors_give_those():
    import torch

    args, keywords, result, _ = exports.calls("nested")[0]
    args, keywords = map_tensors((args, keywords), lambda t: torch.from_numpy(t.numpy()))
    with torch.device("cpu"):  # a function mode, which has the call made again
        found = embervm.load(exports.path("nested"))(*args, **keywords)
    assert_same(found, result)
    assert isinstance(found[3][0].scores, torch.Tensor)


def test_a_script_can_call_it():
    class Twice(embervm.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = embervm.load(exports.path("layers"))

        def forward(self, x):
            return self.inner(x) * 2

    (x,), _, result, _ = exports.calls("layers")[0]
    assert_same(embervm.jit.script(Twice())(x), result * 2)
    assert_same(embervm.jit.trace(Twice(), x)(x), result * 2)


def test_a_custom_operator_may_be_declared_after_the_load():
    with pytest.raises(NotImplementedError, match="fixtures::accumulate"):
        replay(embervm.load(exports.path("custom")), "custom")
    module = embervm.load(exports.path("custom"))

    @embervm.library.operator("fixtures::accumulate(Tensor(a!) total, Tensor x) -> ()")
    def accumulate(total, x):
        total += x

    try:
        replay(module, "custom")
    finally:
        table.remove(table.lookup("fixtures::accumulate"))


def test_an_error_shows_its_node():
    with pytest.raises(RuntimeError, match="singular") as caught:
        embervm.load(exports.path("writes_core"))(embervm.zeros(2, 2))
    assert "_linalg_check_errors" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([9, 10, 4], "x has size 9 in dimension 0, but was exported for at most 8"),
        ([2, 3, 4], "x has size 2 in dimension 0, but was exported for at least 3"),
        ([4, 4, 4], "longer has size 4 .* exported for 5, as the argument x has size 4"),
        ([(4, 1), 5, 4], "x has 2 dimensions, but was exported with 1"),
        ([4, 5, 7], "rows breaks a guard"),
    ],
)
def test_sizes_are_checked(shapes, message, engine):
    with pytest.raises(AssertionError, match=f"the argument {message}"):
        embervm.load(exports.path("sizes"))(*map(embervm.ones, shapes), 2)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda a, k: k.update(mode="max"), AssertionError, "mode is max, .* constant 'sum'"),
        (lambda a, k: k.update(offset=np.ones(3)), AssertionError, "offset has size 3 .* for 2"),
        (lambda a, k: k.pop("offset"), ValueError, r"keywords \['mode', 'offset'\]"),
        (lambda a, k: a[0].update(parts=(1,)), ValueError, r"batch\['parts'\] must be a list"),
        (lambda a, k: a[0].update(more=1), ValueError, "batch must be a dict with"),
        (lambda a, k: a[0].update(image=a[0]["parts"]), TypeError, "'image'] must be Tensor"),
    ],
)
def test_arguments_must_be_as_at_export(change, error, message):
    args, keywords, *_ = exports.calls("nested")[0]
    change(args, keywords)
    with pytest.raises(error, match=message):
        embervm.load(exports.path("nested"))(*args, **keywords)
