"""The C++ classes that archives name, such as packed weights. Scripts only hand them around."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from embervm.ops.core.tensor import box, map_tensors, unbox
from embervm.ops.core.types import Type
from embervm.ops.registry.schema import OPAQUE_TYPES, parse_schema


class OpaqueType(Type):
    def __init__(self, python_class: type[Opaque]) -> None:
        super().__init__(python_class.qualified_name)
        self.python_class = python_class
        self.methods: dict[str, str] = {}  # the operator that each method stands for


class Opaque:
    """An immutable object that holds arrays. Its state is what PyTorch pickles for the class."""

    qualified_name: ClassVar[str]
    script_type: ClassVar[OpaqueType]
    state_text: ClassVar[str]  # the type of the state, as a schema spells it

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            cls.qualified_name = f"__torch__.torch.classes.{name}"
            cls.script_type = OPAQUE_TYPES[cls.qualified_name] = OpaqueType(cls)

    def __init__(self, *state: Any) -> None:
        """The state is copied, so later writes to its tensors change nothing here."""
        self.restore(*map_tensors(state, np.ndarray.copy, np.ndarray))

    @property
    def state_type(self) -> Type:
        return parse_schema(f"class::state({self.state_text} state) -> ()").parameters[0].type

    def restore(self, *state: Any, **named: Any) -> None:
        raise NotImplementedError

    def state(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def trim(self) -> None:
        """Drop what only NumPy's kernels need, now that machine code does the work."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.restore(*unbox(state))

    def __getstate__(self) -> Any:
        return map_tensors(self.state(), box, np.ndarray)
