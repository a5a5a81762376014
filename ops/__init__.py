"""Types, the operator table, tensors and their kernels.

Only the operator namespaces are public: `embervm.ops.aten.add`, as in `torch.ops.aten.add`.
"""

from functools import cache

from embervm.ops import kernels
from embervm.ops.dispatch.functions import Namespace
from embervm.ops.registry import table

__all__ = ["kernels"]


def load_library(path: object) -> None:
    """Raises as a library that does not load would, for packages that can do without theirs."""
    raise OSError(
        f"embervm cannot load the C++ extension {path}; "
        "declare its operators with embervm.library.operator"
    )


@cache
def __getattr__(name: str) -> Namespace:
    if not any(known.startswith(f"{name}::") for known in table.names()):
        raise AttributeError(f"there is no operator namespace '{name}'")
    return Namespace(name)
