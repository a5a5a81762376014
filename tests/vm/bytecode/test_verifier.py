import pytest

from embervm.ops.core.modes import Mode
from embervm.ops.core.types import ANY, BOOL, INT, NONE
from embervm.ops.registry import table
from embervm.vm.bytecode.instructions import Code, Instruction, Opcode
from embervm.vm.bytecode.verifier import VerificationError, verify
from embervm.vm.engines.interpreter import interpret
from embervm.vm.engines.translator import translate

OPERANDS = {
    "one": (1, INT),
    "true": (True, BOOL),
    "none": (None, NONE),
    "liar": ("text", INT),
    "neg": (table.lookup("aten::neg.int"), 1),
    "grad": (Mode.GRAD, 2),
    "autocast": (Mode.AUTOCAST, 2),
    **{f"r{i}": i for i in range(4)},
}
DONE = "CONST one; RETURN"


def assembled(text):
    """A function of one int, with an int register and one of any type."""
    lines = [line.split() for line in text.split(";")]
    instructions = [Instruction(Opcode[name], *map(OPERANDS.get, rest)) for name, *rest in lines]
    return Code("f", 1, [INT, INT, ANY], INT, instructions)


@pytest.mark.parametrize(
    ("invariant", "text"),
    [
        ("operand", "LOAD r3; RETURN"),
        ("operand", "CONST liar; RETURN"),
        ("operand", "OP one; RETURN"),
        ("structure", f"END; {DONE}"),
        ("structure", f"LOOP; {DONE}"),
        ("structure", f"LOOP; ELSE; END; {DONE}"),
        ("structure", f"TRY; END; {DONE}"),
        ("structure", "BREAK"),
        ("underflow", "OP neg; RETURN"),
        ("type", "CONST none; RETURN"),
        ("type", "CONST none; OP neg; RETURN"),
        ("type", f"CONST none; STORE r1; {DONE}"),
        ("type", f"CONST one; IF; END; {DONE}"),
        ("type", "CONST one; RAISE"),
        ("join", "CONST true; IF; CONST one; END; RETURN"),
        ("unset", "LOAD r1; RETURN"),
        ("unset", "MOVE r0; POP; LOAD r0; RETURN"),
        ("unset", "CONST true; IF; CONST one; STORE r1; END; LOAD r1; RETURN"),
        ("unset", "LOOP; MOVE r0; POP; END"),
        ("unset", f"TRY; CLEAR r0; EXCEPT r2; LOAD r0; POP; END; {DONE}"),
        ("unset", "LOOP; TRY; BREAK; FINALLY; CLEAR r0; END; END; LOAD r0; RETURN"),
        ("result", f"CONST none; CONST none; {DONE}"),
        ("result", f"CONST true; IF; {DONE}; END"),
        ("pair", f"SAVE_MODE grad; {DONE}"),
        ("pair", f"RESTORE_MODE grad; {DONE}"),
        ("pair", f"SAVE_MODE grad; TRY; FINALLY; END; {DONE}"),
        ("pair", f"SAVE_MODE grad; TRY; FINALLY; RESTORE_MODE autocast; END; {DONE}"),
        ("pair", f"SAVE_MODE grad; TRY; CLEAR r2; FINALLY; RESTORE_MODE grad; END; {DONE}"),
    ],
)
def test_broken_bytecode_is_refused_by_name(invariant, text):
    with pytest.raises(VerificationError, match=f"'{invariant}'"):
        verify(assembled(text))


def test_engines_run_only_verified_code():
    code = assembled(
        "SAVE_MODE grad; TRY; LOAD r0; OP neg; RETURN; FINALLY; RESTORE_MODE grad; END"
    )
    for run in (lambda: translate(code)(3), lambda: interpret(code, True, 3)):
        code.verified = False
        with pytest.raises(RuntimeError, match="not been verified"):
            run()
        verify(code)
        assert run() == -3
