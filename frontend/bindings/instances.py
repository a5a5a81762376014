"""`jit.isinstance`, which needs the types of Python's classes even where no script runs."""

from __future__ import annotations

import builtins

from embervm.frontend.bindings.boundary import PYTHON
from embervm.frontend.lowering.library.directives import instance_test, test_form
from embervm.frontend.semantics.annotations import resolve
from embervm.ops.dispatch.instances import is_instance


def isinstance(obj: object, target_type: object) -> bool:
    """Like the built-in, but it also takes types such as `List[int]`."""
    if builtins.isinstance(target_type, tuple):
        return any(isinstance(obj, option) for option in target_type)
    if builtins.isinstance(target_type, type) and not hasattr(target_type, "__args__"):
        return builtins.isinstance(obj, target_type)
    return is_instance(obj, resolve(target_type, PYTHON))


test_form(isinstance)(instance_test)
