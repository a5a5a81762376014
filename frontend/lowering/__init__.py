"""Type checking and lowering: one walk from the syntax tree to typed IR.

`core.context.Lowering` holds the state of the walk. The other folders each cover some syntax, and
fill its table of handlers. What a name means is for the definition's `Scope` to say.
"""

from embervm.frontend.lowering.calls import callees
from embervm.frontend.lowering.core.functions import lower_function
from embervm.frontend.lowering.expressions import (
    atoms,
    attributes,
    conditions,
    operators,
    subscripts,
)
from embervm.frontend.lowering.library import builtins, directives, standard
from embervm.frontend.lowering.statements import (
    comprehensions,
    exceptions,
    loops,
    managers,
    patterns,
    simple,
)

__all__ = [
    "atoms",
    "attributes",
    "builtins",
    "callees",
    "comprehensions",
    "conditions",
    "directives",
    "exceptions",
    "loops",
    "lower_function",
    "managers",
    "operators",
    "patterns",
    "simple",
    "standard",
    "subscripts",
]
