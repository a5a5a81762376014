"""`traced_inputs.pkl`: the examples that PyTorch traced an archive's methods on."""

from __future__ import annotations

from collections.abc import Mapping

from embervm.frontend.archive.container.reader import ArchiveError
from embervm.frontend.archive.pickles.unpickler import read_plain_pickle
from embervm.frontend.archive.torchscript.dialect import ArchiveScope
from embervm.frontend.archive.torchscript.program import TRACED_INPUTS
from embervm.vm.ir.objects import ClassType


def example_members(cls: ClassType) -> Mapping[str, bytes]:
    """Those of the archive whose root module has this class, if there is one."""
    for method in cls.methods.values():
        scope = method.definition and method.definition.scope
        if isinstance(scope, ArchiveScope) and scope.program.root is cls:
            return scope.program.traced_inputs
    return {}


def example_inputs(cls: ClassType, method: str) -> list[object] | None:
    """The arguments that a method was traced on. PyTorch keeps their shapes, not their values."""
    try:
        examples = read_plain_pickle(example_members(cls)[f"{TRACED_INPUTS}.pkl"])
    except (KeyError, ArchiveError, MemoryError):
        return None
    found = examples.get(method) if isinstance(examples, dict) else None
    return found if isinstance(found, list) else None
