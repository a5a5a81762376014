"""Users' own operators."""

import io
import re
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest

import embervm
from embervm.library import operator
from embervm.ops.registry import table

X = embervm.tensor([1.0, 2.0, 3.0])


@pytest.fixture(autouse=True)
def forgotten_afterwards():
    yield
    for kernel in embervm.library._declared.values():
        table.remove(kernel.operator)
    embervm.library._declared.clear()


def scripted_caller():
    @embervm.script
    def call(x):
        return embervm.ops.mine.f(x + 1)

    return call


def test_the_documentation_runs(tmp_path, engine):
    text = (Path(__file__).parents[2] / "docs/custom-operators.md").read_text()
    (tmp_path / "page.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)))
    assert runpy.run_path(str(tmp_path / "page.py"))["smooth"](X).shape == (3,)


def test_values_of_many_types_cross(engine):
    @operator("mine::f(Tensor[] xs, Tensor? b=None, *, float k=2.) -> (Tensor[], int, Tensor)")
    def f(xs, b, *, k):
        return [x[::-1] * k for x in xs], np.int64(len(xs)), xs[0].sum()

    @embervm.script
    def call(x):
        scaled, count, total = embervm.ops.mine.f([x, x], k=3.0)
        return scaled[1] + count + total

    assert call(X).tolist() == [17, 14, 11]


@pytest.mark.parametrize(
    ("results", "function", "message"),
    [
        ("Tensor", lambda x: x, "must be fresh"),
        ("Tensor", lambda x: x[1:], "must be fresh"),
        ("(Tensor, Tensor)", lambda x: (x + 1,) * 2, "must be fresh"),
        ("Tensor", lambda x: np.add(x, 1, out=x), "schema does not mark"),
        ("Tensor", lambda x: None, "declares Tensor, but gave NoneType"),
        ("Tensor", lambda x: embervm.ones(2), "returned as an array"),
        ("Tensor", lambda x: np.array(["a"]), "cannot hold"),
        ("int", lambda x: 1.5, "declares int, but gave float"),
        ("(Tensor, int)", lambda x: x + 1, "2 results declared"),
        ("()", lambda x: 1, "0 results declared"),
        ("Tensor", lambda x: x + np.ones(2), r"broadcast.*float32\[3\]"),
    ],
)
def test_a_broken_promise_is_refused_by_name(engine, results, function, message):
    eager = operator(f"mine::f(Tensor x) -> {results}")(function)
    for call in (eager, scripted_caller()):
        with pytest.raises(RuntimeError, match=f"mine::f.*{message}"):
            call(X)
    assert X.tolist() == [1, 2, 3]


def test_declared_views_and_writes(engine):
    operator("mine::tail(Tensor(a) x) -> Tensor(a)")(lambda x: x[1:])
    operator("mine::double_(Tensor(a!) x) -> ()")(lambda x: x.__imul__(2) is None or None)

    @embervm.script
    def call(x):
        y = x + 0
        before = y.sum()
        embervm.ops.mine.double_(embervm.ops.mine.tail(y))
        return y, before, y.sum()

    assert [part.tolist() for part in call(X)] == [[1, 4, 6], 6, 11]
    with pytest.raises(RuntimeError, match="must be a view"):
        operator("mine::tail(Tensor(a) x) -> Tensor(a)")(lambda x: x.copy())(X)


def test_every_call_is_made(engine):
    seen = []
    operator("mine::f(int n) -> int")(lambda n: seen.append(n) or len(seen))

    @embervm.script
    def call():
        embervm.ops.mine.f(1)
        return embervm.ops.mine.f(1) + embervm.ops.mine.f(1)

    assert (call(), call()) == (5, 11)


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        ("aten::f(Tensor x) -> Tensor", {}, "built in"),
        ("table::f(Tensor x) -> Tensor", {}, "module of embervm.ops"),
        ("f(Tensor x) -> Tensor", {}, "namespace::operator"),
        ("mine::f(Tensor x, int n) -> Tensor", {}, "does not take"),
        ("mine::f(t x) -> t", {}, "definite type"),
        ("mine::f(Tensor x) -> Tensor(a)", {}, "alias annotation"),
        ("mine::rand(Tensor x) -> Tensor", {}, "nondeterministic_seeded"),
        ("mine::f(Tensor x) -> Tensor", {"grads": {"y": lambda grad: grad}}, "names y"),
        ("mine::f(Tensor x) -> Tensor", {"tags": [embervm.Tag.never_raises]}, "its tags"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(schema, options, message):
    with pytest.raises(RuntimeError, match=message):
        operator(schema, **options)(lambda x: x + 1)
    assert not table.overloads(schema.partition("(")[0])


def test_derivatives(engine):
    x = X.clone().requires_grad_()
    operator("mine::f(Tensor x) -> Tensor")(np.square)
    with pytest.raises(RuntimeError, match="not implemented"):
        scripted_caller()(x).sum().backward()
    operator("mine::f(Tensor x) -> Tensor", grads={"x": lambda grad, x: 2 * x * grad})(np.square)
    scripted_caller()(x).sum().backward()
    assert x.grad.tolist() == [4, 6, 8]


def test_declaring_again_replaces(engine):
    eager, call = operator("mine::f(Tensor x) -> Tensor")(lambda x: x * 2), scripted_caller()
    assert (eager(X)[0], call(X)[0]) == (2, 4)
    operator("mine::f(Tensor x) -> Tensor")(lambda x: x * 3)
    assert (eager(X)[0], call(X)[0]) == (3, 6)
    operator("mine::f(Tensor x, int k=5) -> Tensor")(lambda x, k: x * k)
    assert (eager(X)[0], scripted_caller()(X)[0]) == (5, 10)
    with pytest.raises(RuntimeError, match="schema has changed"):
        call(X)


def test_an_archive_may_be_loaded_first(engine):
    code = """class M(Module):
  __parameters__ = []
  def forward(self: __torch__.M, x: Tensor) -> Tensor:
    return ops.theirs.negate(x)
"""
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("m/version", "3\n")
        archive.writestr("m/code/__torch__.py", code)
        archive.writestr("m/constants.pkl", b"\x80\2).")
        archive.writestr("m/data.pkl", b"\x80\2c__torch__\nM\n)\x81}b.")
    early, earlier = (embervm.load(io.BytesIO(stream.getvalue())) for _ in range(2))
    with pytest.raises(NotImplementedError, match="theirs::negate"):
        earlier(X)
    operator("theirs::negate(Tensor x) -> Tensor")(lambda x: -x)
    assert early(X).tolist() == [-1, -2, -3]
