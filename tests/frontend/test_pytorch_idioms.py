"""Names and habits that programs bring from TorchScript."""
# ruff: noqa: F811

import enum
import io
import zipfile

import pytest
from archives import handmade

import embervm as torch
from embervm import Tensor, jit, nn
from embervm.jit.annotations import BroadcastingList2


def reloaded(module, library=torch):
    return library.jit.load(io.BytesIO(module.save_to_buffer()))


LIBRARIES = ["embervm", pytest.param("torch", marks=pytest.mark.torch)]
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")


@jit._overload
def halved(x: int) -> float: ...
@jit._overload
def halved(x: list[int]) -> list[float]: ...
def halved(x):
    if isinstance(x, int):
        return x / 2
    return [halved(item) for item in x]


class Join(nn.Module):
    @jit._overload_method
    def forward(self, x: list[Tensor]) -> Tensor: ...
    @jit._overload_method
    def forward(self, x: Tensor) -> Tensor: ...
    def forward(self, x: Tensor, dim: int = 0) -> Tensor:
        return torch.cat([x] if isinstance(x, Tensor) else x, dim)


class Grow(nn.Module):
    def __init__(self):
        super().__init__()
        self.join = Join()

    def forward(self, x):
        return self.join([self.join(x), -x]), halved([1, 3])


@pytest.mark.parametrize("library", LIBRARIES)
def test_overloads(library):
    library = __import__(library)
    joined, halves = reloaded(jit.script(Grow()), library)(library.ones(1))
    assert (joined.tolist(), halves) == ([1, -1], [0.5, 1.5])


def test_python_calls_choose_an_overload():
    scripted = jit.script(halved)
    assert (scripted(3), scripted([4])) == (1.5, [2.0])
    assert jit.script(Join())([torch.ones(1)] * 3).shape == (3,)
    with pytest.raises(TypeError, match="none of its overloads"):
        scripted("3")

    def wrong():
        return halved("3")

    with pytest.raises(RuntimeError, match=r"no overload of halved\(\) takes \(x: str\)"):
        jit.script(wrong)


def test_broadcasting_lists():
    def area(size: BroadcastingList2[int] = 5):
        return size[0] * size[1]

    def commented(size):
        # type: (BroadcastingList3[float]) -> int
        return len(size)

    def both(n: int):
        return area(n), area((n, 2)), area(), commented(0.5)

    assert jit.script(both)(3) == (9, 6, 25, 3)
    assert (jit.script(area)(4), jit.script(commented)(1.0)) == (16, 3)


def test_settings_of_the_executor_are_kept():
    before = jit.set_fusion_strategy([("DYNAMIC", 3)])
    assert jit.set_fusion_strategy(before) == [("DYNAMIC", 3)]
    assert torch._C._jit_set_profiling_mode(False) is True
    assert torch._C._jit_set_profiling_mode(True) is False
    with pytest.raises(ValueError, match="must be one of"), jit.fuser("fastest"):
        pass


def test_what_only_torch_compile_runs_is_not_compiled():
    def guarded(x):
        if torch.compiler.is_compiling():
            return x.numpy()
        return x + 1

    assert jit.script(guarded)(torch.zeros(1)) == 1


def test_source_text_sees_the_names_around_it():
    offset = 2  # noqa: F841
    unit = jit.CompilationUnit("def f(n: int):\n    return halved(n) + offset\n")
    module = jit.script(Grow())
    module.define("def g(self, n: int):\n    return unit.f(n) + offset\n")
    assert (unit.f(3), module.g(3)) == (3.5, 5.5)
    with pytest.raises(RuntimeError, match="already compiled"):
        module.define("def forward(self):\n    return 1\n")


def test_a_bare_exception_keeps_its_message():
    @jit.ignore
    def connect() -> int:
        raise Exception("nobody listens")

    def start():
        return connect()

    with pytest.raises(RuntimeError, match="nobody listens"):
        jit.script(start)()


