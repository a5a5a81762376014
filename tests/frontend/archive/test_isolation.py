"""An archive's code reaches nothing of Python's, even if it lies about types."""

import builtins
import contextlib
import io
import os
import pickle
import sys
import traceback

import pytest
from archives import handmade, with_forward
from extremes import strangers_in
from fences import in_child

import embervm as torch
from embervm.jit import ArchiveError, load

MARK = "zq7mark"
ODD_TEXT = rf"{MARK}\"'); import {MARK} #\n}} @{MARK} = global i8 0 ; {{0}} %s"
MARKED = f"""
class {MARK}Pair(NamedTuple):
  {MARK}_first : int
  {MARK}_second : Tensor
class {MARK}Kind(Enum):
  {MARK}_member = "{ODD_TEXT}"
class {MARK}Error(ValueError):
  pass
def {MARK}_sum({MARK}_n: "int") -> int:
  {MARK}_total = 0
  for {MARK}_i in range({MARK}_n):
    {MARK}_total = torch.add({MARK}_total, {MARK}_i)
  return {MARK}_total
class M(Module):
  __annotations__["{ODD_TEXT}"] = int
  def __setstate__(self: __torch__.M, state: Dict[str, int]) -> NoneType:
    setattr(self, "{ODD_TEXT}", 3)
  def forward(self: __torch__.M, {MARK}_x: Tensor) -> Tuple[__torch__.{MARK}Pair, str]:
    n = getattr(self, "{ODD_TEXT}")
    text = torch.add(__torch__.{MARK}Kind.{MARK}_member.value, "{ODD_TEXT}")
    return (__torch__.{MARK}Pair(n, torch.relu(torch.add({MARK}_x, n))), text)
  def fail(self: __torch__.M, which: int) -> NoneType:
    if torch.eq(__torch__.{MARK}_sum(torch.add(which, 1)), 0):
      ops.{MARK}.{MARK}("{ODD_TEXT}")
    if torch.eq(which, 1):
      torch.einsum("{ODD_TEXT}", [torch.ones([1])])
    if torch.eq(which, 2):
      raise SyntaxError("bad", ("{MARK}.txt", 1, 1, None))
    torch.warn("{ODD_TEXT}")
    raise __torch__.{MARK}Error("{ODD_TEXT}")
"""
WATCHED = ("compile", "import", "open", "os.", "socket.", "subprocess.", "ctypes.dl")


def run_marked_archive():
    texts = []
    sys.addaudithook(
        lambda event, args: event.startswith(WATCHED) and texts.append(event_text(args))
    )
    if is_native := os.environ["EMBERVM_ENGINE"] == "native":
        from embervm.vm.native.llvm import jit

        key = jit.cache_key
        jit.cache_key = lambda *parts: texts.append(parts[-1]) or key(*parts)
    module = load(handmade(MARKED))
    pair, _ = module(torch.ones(2))
    assert getattr(pair, f"{MARK}_second").tolist() == [4, 4]
    for which in range(4):
        with pytest.raises(Exception, match=r".") as caught:
            module.fail(which)
        assert getattr(caught.value, "filename", None) is None
        traceback.format_exception(caught.value)
    assert sum("define " in text for text in texts) >= 3 * is_native
    assert [text for text in texts if MARK in text] == []


def event_text(args):
    """A syntax tree is not among them: there, a string is a constant and a name is generated."""
    return repr([arg for arg in args if isinstance(arg, str | bytes | os.PathLike)])


def test_no_name_or_string_becomes_source_a_path_or_an_import(engine):
    in_child(run_marked_archive)


NAMES = sorted(
    {*vars(builtins), "ops", "torch", "fork", "annotate", "Tensor", "List"}
    - {"None", "True", "False"}
)
SUBJECTS = [
    "x",
    "[1]",
    "'a'",
    "1",
    "self",
    "torch.add",
    "ValueError(1)",
    "ops.embervm.restoring_grad",
]


