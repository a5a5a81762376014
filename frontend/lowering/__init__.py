"""Type checking and lowering: one walk from the syntax tree to typed IR.

`Lowering` holds the state of the walk. The other modules each cover some syntax, and register
their handlers with it.
"""

from embervm.frontend.lowering import (
    attributes,
    builtins,
    calls,
    comprehensions,
    conditions,
    directives,
    exceptions,
    expressions,
    library,
    loops,
    managers,
    operators,
    patterns,
    statements,
    subscripts,
)
from embervm.frontend.lowering.functions import lower_function

__all__ = [
    "attributes",
    "builtins",
    "calls",
    "comprehensions",
    "conditions",
    "directives",
    "exceptions",
    "expressions",
    "library",
    "loops",
    "lower_function",
    "managers",
    "operators",
    "patterns",
    "statements",
    "subscripts",
]