def test_an_operators_int_is_not_truncated():
    total = jit.script(lambda x, axis: x.cumsum(axis))
    assert total(torch.ones(1, 2), torch.tensor(1)).tolist() == [[1, 2]]
    with pytest.raises(RuntimeError, match="integral"):
        total(torch.ones(1, 2), torch.tensor(0.9))


class Order(enum.IntEnum):
    NONE = 0
    SQUARE = 2


class Side(str, enum.Enum):  # noqa: UP042
    LEFT = "left"


class Curve(nn.Module):
    def __init__(self):
        super().__init__()
        self.order, self.side, self.sum = Order.SQUARE, Side.LEFT, nn.Buffer(torch.ones(1))

    @jit.export
    def __getstate__(self):
        return self.sum, self.training

    @jit.export
    def __setstate__(self, state):
        self.sum, self.training = state
        self.order, self.side = Order.SQUARE, Side.LEFT

    def forward(self):
        return self.order == 2, self.side != "left", bool(self.order)


@pytest.mark.parametrize("library", LIBRARIES)
def test_mixed_in_enums_outlast_a_save(library):
    assert reloaded(jit.script(Curve()), __import__(library))() == (True, False, True)


def test_python_gets_mixed_in_enums_back():
    loaded = reloaded(reloaded(jit.script(Curve())))
    assert (loaded.order, str(loaded.order), loaded.side) == (2, "2", "left")


def test_an_archives_gradient_is_a_tensor_and_append_gives_its_list(engine):
    model = jit.load(
        handmade(
            "class M(Module):\n"
            "  def forward(self: __torch__.M, x: Tensor) -> Tuple[List[Tensor], Tensor]:\n"
            "    torch.autograd.backward(torch.sum(torch.mul(x, x)))\n"
            "    g = ops.prim.grad(x)\n"
            "    return (torch.append([g], torch.neg(g)), g)\n"
        )
    )
    assert model(torch.ones(1, requires_grad=True)) == ([2, -2], 2)


@pytest.mark.parametrize("path", ["my-model.3f2a", "lambda.v1-5"])
def test_an_archives_folders_need_not_be_identifiers(path):
    odd = type("Odd", (nn.Tanh,), {"__module__": "x" * len(path)})
    saved, changed = jit.script(nn.Sequential(odd())).save_to_buffer(), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved)) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            content = source.read(name).replace(odd.__module__.encode(), path.encode())
            target.writestr(name.replace(odd.__module__, path.replace(".", "/")), content)
    assert reloaded(jit.load(io.BytesIO(changed.getvalue())))(torch.zeros(1)) == 0


@pytest.mark.torch
def test_meta_tensors_load_as_nan():
    pytorch, saved = __import__("torch"), io.BytesIO()
    pytorch.jit.save(pytorch.jit.script(pytorch.nn.Linear(2, 1, device="meta")), saved)
    model = jit.load(io.BytesIO(saved.getvalue()))
    assert model(torch.ones(2)).isnan()
    model.load_state_dict({"weight": torch.ones(1, 2), "bias": torch.ones(1)})
    assert model(torch.ones(2)) == 3


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("padding", [[0, 0, 1], [1, 0, 0]])
@pytest.mark.parametrize("options", [{}, {"norm_first": True}])
@pytest.mark.parametrize("learns", [False, True])
def test_an_encoder_gives_zeros_where_pytorchs_does(padding, options, learns):
    def result(library, compiled):
        library.manual_seed(0)
        layer = library.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True, **options)
        encoder = compiled(library.nn.TransformerEncoder(layer, 1).eval())
        mask = library.tensor([padding, [0, 0, 0]]).bool()
        with library.set_grad_enabled(learns):
            return (encoder(library.rand(2, 3, 4), None, mask) == 0).tolist()

    expected = result(__import__("torch"), lambda module: module)
    assert result(torch, jit.script) == result(torch, lambda module: module) == expected
