"""Python, each engine, and a saved copy agree on programs that nobody wrote.

EMBERVM_PROGRAMS=20000 is the long mode: that many programs, and new ones at each run.
"""

import os
import random
from dataclasses import replace

import numpy as np
import pytest
from agreement import check_program, checked_passes
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st
from programs import python_function, random_program

import embervm
from embervm.ops.core.modes import state
from embervm.vm.bytecode.codegen import generate
from embervm.vm.bytecode.instructions import Instruction, Opcode
from embervm.vm.bytecode.verifier import VerificationError, verify
from embervm.vm.engines.interpreter import Frame
from embervm.vm.engines.translator import translate
from embervm.vm.ir.checker import check_graph
from embervm.vm.ir.graph import walk
from embervm.vm.ir.parser import parse_graph
from embervm.vm.ir.printer import show_value

LONG = int(os.environ.get("EMBERVM_PROGRAMS", "0"))


def examples(count):
    checks = list(HealthCheck)
    options = {"deadline": None, "database": None, "suppress_health_check": checks}
    return settings(max_examples=LONG or count, derandomize=not LONG, **options)


@examples(30)
@given(st.randoms(use_true_random=True))
def test_generated_programs_agree(source):
    note(text := random_program(source))
    check_program(text)


BODIES = {
    "a cleanup reads the round that is ending": """
    for i in range(2):
        before, n = n, n + 1
        try:
            continue
        finally:
            log.append(float(before))""",
    "equal lists are not one list": """
    a, b = [1, 0], [1, 0]
    log.append(float(a is b))""",
    "a closure writes to a list": """
    a = [1, 0]
    def change() -> int:
        a[0] = 5
        return 0
    change()
    log.append(float(a[0]))""",
    "a cast stays behind its test": """
    found = maybe(x, flag)
    for i in range(2):
        if found is None:
            continue
        log.append(float(found.dim()))""",
    "the first error of a round is the one raised": """
    for i in range(2):
        a = [1][i + 1]
        log.append(float(a + 3 // n))""",
    "a random write is never folded": """
    for i in range(2):
        log.append(float(torch.tensor([2.0]).normal_()))""",
    "adding zero copies": """
    y = x + 0
    y.mul_(2)""",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_known_traps(body):
    header = "def program(x: Tensor, y: Tensor, n: int, flag: bool):\n    log: list[float] = []"
    check_program(f"{header}{body}\n    return x, y, n, log\n")


# It has no cells and no casts, whose types the verifier takes on trust.
ORIGINAL = """
graph f(%x: Tensor, %n: int) -> Tensor:
  %r: Iterable[int] = prim::range(0, %n, 1)
  %out: Tensor = for(%r, %x) as (%i: int, %a: Tensor):
    %b: Tensor = scope[grad]:
      aten::set_grad_enabled(False)
      %c: Tensor = try:
        %q: int = aten::floordiv.int(6, %i)
        %d: Tensor = aten::add.Scalar(%a, %q, 1)
        yield(%d)
      except as (%error: Exception):
        yield(%x)
      yield(%c)
    %last: bool = aten::eq.int(%i, 2)
    try:
      if(%last):
        break(%b)
      else:
        yield
      yield
    finally:
      %e: Tensor = aten::relu(%a)
      yield
    continue(%b)
  return(%out)
"""


def mutated(code, source):
    instructions = list(code.instructions)
    for _ in range(source.randint(1, 2)):
        at, other = source.randrange(len(instructions)), source.choice(instructions)
        opcode = source.choice(list(Opcode))
        changes = [[], [other], [other, instructions[at]], [Instruction(opcode, other.operand)]]
        changes.append([instructions[at]._replace(operand=other.operand)])
        instructions[at : at + 1] = source.choice(changes)
    return replace(code, instructions=instructions)


def stepped(code, args):
    """How a checked run ends, or None if it goes on and on."""
    frame = Frame(code, args, checked=True)
    for _ in range(1000):
        try:
            frame.step()
        except (ZeroDivisionError, ValueError) as error:  # a divisor or a step of zero
            frame.fail(error)
        if frame.outcome:
            return frame.outcome
    return None


def test_mutated_bytecode_is_refused_or_runs():
    original, source, accepted = generate(parse_graph(ORIGINAL)), random.Random(0), 0
    for _ in range(max(LONG, 3000)):
        code, args = mutated(original, source), (embervm.ones(2), 4)
        try:
            verify(code)
        except VerificationError:
            continue
        accepted += 1
        with embervm.enable_grad():
            match stepped(code, args):
                case Opcode.RETURN, result:
                    np.testing.assert_array_equal(translate(code)(*args), result)
                case Opcode.RAISE, error:
                    with pytest.raises(type(error)):
                        translate(code)(*args)
    assert accepted > 50


@pytest.mark.parametrize("seed", range(10))
def test_printed_ir_reads_back(seed):
    lowered = embervm.jit.script(python_function(random_program(random.Random(seed)))).graph
    with embervm.no_grad():
        optimised = checked_passes(lowered, state.modes)
    for graph in (lowered, optimised):
        nodes = list(walk(graph.body.nodes))
        named = [node.operator.detail if node.operator else node.detail for node in nodes]
        named += [part for node in nodes for value in node.outputs for part in value.type.parts]
        check_graph(twin := parse_graph(str(graph), {show_value(thing): thing for thing in named}))
        assert str(twin) == str(graph)
