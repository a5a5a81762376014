"""`script` from outside: the call boundary, errors, and where scripts follow TorchScript."""

import io
import math

import numpy as np
import pytest
from scripts import define, one_liner

import embervm as torch
from embervm import jit, nn


def run(line, *args):
    return torch.script(define(one_liner(line)).main)(*args)


AS_TORCHSCRIPT = {
    "n * 2**62 > 0, (1 << 62) * 2 * n, 1 / (n - 3), 2**n": (True, -(2**63), math.inf, 8.0),
    "round(2.5 * n), max(n, 0.5), torch.add(2, n)": (8.0, 3.0, 5),
    "torch.zeros(n).dtype, torch.zeros(n).shape": (6, [3]),
}


@pytest.mark.parametrize(("line", "expected"), AS_TORCHSCRIPT.items())
def test_numbers_follow_torchscript(line, expected, engine):
    assert repr(run(line, 3)) == repr(expected)


@pytest.mark.torch
@pytest.mark.parametrize(("line", "expected"), AS_TORCHSCRIPT.items())
def test_torchscript_agrees(line, expected):
    import torch  # its compiler looks for the name among the caller's variables

    assert repr(torch.jit.CompilationUnit(one_liner(line)).main(3)) == repr(expected)


def test_an_empty_list_gives_a_tensor_of_its_static_type(engine):
    made = run("torch.tensor([[i for i in xs]]), torch.tensor([[i > 0 for i in xs]])", [])
    assert [(t.dtype, t.shape) for t in made] == [(torch.int64, (1, 0)), (torch.bool, (1, 0))]


def test_containers_are_copied_and_tensors_are_shared(engine):
    xs, x = [1], torch.zeros(1)
    assert run("xs.append(2) ;; x += 1 ;; xs", x, xs) == [1, 2]
    assert (xs, x.item()) == ([1], 1)
    assert isinstance(run("x + 1", np.ones(2, np.float32)), np.ndarray)


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ((), "'xs' is missing"),
        (([1], 2), "too many arguments"),
        ((["a"],), "has an item that must be int, but is str"),
        (([2**70],), "must fit in 64 bits"),
        ((object(),), r"must be List\[int\], but is object"),
    ],
)
def test_wrong_arguments(args, reason):
    with pytest.raises(RuntimeError, match=reason):
        run("xs", *args)


def test_tolist_without_an_annotation_checks_its_use(engine):
    with pytest.raises(TypeError, match="give it an annotation"):
        run("sum(x.tolist())", torch.ones(2, 2))


NESTED = """
def inner(xs: List[int], n: int):
    return 1 + {}

def main(n: int):
    return inner([1], n)
"""


def test_a_compile_error_shows_its_place_and_who_needs_it():
    with pytest.raises(RuntimeError) as caught:
        torch.script(define(NESTED.format("len(n, 2)")).main)
    _, heading, line, caret = str(caught.value).splitlines()
    assert heading.endswith("line 3, in inner")
    assert (line, caret) == ("    return 1 + len(n, 2)", "               ^^^^^^^^^")
    assert "line 6, in main" in caught.value.__notes__[0]


def test_a_run_time_error_has_the_scripts_stack_and_both_classes(engine):
    with pytest.raises(IndexError) as caught:
        torch.script(define(NESTED.format("xs[n]")).main)(4)
    assert isinstance(caught.value, RuntimeError)
    (note,) = caught.value.__notes__
    assert note.index("line 6, in main") < note.index("line 3, in inner") < note.index("xs[n]")


def test_a_narrowed_attribute_is_checked_after_a_call(engine):
    cell = define("""
class Box:
    def __init__(self):
        self.item: Optional[int] = 1
    def clear(self):
        self.item = None

def main():
    box = Box()
    if box.item is None:
        return 0
    box.clear()
    return box.item + 1
""")
    with pytest.raises(RuntimeError, match="null optional"):
        torch.script(cell.main)()


def test_a_subclass_that_comes_too_late_is_refused():
    cell = define("""
class Base:
    def size(self):
        return 1

@jit.script
def main(base: Base):
    return base.size()

class Same(Base):
    pass

class Late(Base):
    def size(self):
        return 2
""")
    assert cell.main(cell.Same()) == 1
    with pytest.raises(RuntimeError, match="define the subclass before"):
        cell.main(cell.Late())


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.count = nn.Linear(2, 2), 0

    @jit.export
    def reset(self, to: int = 0):
        self.count = to

    @jit.unused
    def debug(self, x):
        return x

    def describe(self):
        return bytes(self.count)

    def forward(self, x, debugs: bool = False):
        self.count += 1
        return self.debug(x) if debugs else self.linear(x)


def test_exported_unused_and_plain_methods(engine):
    module = Counter()
    scripted = torch.script(module)
    scripted.reset(to=2)
    scripted(torch.ones(2))
    assert (scripted.count, module.count, scripted.describe()) == (3, 0, bytes(3))
    assert scripted.linear.weight is module.linear.weight
    with pytest.raises(RuntimeError, match="marked as unused"):
        scripted(torch.ones(2), True)


class Parent(nn.Module):
    def __init__(self, child):
        super().__init__()
        self.child = child

    def forward(self, x):
        self.child.reset(5)
        return self.child(x) * self.child.count


def test_a_loaded_archive_is_a_submodule(engine):
    def reloaded(module):
        torch.save(torch.script(module), buffer := io.BytesIO())
        return torch.load(io.BytesIO(buffer.getvalue()))

    child, x = Counter(), torch.ones(2)
    parent = Parent(reloaded(child))
    for module in (parent, torch.script(parent), reloaded(parent)):
        assert torch.allclose(module(x), child(x) * 6)
        assert list(module.state_dict()) == ["child.linear.weight", "child.linear.bias"]


def test_eager_arithmetic_on_two_numbers_gives_a_tensor():
    results = torch.add(2, 3), torch.mul(2.0, 3), torch.div(1, 2)
    assert [(t.item(), t.dtype) for t in results] == [
        (5, torch.int64),
        (6, torch.float32),
        (0.5, torch.float32),
    ]


@pytest.mark.parametrize("name", ["dict", "append", "len", "list"])
def test_operators_on_containers_are_not_public(name):
    assert not hasattr(torch, name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "line",
    [
        "rows = enumerate(words) ;; list(rows), [i for i, _ in rows]",
        "rows = zip(words, words) ;; next(rows), list(rows)",
        "ValueError(words[0], 2).args",
    ],
)
def test_iterators_and_exceptions_survive_saving(line):
    scripted = torch.script(define(one_liner(line)).main)
    torch.save(scripted, buffer := io.BytesIO())
    assert torch.load(io.BytesIO(buffer.getvalue()))(["a", "b"]) == scripted(["a", "b"])
