"""Normalisation of each channel, with running statistics for evaluation."""

from typing import Any

from embervm.nn import functional as F
from embervm.nn.modules.layer import Device, Dtype
from embervm.nn.modules.normalization import _Affine
from embervm.ops.core import dtypes
from embervm.ops.core.tensor import Tensor
from embervm.ops.dispatch.functions import aten

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "SyncBatchNorm",
]


class _NormBase(_Affine):
    __constants__ = ["num_features", "eps", "momentum", "affine", "track_running_stats", "_dims"]
    _version = 2  # since it counts batches

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: Dtype = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features=num_features,
            eps=eps,
            momentum=momentum,
            affine=affine,
            track_running_stats=track_running_stats,
        )
        statistics = {
            "running_mean": aten.empty([num_features], dtype=dtype),
            "running_var": aten.empty([num_features], dtype=dtype),
            "num_batches_tracked": aten.empty([], dtype=dtypes.int64),
        }
        for name, buffer in statistics.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self._add_affine((num_features,), affine, bias, dtype)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _shown(self) -> dict[str, object]:
        shown = super()._shown()
        shown["track_running_stats"] = shown.pop("track_running_stats")  # PyTorch prints it last
        return shown

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *rest: Any, **named: Any
    ) -> None:
        if self.num_batches_tracked is not None:  # older checkpoints lack the count
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)


class _BatchNorm(_NormBase):
    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() != self._dims + 2 and (self._dims != 1 or input.dim() != 2):
            raise ValueError(f"expected {self._dims + 2}D input (got {input.dim()}D input)")

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if self.running_mean is None or (not self.track_running_stats and self.training):
            return F.batch_norm(input, None, None, self.weight, self.bias, True, 0.0, self.eps)
        momentum = 0.0 if self.momentum is None else float(self.momentum)
        if self.training:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:  # a plain average of all batches
                momentum = 1.0 / float(self.num_batches_tracked)
        mean, variance = self.running_mean, self.running_var
        return F.batch_norm(
            input, mean, variance, self.weight, self.bias, self.training, momentum, self.eps
        )


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: Dtype = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        is_batched = input.dim() == self._dims + 2
        if not is_batched and input.dim() != self._dims + 1:
            raise ValueError(
                f"expected {self._dims + 1}D or {self._dims + 2}D input (got {input.dim()}D input)"
            )
        batch = input if is_batched else input.unsqueeze(0)
        if self.affine and batch.size(1) != self.num_features:
            raise ValueError(f"expected {self.num_features} channels, but got {batch.size(1)}")
        own_statistics = self.training or not self.track_running_stats
        momentum = 0.0 if self.momentum is None else self.momentum
        output = F.instance_norm(
            batch,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            own_statistics,
            momentum,
            self.eps,
        )
        return output if is_batched else output.squeeze(0)


class BatchNorm1d(_BatchNorm):
    _dims = 1


class BatchNorm2d(_BatchNorm):
    _dims = 2


class BatchNorm3d(_BatchNorm):
    _dims = 3


class SyncBatchNorm(_BatchNorm):
    """Batch norm of any rank. There is one process, so its batch is the whole batch."""

    _dims = 0

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: None = None,
        device: Device = None,
        dtype: Dtype = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input (got {input.dim()}D input)")


class InstanceNorm1d(_InstanceNorm):
    _dims = 1


class InstanceNorm2d(_InstanceNorm):
    _dims = 2


class InstanceNorm3d(_InstanceNorm):
    _dims = 3