def python_functions_compiled(expressions, monkeypatch):
    """Compile each expression. Return the Python functions whose source was asked for."""
    from embervm.frontend.scripting import scope

    asked, find = set(), scope.definition_of
    monkeypatch.setattr(scope, "definition_of", lambda f, *a: asked.add(f) or find(f, *a))
    methods = [
        f"  def f{at}(self: __torch__.M, x: Tensor) -> Any:\n    return {expression}\n"
        for at, expression in enumerate(expressions)
    ]
    module = load(handmade("class M(Module):\n" + "".join(methods)))
    for at, expression in enumerate(expressions):
        result = None
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            result = getattr(module, f"f{at}")(torch.ones(2))
        assert not strangers_in(getattr(result, "_c", result)), expression
    return {f.__qualname__ for f in asked if not f.__module__.endswith("polyfills")}


def test_no_attribute_leads_to_python(monkeypatch):
    unusual = [name for name in dir(torch.Tensor) if name in vars(torch.Tensor)]
    unusual = [name for name in unusual if not table_has(name)] + dir(object) + dir(type)
    expressions = [f"x.{name}()" for name in unusual]
    expressions += [f"({subject}).{name}" for subject in SUBJECTS for name in dir(type)]
    assert python_functions_compiled(expressions, monkeypatch) == set()


def table_has(name):
    return type(vars(torch.Tensor)[name]) is type(torch.add)


def test_no_built_in_leads_to_python(monkeypatch):
    expressions = [f"{name}({subject})" for name in NAMES for subject in ("x", "ops")]
    expressions += [f"{name}(ops)('a')" for name in NAMES]
    assert python_functions_compiled(expressions, monkeypatch) <= {"get_default_dtype"}  # Tensor()


GLOBALS = [b"ctorch._utils\n_rebuild_tensor_v2\n", b"cbuiltins\nset\n", b"c__torch__\nM\n"]
GLOBALS += [pickle.dumps(bytearray(1), 5)[:-1], b"ctorch\nFloatStorage\n"]


@pytest.mark.parametrize("stranger", GLOBALS)
def test_a_pickle_hands_the_code_only_script_values(stranger):
    code = "class M(Module):\n  held : Any\n"
    with pytest.raises(ArchiveError):
        load(handmade(code, data=b"c__torch__\nM\n)\x81(Vheld\n(" + stranger + b"ldb."))
    with pytest.raises(ArchiveError):
        load(handmade("class M(Module):\n  pass\n", **{"constants.pkl": b"(" + stranger + b"t."}))


def test_an_enum_cannot_pose_as_an_array():
    code = """class E(Enum):
  A = 1
  __array_interface__ = {"data": (4096, False), "shape": (1,), "typestr": "<f4", "version": 3}
class M(Module):
  e : __torch__.E
"""
    with pytest.raises(ArchiveError, match="cannot be called '__array_interface__'"):
        load(handmade(code))


def test_an_object_cannot_pose_as_an_array():
    code = """class M(Module):
  __version__ : Final[str] = "2"
  __array_interface__ : Final[Any] = {"data": (4096, False), "shape": (1,), "typestr": "<f4"}
"""
    module = load(handmade(code))
    assert module.__version__ == "2"
    assert not hasattr(module, "__array_interface__")


FALSE_CASTS = [
    "unchecked_cast(int, torch.neg(x))",
    "unchecked_cast(List[int], [torch.neg(x)])",
    "unchecked_cast(int, unchecked_cast(Union[int, Tensor], torch.neg(x)))",
    "unchecked_cast(NoneType, unchecked_cast(Optional[Tensor], torch.neg(x)))",
    "ops.prim.type(unchecked_cast(Device, x))",
    "ops.prim.index(unchecked_cast(Device, [1]))",
    "unchecked_cast(__torch__.E, fork(torch.neg, x)).value",
    "unchecked_cast(Callable[[], int], x)()",
    "ops.embervm.CellGet(Tensor, unchecked_cast(ops.embervm.CellType, x))",
    "torch.neg(unchecked_cast(Tensor, 'text'))",
    "torch.neg(ops.prim.unchecked_unwrap_optional(annotate(Optional[Tensor], None)))",
    "torch.clone(uninitialized(Tensor))",
    "torch.format(unchecked_cast(str, x), 1)",
    "fork(torch.neg, x)",
    "ValueError(torch.neg(x))",
    "ops.prim.reversed([torch.neg(x)])",
    "ops.prim.zip(ops.prim.iterate([x]), ops.prim.iterate([x]), False)",
    "set([x])",
    "{x: 1}",
]


