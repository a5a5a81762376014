"""The type of a value that depends on the path taken."""

from embervm.ops import types
from embervm.ops.types import Type


def merged_type(*options: Type) -> Type:
    """Their nearest common type, such as `number` or a base class, or else their union."""
    merged = types.NEVER
    for option in options:
        merged = types.join(merged, option) or types.union_of(merged, option)
    return merged
