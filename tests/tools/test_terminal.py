"""The REPL and the debugger as a person uses them: through a pseudo-terminal."""

import sys

import pytest

if sys.platform == "win32":
    pytest.skip("Windows has no pseudo-terminals", allow_module_level=True)

from pseudo_terminal import BACKSPACE, CTRL_C, CTRL_D, TAB, UP


def test_blocks_are_indented_highlighted_and_kept_in_the_history(terminal):
    repl = terminal()
    repl.enter("def halve(n: int) -> int:", "...")
    repl.enter("if n % 2:", "...")
    repl.enter("return 3 * n + 1", "...")
    repl.enter(BACKSPACE + "return n // 2", "...")
    repl.enter("")
    assert repl.lines[-4:-2] == ["...         return 3 * n + 1", "...     return n // 2"]
    assert {"magenta", "brown"} <= repl.colours()
    repl.enter("[halve(7),", "...")
    assert repl.enter("halve(8)]") == ["[22, 4]"]
    assert repl.enter("6 * 7") == ["42"]
    repl.child.send(CTRL_D)
    assert repl.exit_status() == 0

    again = terminal(NO_COLOR="1")
    again.child.send(UP)
    again.wait_for_line(">>> 6 * 7")
    assert again.enter("") == ["42"]
    assert again.enter("nothing")[0] == "error: 'nothing' is not defined"
    assert again.colours() == {"default"}


def test_an_error_or_an_interrupt_loses_nothing(terminal):
    repl = terminal()
    repl.enter("kept = torch.ones(2)")
    assert repl.enter("kept = kept[5]")[0].startswith("IndexError")
    repl.enter("kept = 'half typed", ending=CTRL_C)
    repl.enter("for i in range(1 << 62):", "...")
    repl.enter("if i == 0: print('spinning')", "...")
    repl.enter("", "")
    repl.wait_until(lambda: "spinning" in repl.lines)
    repl.enter("", ending=CTRL_C)
    assert repl.lines[-2].endswith("KeyboardInterrupt")
    assert repl.enter("kept") == ["tensor([1., 1.])"]


def test_tab_completes_names_attributes_operators_and_paths(terminal, policy):
    repl = terminal("repl", policy)
    assert "  forward(observation: Tensor) -> Tensor" in repl.lines
    for typed, completed in [
        ("mode", "model"),
        ("model.hidden.we", "model.hidden.weight"),
        ("torch.ones(2).unsafe_ch", "torch.ones(2).unsafe_chunk"),
        ("torch.linalg.slog", "torch.linalg.slogdet"),
        (":mod", ":modes"),
        (":op scaled_dot", ":op scaled_dot_product_attention"),
        (":load examples/pol", ":load examples/policy.pt"),
    ]:
        repl.child.send(typed + TAB)
        repl.wait_for_line(f">>> {completed}")
        repl.enter("", ending=CTRL_C)


def test_the_debugger_inside_the_repl(terminal, policy):
    repl = terminal("repl", policy)
    repl.enter(":debug force = model(torch.tensor([0.0, 0.0, 0.1, 0.0]))", "(debug)")
    repl.enter("break linear", "(debug)")
    assert repl.enter("continue", "(debug)")[0] == "breakpoint 1, aten::linear"
    stack = repl.enter("stack", "(debug)")
    assert stack == ["2  float32[16]", "1  float32[16, 4]", "0  float32[4] {0, 0, 0.5, 0}"]
    assert repl.enter("stepi", "(debug)")[-1].strip() == "stack: [float32[16]]"
    repl.enter("delete", "(debug)")
    repl.enter("continue")
    assert repl.enter("bool(force > 1)") == ["True"]


def test_ctrl_c_stops_a_running_call_in_the_debugger(terminal, source, tmp_path):
    name = source("""
        def main(limit: int) -> int:
            total = 0
            print("spinning")
            while total < limit:
                total += 1
            return total
    """)
    debugger = terminal("debug", tmp_path / name, 2**62, prompt="(debug)")
    debugger.enter("continue", "")
    debugger.wait_until(lambda: "spinning" in debugger.lines)
    debugger.enter("", "(debug)", ending=CTRL_C)
    assert any(line.endswith("interrupted") for line in debugger.lines)
    assert debugger.enter("print total < limit", "(debug)") == ["True"]
    debugger.child.send("quit\r")
    assert debugger.exit_status() == 0