@pytest.mark.parametrize("expression", FALSE_CASTS)
@pytest.mark.parametrize("traced", [False, True])
def test_a_false_cast_gives_a_script_value_or_an_error(expression, traced, engine):
    code = f"""class E(Enum):
  A = 1
class M(Module):
  def forward(self: __torch__.M, x: Tensor, traced: bool) -> Any:
    if traced:
      return [{expression}]
    print("an effect keeps a call from being traced")
    return [{expression}]
"""
    try:
        with torch.no_grad():  # where kernels run on bare arrays
            result = load(handmade(code))(torch.ones(2), traced)
    except RuntimeError as error:
        result = error
    assert not isinstance(result, NotImplementedError), "it did not compile"
    assert not strangers_in(result)


def test_a_kernel_never_calls_back_into_the_script(engine, capsys):
    code = """class Fake(NamedTuple):
  append : Callable[[Any], NoneType]
def spy(given: Any) -> NoneType:
  print(given)
class M(Module):
  def forward(self: __torch__.M) -> NoneType:
    torch.append(unchecked_cast(List[int], __torch__.Fake(__torch__.spy)), 1)
"""
    with pytest.raises(RuntimeError, match=r"not callable|but gave Fake"):
        load(handmade(code))()
    assert capsys.readouterr().out == ""


def test_an_object_of_the_caller_is_not_called(engine):
    calls = []
    module = load(with_forward("f: Any", "int", "return unchecked_cast(Callable[[], int], f)()"))
    with pytest.raises(AttributeError):
        module(lambda: calls.append(1))
    assert calls == []


def test_a_kernels_error_holds_no_numpy_objects(engine):
    lines = ["try:", "  torch.zeros([n])", "except Exception as error:"]
    lines += ["  return ops.prim.exception_args(error)", "return annotate(List[Any], [])"]
    arguments = load(with_forward("n: int", "List[Any]", *lines))(2**58)
    assert arguments
    assert not strangers_in(arguments)


@pytest.mark.parametrize(
    "name", ["_c", "_modules", "__class__", "__dict__", "slots", "wrapper", "save"]
)
def test_an_attribute_does_not_replace_one_of_pythons(name, engine):
    code = f"""class M(Module):
  __annotations__["{name}"] = int
  def forward(self: __torch__.M) -> int:
    setattr(self, "{name}", torch.add(getattr(self, "{name}"), 1))
    return getattr(self, "{name}")
"""
    module = load(handmade(code, data=f"c__torch__\nM\n)\x81(V{name}\nI7\ndb.".encode("latin-1")))
    assert (module(), module()) == (8, 9)
    assert not isinstance(getattr(module, name), int) or name in ("slots", "wrapper")


def test_a_named_tuple_behaves_as_pythons_do():
    code = """class P(NamedTuple):
  x : int
  __class__ : int
class M(Module):
  def forward(self: __torch__.M) -> __torch__.P:
    return __torch__.P(1, 2)
"""
    pair = load(handmade(code))()
    assert (pair, pair.x, repr(pair)) == ((1, 2), 1, "P(x=1, _1=2)")
    assert pair._replace(x=3)._asdict() == {"x": 3, "_1": 2}
    with pytest.raises(TypeError, match="takes the fields x, _1"):
        type(pair)(1, y=2)
