"""A variant: the code of one recording, first on NumPy's kernels and then as machine code."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from embervm.ops.core.modes import Mode, Modes, switched
from embervm.ops.core.tensor import map_tensors
from embervm.ops.registry.opaque import Opaque
from embervm.ops.symbolic.dims import Atom, Scalar
from embervm.vm.bytecode.codegen import generate
from embervm.vm.engines.translator import translate
from embervm.vm.ir.source import Position
from embervm.vm.native.tensor.arenas import Arenas
from embervm.vm.passes.checkpoints import with_checkpoints
from embervm.vm.runtime import background
from embervm.vm.specialise.recording import Recording
from embervm.vm.specialise.regions import Code, Run, code_of
from embervm.vm.specialise.symbols import Call


class _Dropped(Exception):
    """The variant was given up while it was being compiled."""


class Note(NamedTuple):
    """What became of one operator."""

    position: Position | None
    operator: str
    reason: str  # why it is not machine code, if it is not


class Variant:
    def __init__(self, recording: Recording, arenas: Arenas, modes: Modes) -> None:
        self.recording: Recording | None = recording
        self.enter, self.blame, self.weights = recording.enter, recording.blame, recording.weights
        self.names, self.is_exact = recording.names, recording.is_exact
        self.arenas, self.modes = arenas, modes
        self.calls = self.debt = self.paid = self.strays = self.regions = 0
        self.notes: list[Note] = []
        self.is_dropped = False
        self.worker: threading.Thread | None = None

    def install(self, code: Code, reason: str) -> Callable[..., Any]:
        graph = with_checkpoints(code.graph) if self.modes.limited else code.graph
        run = translate(generate(graph))
        self.regions = sum(isinstance(step, Run) for step in code.plan)
        self.notes = [
            Note(call.position, call.detail.name, (call.reason or reason) * (call is step))
            for step in code.plan
            for call in (step.calls if isinstance(step, Run) else [step])
            if isinstance(call, Call)
        ]
        if code.computes and self.modes.values[Mode.AUTOCAST]:  # its casts are in the recording
            run = switched(Mode.AUTOCAST, False)(run)
        self.names["code"] = run = np.errstate(all="ignore")(run) if code.computes else run
        return run

    def use_kernels(self, reason: str) -> Callable[..., Any]:
        assert self.recording
        return self.install(code_of(self.recording, None), reason)

    def use_machine_code(self, mixes: bool) -> None:
        from embervm.vm.native.tensor.region import compile_region  # which loads LLVM

        def proceed() -> None:
            if self.is_dropped:
                raise _Dropped

        def compile_run(run: Run) -> tuple[Callable[..., object], Sequence[Atom | Scalar]]:
            proceed()
            inputs = {node: symbol.layout for symbol, node in run.inputs.items()}
            outputs = list(zip(run.results, run.outputs.values()))
            return compile_region(inputs, outputs, run.checks, self.arenas, mixes, proceed)  # type: ignore[arg-type]

        if (recording := self.recording) is None:  # without a worker, callers may race for the job
            return
        self.install(code_of(recording, compile_run), "its neighbours are not machine code")
        for value in (value for node in recording.graph.body.nodes for value in node.outputs):
            map_tensors(value.is_constant and value.constant, lambda packed: packed.trim(), Opaque)
        self.recording = None

    def move_up_later(self, mixes: bool, on_fault: Callable[[Exception], str]) -> None:
        """Calls run on NumPy's kernels meanwhile."""
        assert self.recording
        plain = self.use_kernels("it is still being compiled")

        def job() -> None:
            if self.names["code"] is waiting and not self.is_dropped:
                try:
                    with suppress(_Dropped):
                        self.use_machine_code(mixes)
                except Exception as error:  # users lose only speed
                    self.use_kernels(on_fault(error))

        def waiting(*args: object) -> Any:
            background.hurry.moves += 1
            is_new = not (self.worker and self.worker.is_alive())
            result = plain(*args)
            if is_new:
                self.worker = background.submit(job)
            return result

        self.names["code"] = waiting
