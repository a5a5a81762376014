"""`torch.jit`: compiling, saving and loading."""

from typing import TYPE_CHECKING, Any, Final

from embervm.frontend.archive.container import ArchiveError
from embervm.frontend.archive.loader import load
from embervm.frontend.directives import (
    Attribute,
    annotate,
    export,
    fork,
    ignore,
    is_scripting,
    is_tracing,
    isinstance,
    unused,
    wait,
)
from embervm.frontend.python.callables import ScriptFunction
from embervm.frontend.python.faces import ScriptModule
from embervm.frontend.python.scripting import CompilationUnit, interface, script
from embervm.ops.importing import import_part
from embervm.vm.errors import Error
from embervm.vm.objects import Future

if TYPE_CHECKING:
    from embervm.frontend.archive.saver import save
    from embervm.frontend.python.freezing import freeze, optimize_for_inference
    from embervm.frontend.python.trace_checks import TracingCheckError
    from embervm.frontend.python.tracer import TracerWarning
    from embervm.frontend.python.tracing import script_if_tracing, trace, trace_module

# What running a model does not need is imported at first use.
_LATE = {
    "archive.saver": ("save",),
    "python.freezing": ("freeze", "optimize_for_inference"),
    "python.trace_checks": ("TracingCheckError",),
    "python.tracer": ("TracerWarning",),
    "python.tracing": ("script_if_tracing", "trace", "trace_module"),
}

script_method = export
RecursiveScriptModule = ScriptModule
_fork, _wait = fork, wait

__all__ = [
    "ArchiveError",
    "Attribute",
    "CompilationUnit",
    "Error",
    "Final",
    "Future",
    "RecursiveScriptModule",
    "ScriptFunction",
    "ScriptModule",
    "TracerWarning",
    "TracingCheckError",
    "annotate",
    "export",
    "fork",
    "freeze",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "load",
    "optimize_for_inference",
    "save",
    "script",
    "script_if_tracing",
    "script_method",
    "trace",
    "trace_module",
    "unused",
    "wait",
]


def __getattr__(name: str) -> Any:
    for module, names in _LATE.items():
        if name in names:
            return getattr(import_part(f"embervm.frontend.{module}"), name)
    raise AttributeError(f"module 'embervm.jit' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
