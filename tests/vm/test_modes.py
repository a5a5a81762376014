import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import GradOff

import embervm as torch
from embervm.ops.core.modes import state
from embervm.vm.bytecode.codegen import generate
from embervm.vm.bytecode.disassembler import disassemble
from embervm.vm.runtime.function import Function


@torch.jit.ignore
def interrupt() -> None:
    assert not torch.is_grad_enabled()
    raise KeyboardInterrupt


def leave(how: str) -> bool:
    for _ in range(2):
        with torch.inference_mode(), torch.autocast("cpu"), torch._C.DisableTorchFunction():
            if how == "return":
                return torch.is_grad_enabled()
            if how == "break":
                break
            if how == "continue":
                continue
            if how == "raise":
                raise ValueError(how)
            interrupt()
    return torch.is_grad_enabled()


def test_modes_are_restored_on_every_exit(engine):
    before = state.modes
    for function in (leave, torch.jit.script(leave)):
        for how, enabled in [("return", False), ("break", True), ("continue", True)]:
            assert function(how) is enabled
            assert state.modes is before
        for how, error in [("raise", ValueError), ("interrupt", KeyboardInterrupt)]:
            with pytest.raises(error):
                function(how)
            assert state.modes is before


def test_listing_shows_the_pair_even_for_a_class():
    def built_in(x):
        with torch.no_grad():
            return x * 2

    def by_class(x):
        with GradOff():
            return x * 2

    for function in (built_in, by_class):
        listing = disassemble(
            generate(Function.of_graph(torch.jit.script(function).graph).optimised(None))
        )
        assert listing.count("SAVE_MODE grad") == listing.count("RESTORE_MODE grad") == 1
        assert "prim::" not in listing


class FastPath(torch.nn.Module):
    def forward(self, x):
        if not self.training and not torch._C._is_any_autocast_enabled():
            return x @ x, True
        return x @ x, False


def test_autocast_query_folds_once_specialised():
    graph = torch.jit.script(FastPath()).forward.graph
    assert "_is_any_autocast_enabled" in str(Function.of_graph(graph).optimised(None))
    assert "_is_any_autocast_enabled" not in str(Function.of_graph(graph).optimised(state.modes))


def test_eight_threads_in_different_modes(engine):
    module, barrier = torch.jit.script(FastPath().eval()), threading.Barrier(8)
    x = torch.ones(2, 2, requires_grad=True)

    def work(index):
        grad, cast = bool(index & 1), bool(index & 2)
        with torch.set_grad_enabled(grad), torch.autocast("cpu", enabled=cast):
            barrier.wait()
            seen = {(y.requires_grad, y.dtype, fast) for y, fast in map(module, [x] * 100)}
        assert seen == {(grad, torch.bfloat16 if cast else torch.float32, not cast)}

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
