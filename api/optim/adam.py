"""Adam, and its variant whose weight decay is decoupled from the gradient."""

from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten
from embervm.optim.optimizer import Group, Optimizer, Params, require_at_least_zero


def _as_real(tensor: Tensor) -> Tensor:
    """The two parts of a complex number have moments of their own."""
    return tensor.view_as_real() if tensor.is_complex() else tensor


class Adam(Optimizer):
    """`foreach` and `fused` choose among PyTorch's implementations, and change nothing here."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        require_at_least_zero(lr=lr, eps=eps, weight_decay=weight_decay)
        for index, beta in enumerate(betas):
            if not 0 <= beta < 1:
                raise ValueError(f"Invalid beta parameter at index {index}: {beta}")
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": False,
            "differentiable": False,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _update(self, parameter: Tensor, grad: Tensor, group: Group) -> None:
        state, rate, (beta1, beta2) = self.state[parameter], float(group["lr"]), group["betas"]
        if not state:
            state["step"] = aten.zeros([])
            for name in ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * group["amsgrad"]:
                state[name] = aten.zeros_like(parameter)
        step = float(state["step"].add_(1))
        if group["decoupled_weight_decay"]:
            parameter.mul_(1 - rate * group["weight_decay"])
        elif group["weight_decay"]:
            grad = grad.add(parameter, alpha=group["weight_decay"])
        grad = _as_real(grad)
        mean = _as_real(state["exp_avg"]).lerp_(grad, 1 - beta1)
        square = _as_real(state["exp_avg_sq"]).mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        if group["amsgrad"]:
            highest = _as_real(state["max_exp_avg_sq"])
            square = highest.copy_(highest.maximum(square))
        scale = (square.sqrt() / (1 - beta2**step) ** 0.5).add_(group["eps"])
        _as_real(parameter).addcdiv_(mean, scale, value=-rate / (1 - beta1**step))


class AdamW(Adam):
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            fused=fused,
            decoupled_weight_decay=True,
        )
