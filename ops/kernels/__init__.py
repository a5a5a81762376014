"""The operators, one family to a file. Importing this package announces them to the table."""

from embervm.ops.dispatch.functions import install_tensor_methods
from embervm.ops.kernels import index
from embervm.ops.kernels.quantized import ordinary  # its rules belong to other families' operators
from embervm.ops.registry import table

__all__ = ["ordinary"]

for _family, _names in index.FAMILIES.items():
    table.announce(f"{__name__}.{_family}", _names.split())
install_tensor_methods(index.METHODS.split())
