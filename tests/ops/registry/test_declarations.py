"""The table refuses an operator that breaks its declaration, and names it."""

import pytest

import embervm
from embervm.ops.core.errors import DeclarationError
from embervm.ops.core.modes import Mode, set_mode
from embervm.ops.dispatch.checked import checked_call
from embervm.ops.dispatch.stack_kernels import stack_kernel
from embervm.ops.registry import table
from embervm.vm.ir.parser import parse_graph
from embervm.vm.runtime.function import Function

SETTER = "trial::set_grad_enabled(bool val) -> ()"
WRONG_EFFECT = "trial::set_grad_enabled: wrong stack effect"


@pytest.fixture(autouse=True)
def own_namespace():
    with embervm.enable_grad():
        yield
    for name, found in list(table._added.items()):  # a look-up would refuse them again
        for operator in list(found) if name.startswith("trial::") else ():
            table.remove(operator)


def call_setter():
    text = "graph f() -> bool: trial::set_grad_enabled(False) %on: bool = aten::is_grad_enabled()"
    return Function.of_graph(parse_graph(f"{text} return(%on)")).select()()


def test_annotated_kernel_that_returns_a_value():
    @table.primitive(SETTER)
    def setter(val: bool) -> bool:
        return val

    with pytest.raises(DeclarationError, match=WRONG_EFFECT):
        table.lookup("trial::set_grad_enabled")


def test_plain_kernel_that_returns_a_value(engine):
    table.primitive(SETTER)(lambda val: (None,))
    with pytest.raises(DeclarationError, match=WRONG_EFFECT):
        call_setter()


@pytest.mark.parametrize("kernel", [lambda s: s.append(s.pop() and None), list.clear, len])
def test_stack_kernel_with_a_wrong_effect(kernel, engine):
    stack_kernel(SETTER)(kernel)
    with pytest.raises(DeclarationError, match=WRONG_EFFECT):
        call_setter()


def test_right_stack_kernel(engine):
    declare = stack_kernel(SETTER, writes={Mode.GRAD}, sets=Mode.GRAD)
    declare(lambda stack: set_mode(Mode.GRAD, stack.pop()))
    assert call_setter() is False
    assert not embervm.is_grad_enabled()


@pytest.mark.parametrize(
    ("declare", "signature", "kernel", "reason"),
    [
        (table.op, "(Tensor x) -> Tensor", lambda x: x[:], "must be fresh"),
        (table.view, "(Tensor(a) x) -> Tensor(a)", lambda x: x.copy(), "must be a view"),
        (table.composite, "(Tensor(a) x) -> Tensor(a)", lambda x: x, "returned its input"),
        (table.composite, "(Tensor x) -> Tensor", lambda x: x.add_(1) + 1, "wrote to an argument"),
        (table.composite, "(Tensor x) -> Tensor", lambda x: embervm.rand(1), "drew random"),
        (table.op, "(Tensor x) -> int", lambda x: 0.5, "declares int"),
    ],
)
def test_broken_promise(declare, signature, kernel, reason):
    declare(f"trial::liar{signature}")(kernel)
    with pytest.raises(DeclarationError, match=f"trial::liar: .*{reason}"):
        checked_call(table.lookup("trial::liar"), [embervm.ones(2)])


@pytest.mark.parametrize("call", ["rand_x(int a)", "my_dropout(int a)", "noise(Generator? a)"])
def test_untagged_random_operator(call):
    table.op(f"trial::{call} -> Tensor")(lambda a: a)
    name = "trial::" + call.partition("(")[0]
    with pytest.raises(DeclarationError, match=f"{name}: .*nondeterministic_seeded"):
        table.lookup(name)


def test_duplicate_declaration():
    table.primitive("trial::twin(int a) -> int", "trial::twin(float a) -> float")(lambda a: a)
    with pytest.raises(DeclarationError, match="trial::twin: it is declared twice"):
        table.lookup("trial::twin")
