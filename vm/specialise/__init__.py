"""Specialising hot calls on their arguments' layouts, the modes, and the module's attributes.

A call that keeps coming in one form is traced. The trace runs on NumPy at once; if it stays hot
and llvmlite is installed, a background thread turns runs of its steps into native regions.
"""

from __future__ import annotations

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from embervm.ops.core import dtypes, types
from embervm.ops.core.limits import LimitError
from embervm.ops.core.modes import Modes, state
from embervm.ops.core.tensor import Tensor, overriding_tensors, tensors_in
from embervm.vm import native
from embervm.vm.bytecode.codegen import generate
from embervm.vm.engines.translator import translate
from embervm.vm.passes.checkpoints import with_checkpoints
from embervm.vm.runtime.function import Function, forced_engine
from embervm.vm.specialise.guards import Guards, WrongGuess, form_of

_HOT_CALLS = 3  # of one form
_MOST_VARIANTS = 8  # of one function; later forms run the general code
_MOST_TRACES = 24  # ever, for one function, so that changing weights cannot keep it tracing
_MOST_FAILURES = 3
# A variant earns one credit for a call, pays for a wrong guess, and goes when it is in debt.
_FIRST_CREDIT, _MOST_CREDIT, _WRONG_GUESS = 8, 64, 5
_MOST_COUNTERS = 1024
_NATIVE_AFTER = 0.02  # seconds spent in a variant
_COMPILER = "embervm compiler"


def wait_for_compiler(seconds: float = 60) -> None:
    for thread in threading.enumerate():
        if thread.name == _COMPILER and thread.is_alive():
            thread.join(seconds)


if hasattr(os, "register_at_fork"):  # a child would inherit LLVM's lock, and half-done imports
    os.register_at_fork(before=wait_for_compiler)


class Variant:
    """One trace of a function, and its guards."""

    def __init__(
        self, function: Function, bound: Sequence[Any], args: Sequence[Any], engine: str | None
    ) -> None:
        from embervm.vm.specialise.tracer import trace_call  # cold starts never get this far

        self.name, self.is_limited = function.name, state.modes.limited
        self.guards: Guards
        self.trace, self.guards = trace_call(function.graph, [*bound, *args])
        self.trace.forget_examples()
        self.tensors_of: Callable[[Any], Sequence[Tensor]] = tensors_in
        direct = [at for at, arg in enumerate(args) if isinstance(arg, Tensor)]
        if direct and len(tensors_in(tuple(args))) == len(direct) == direct[-1] + 1 - direct[0]:
            self.tensors_of = itemgetter(slice(direct[0], direct[-1] + 1))
        self.spent, self.credit = 0.0, _FIRST_CREDIT
        self.run = self.plain = self.compiled(with_native=engine == "native")
        if engine is None and native.is_available():
            self.run = self.timed

    def compiled(self, with_native: bool) -> Callable[..., Any]:
        from embervm.vm.specialise.emission import graph_of
        from embervm.vm.specialise.tuning import tuned

        trace = self.trace
        if with_native:
            from embervm.vm.native.regions import with_regions

            trace = with_regions(trace)
        graph = graph_of(tuned(trace), self.name)
        run = translate(generate(with_checkpoints(graph) if self.is_limited else graph))
        calls = [step.operator.name for step in trace.steps if not isinstance(step, tuple)]
        self.regions = calls.count("prim::native_region")
        return run if self.regions == len(calls) else np.errstate(all="ignore")(run)

    def timed(self, *tensors: Tensor) -> Any:
        start = time.perf_counter()
        result = self.plain(*tensors)
        self.spent += time.perf_counter() - start
        if self.spent > _NATIVE_AFTER and self.run == self.timed:
            self.run = self.plain
            threading.Thread(target=self.go_native, name=_COMPILER).start()
        return result

    def go_native(self) -> None:
        self.run = self.plain = self.compiled(with_native=True)


class Specialiser:
    """Calls a function by a variant, or by its general code. `bound` are its first arguments."""

    def __init__(self, function: Function, *bound: Any) -> None:
        self.function, self.bound = function, bound
        self.engine = forced_engine()
        self.variants: dict[Hashable, list[Variant]] = {}
        self.counts: dict[Hashable, int] = {}
        self.traces = 0
        self.failures = Counter[Modes]()  # a call that autograd records says nothing of others
        self.lock = threading.Lock()
        parts = {part for parameter in function.parameters for part in parameter.type.parts}
        self.is_active = types.TENSOR in parts and self.engine != "interpreter"

    def attempt(self, args: Sequence[Any]) -> Any:
        """The result from a variant that takes these arguments, or NotImplemented.

        After WrongGuess, the call is for `general`.
        """
        if self.variants and not overriding_tensors:
            key = (state.modes, dtypes._default, *map(form_of, args))
            for variant in self.variants.get(key, ()):
                if (fetched := variant.guards.check()) is not None:
                    variant.credit += 1
                    try:
                        return variant.run(*variant.tensors_of(args), *fetched)
                    except WrongGuess:
                        self.fine(key, variant)
                        raise
                    except Exception as error:
                        if variant.trace.is_repeatable and not isinstance(error, LimitError):
                            raise WrongGuess from None
                        raise
        return NotImplemented

    def fine(self, key: Hashable, variant: Variant) -> None:
        variant.credit = min(variant.credit, _MOST_CREDIT) - _WRONG_GUESS
        if variant.credit < 0 and variant in (found := self.variants.get(key, [])):
            self.variants = self.variants | {key: [v for v in found if v is not variant]}
            self.fail(key)

    def fail(self, key: Hashable) -> None:
        self.failures[state.modes] += 1
        self.counts[key] = -(10 ** self.failures[state.modes])

    def general(self, *args: Any) -> Any:
        return self.function.select()(*self.bound, *args)

    def __call__(self, *args: Any) -> Any:
        modes = state.modes
        is_worth_trying = self.is_active and (
            self.variants or self.failures[modes] < _MOST_FAILURES
        )
        if is_worth_trying and not (modes.layered or overriding_tensors):
            try:
                result = self.attempt(args)
                if result is NotImplemented and self.miss(args):
                    result = self.attempt(args)
            except WrongGuess:
                result = NotImplemented
            if result is not NotImplemented:
                return result
        return self.function.select()(*self.bound, *args)

    def miss(self, args: Sequence[Any]) -> bool:
        """Count a call that no variant takes, and add one if its form is hot."""
        key = state.modes, dtypes._default, *map(form_of, args)
        if self.failures[state.modes] >= _MOST_FAILURES:
            return False
        if len(self.counts) > _MOST_COUNTERS:
            self.counts.clear()
        count = self.counts[key] = self.counts.get(key, 0) + 1
        if count < (1 if self.engine else _HOT_CALLS) or not self.lock.acquire(blocking=False):
            return False
        try:
            self.counts[key] = 0
            return self.add(key, args)
        finally:
            self.lock.release()

    def add(self, key: Hashable, args: Sequence[Any]) -> bool:
        from embervm.vm.specialise.trace import Unspecialisable

        fresh = (
            (k, [v for v in vs if v.guards.are_weights_unchanged()])
            for k, vs in self.variants.items()
        )
        self.variants = {k: variants for k, variants in fresh if variants}
        if sum(map(len, self.variants.values())) >= _MOST_VARIANTS or self.traces >= _MOST_TRACES:
            return False
        try:
            variant = Variant(self.function, self.bound, args, self.engine)
        except Unspecialisable:
            self.fail(key)
            return False
        self.traces += 1
        self.variants = self.variants | {key: [variant, *self.variants.get(key, [])]}
        return True
