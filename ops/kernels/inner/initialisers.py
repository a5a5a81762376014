"""What `nn.init` compiles to, and the random fills as operators that give a new tensor."""

from __future__ import annotations

from embervm.ops.core.generator import Generator
from embervm.ops.core.modes import Mode, switched
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import function_named
from embervm.ops.registry.operator import Tag
from embervm.ops.registry.table import composite

_SOURCE = "Generator? generator=None"
_DRAWS = {Tag.nondeterministic_seeded}


def _declare_untracked(name: str, parameters: str) -> None:
    fill, draws = function_named(f"aten::{name}_"), _SOURCE in parameters

    @composite(
        f"aten::_no_grad_{name}_(Tensor(a!) tensor{parameters}) -> Tensor(a!)",
        tags=_DRAWS if draws else (),
        adapted=True,
    )
    def untracked(tensor: Tensor, *args: float | Generator | None) -> Tensor:
        with switched(Mode.GRAD, False):
            return fill(tensor, *args[:-1], generator=args[-1]) if draws else fill(tensor, *args)


_declare_untracked("zero", "")
_declare_untracked("fill", ", float val")
_declare_untracked("uniform", f", float a, float b, {_SOURCE}")
_declare_untracked("normal", f", float mean, float std, {_SOURCE}")


def _declare_functional(name: str, parameters: str) -> None:
    fill = function_named(f"aten::{name.partition('.')[0].removesuffix('_functional')}_")

    @composite(
        f"aten::{name}(Tensor self, {parameters}*, {_SOURCE}) -> Tensor", tags=_DRAWS, adapted=True
    )
    def functional(self: Tensor, *args: Tensor | float | Generator | None) -> Tensor:
        return fill(self.clone(), *args[:-1], generator=args[-1])


for _name, _parameters in {
    "uniform": "float from=0., float to=1., ",
    "normal_functional": "float mean=0., float std=1., ",
    "exponential": "float lambd=1., ",
    "cauchy": "float median=0., float sigma=1., ",
    "log_normal": "float mean=1., float std=2., ",
    "geometric": "float p, ",
    "random": "",
    "random.to": "int to, ",
    "random.from": "int from, int? to, ",
    "bernoulli.Tensor": "Tensor p, ",
}.items():
    _declare_functional(_name, _parameters)
