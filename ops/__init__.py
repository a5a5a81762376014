"""Types, the operator table, tensors and their kernels.

Only the operator namespaces are public: `embervm.ops.aten.add`, as in `torch.ops.aten.add`.
"""

from functools import cache

from embervm.ops import kernels
from embervm.ops.dispatch.functions import Namespace
from embervm.ops.registry import table

__all__ = ["kernels"]


@cache
def __getattr__(name: str) -> Namespace:
    if not any(known.startswith(f"{name}::") for known, _ in table.declarations()):
        raise AttributeError(f"there is no operator namespace '{name}'")
    return Namespace(name)
