"""Activation functions as layers."""

from embervm.nn import functional as F
from embervm.nn import init
from embervm.nn.modules.layer import Device, Dtype, Layer
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmax2d",
    "Softmin",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
]


class _Fixed(Layer):
    def __init__(self) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input)


class _MayOverwrite(Layer):
    def _shown(self) -> dict[str, object]:
        return self._shown_without(inplace=False)


class _FixedMayOverwrite(_MayOverwrite):
    __constants__ = ["inplace"]

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.inplace)


class _Exponential(_MayOverwrite):
    __constants__ = ["alpha", "inplace"]

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.alpha, self.inplace)


class _Shrink(Layer):
    __constants__ = ["lambd"]
    _unnamed = 1

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.lambd)


class _AlongDimension(Layer):
    __constants__ = ["dim"]

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.dim)


class Sigmoid(_Fixed):
    _function = staticmethod(aten.sigmoid)


class Tanh(_Fixed):
    _function = staticmethod(aten.tanh)


class LogSigmoid(_Fixed):
    _function = staticmethod(F.logsigmoid)


class Softsign(_Fixed):
    _function = staticmethod(F.softsign)


class Tanhshrink(_Fixed):
    _function = staticmethod(F.tanhshrink)


class ReLU(_FixedMayOverwrite):
    _function = staticmethod(F.relu)


class ReLU6(_FixedMayOverwrite):
    _function = staticmethod(F.relu6)


class SELU(_FixedMayOverwrite):
    _function = staticmethod(F.selu)


class SiLU(_FixedMayOverwrite):
    _function = staticmethod(F.silu)


class Mish(_FixedMayOverwrite):
    _function = staticmethod(F.mish)


class Hardsigmoid(_FixedMayOverwrite):
    _function = staticmethod(F.hardsigmoid)


class Hardswish(_FixedMayOverwrite):
    _function = staticmethod(F.hardswish)


class ELU(_Exponential):
    _function = staticmethod(F.elu)


class CELU(_Exponential):
    _function = staticmethod(F.celu)


class Hardshrink(_Shrink):
    _function = staticmethod(F.hardshrink)


class Softshrink(_Shrink):
    _function = staticmethod(F.softshrink)


class Softmax(_AlongDimension):
    _function = staticmethod(F.softmax)


class Softmin(_AlongDimension):
    _function = staticmethod(F.softmin)


class LogSoftmax(_AlongDimension):
    _function = staticmethod(F.log_softmax)


class GLU(_AlongDimension):
    _function = staticmethod(F.glu)

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)


class Softmax2d(_Fixed):
    """Softmax over the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() != 3 and input.dim() != 4:
            raise ValueError(f"Softmax2d: expected input to be 3D or 4D, got {input.dim()}D")
        return input.softmax(-3)


class GELU(Layer):
    __constants__ = ["approximate"]

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, approximate=self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Softplus(Layer):
    __constants__ = ["beta", "threshold"]

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class LeakyReLU(_MayOverwrite):
    __constants__ = ["negative_slope", "inplace"]

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class RReLU(_MayOverwrite):
    __constants__ = ["lower", "upper", "inplace"]

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(lower=lower, upper=upper, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Hardtanh(_MayOverwrite):
    __constants__ = ["min_val", "max_val", "inplace"]

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        if max_val <= min_val:
            raise AssertionError(f"max_val ({max_val}) must be greater than min_val ({min_val})")
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Threshold(_MayOverwrite):
    __constants__ = ["threshold", "value", "inplace"]

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold=threshold, value=value, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class PReLU(Layer):
    __constants__ = ["num_parameters"]

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__(num_parameters=num_parameters, init=init)
        self._add_parameters(dtype, weight=(num_parameters,))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)
