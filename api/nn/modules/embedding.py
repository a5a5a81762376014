"""Tables of vectors, looked up by index."""

from typing import Any, Self

from embervm.nn import functional as F
from embervm.nn import init
from embervm.nn.modules.layer import Device, Dtype, Layer, require_one_of
from embervm.ops.core.tensor import Parameter, Tensor

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Layer):
    __constants__ = [
        "num_embeddings",
        "embedding_dim",
        "padding_idx",
        "max_norm",
        "norm_type",
        "scale_grad_by_freq",
        "sparse",
    ]
    _unnamed = 2

    def _add_table(
        self, rows: int, width: int, padding_idx: int | None, given: Tensor | None, dtype: Dtype
    ) -> None:
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise AssertionError("padding_idx must be within num_embeddings")
        self.num_embeddings, self.embedding_dim = rows, width
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        if given is None:
            self._add_parameters(dtype, weight=(rows, width))
            self.reset_parameters()
        elif given.shape == (rows, width):
            self.register_parameter("weight", Parameter(given, given.dtype.is_floating_point))
        else:
            raise AssertionError("Shape of weight does not match num_embeddings and embedding_dim")

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> Self:
        """A layer over the given table. The other arguments follow the sizes in the constructor."""
        if embeddings.ndim != 2:
            raise AssertionError("Embeddings parameter is expected to be 2-dimensional")
        construct: Any = cls
        layer: Self = construct(*embeddings.shape, *args, _weight=embeddings, **kwargs)
        return layer.requires_grad_(not freeze)

    def _shown(self) -> dict[str, object]:
        return self._shown_without(
            padding_idx=None,
            max_norm=None,
            norm_type=2,
            scale_grad_by_freq=False,
            sparse=False,
            include_last_offset=False,
        )


class Embedding(_Table):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__(
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )
        self._add_table(num_embeddings, embedding_dim, padding_idx, _weight, dtype)
        if _freeze:
            self.requires_grad_(False)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )


class EmbeddingBag(_Table):
    __constants__ = [*_Table.__constants__, "mode", "include_last_offset"]

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        require_one_of("mode", mode, "sum", "mean", "max")
        super().__init__(
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
        )
        self._add_table(num_embeddings, embedding_dim, padding_idx, _weight, dtype)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return F.embedding_bag(
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )
