"""What a recording assumes of numbers, and the guards and checks that this leaves in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from embervm.ops.core import types
from embervm.ops.core.modes import recorded_by
from embervm.ops.core.tensor import Tensor, map_tensors
from embervm.ops.dispatch.dispatcher import direct_caller
from embervm.ops.registry.operator import Operator
from embervm.ops.registry.table import lookup
from embervm.ops.symbolic.dims import Dim, Guard, Scalar, Scope, Stage
from embervm.vm.engines.templates import define
from embervm.vm.ir.graph import Value
from embervm.vm.specialise.failures import GuardFailure, Refusal, Site
from embervm.vm.specialise.history import History
from embervm.vm.specialise.symbols import meta_of
from embervm.vm.specialise.values import GraphBuilder


def example_of(thing: Any) -> Any:
    def real(part: Tensor | Dim | Scalar) -> object:
        return meta_of(part).example if isinstance(part, Tensor) else part.example

    return map_tensors(thing, real, (Tensor, Dim, Scalar))


def parts_of(thing: object, kind: type | tuple[type, ...]) -> list[Any]:
    found: list[Any] = []
    map_tensors(thing, found.append, kind)
    return found


class Guesser(GraphBuilder):
    def __init__(self, history: History) -> None:
        super().__init__()
        self.history, self.site = history, Site()
        self.scope = Scope(self.guard)
        self.entry_guards: list[tuple[Guard, Site]] = []
        self.guesses = 0

    def guard(self, guard: Guard) -> None:
        if guard.dim.stage is Stage.ENTRY:
            self.entry_guards.append((guard, self.site))
        else:
            inputs, names, (text,) = self.on_sizes([guard.dim])
            self.expect(f"{text} {guard.relation} 0", names, inputs)

    def expect(self, condition: str, names: Sequence[str], inputs: Sequence[Value]) -> None:
        known: dict[str, object] = {"failure": GuardFailure, "site": self.site}
        check = define(names, [f"if not ({condition}): raise failure(site)"], known)
        self.helper("guard", check, inputs, [])
        self.guesses += 1

    def number(self, operator: Operator, args: Sequence[Any], real: object) -> bool | int | Scalar:
        """Record a call that gives one number. A truth value is guessed to stay what it is."""
        if type(real) not in (bool, int, float):
            raise Refusal(f"{operator.name} gives a {type(real).__name__} that changes", self.site)
        (value,) = self.apply(operator, self.arguments(operator, args))
        if isinstance(real, bool):
            self.expect(f"n is {real}", ["n"], [value])
            return real
        if value.type is types.NUMBER:
            self.expect(f"type(n) is {type(real).__name__}", ["n"], [value])
            self.guesses -= 1
        if isinstance(real, float):
            self.numbers[scalar := Scalar(real)] = self.fitted(value, types.FLOAT)
            return scalar
        assert isinstance(real, int)
        variable = self.scope.variable(real, -(2**63), 2**63 - 1, Stage.BODY)
        self.numbers[variable] = self.fitted(value, types.INT)
        return variable.dim

    def guess(self, tensor: Tensor) -> bool:
        truth = lookup("aten::is_nonzero")
        return bool(self.number(truth, [tensor], self.run(truth, example_of([tensor]))))

    def arguments(self, operator: Operator, args: Sequence[Any]) -> list[Value]:
        wanted = [parameter.type for parameter in operator.schema.parameters]
        wanted += [types.ANY] * (len(args) - len(wanted))
        return list(map(self.argument, args, wanted))

    def run(self, operator: Operator, examples: Sequence[Any]) -> Any:
        try:
            with recorded_by(None, plain=True):
                return direct_caller(operator)(*examples)
        except Exception as error:  # the call's own, which the general code will raise again
            raise Refusal(f"the call raised {type(error).__name__}") from error
