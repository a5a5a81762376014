"""`torch.jit`: compiling, saving and loading."""

import sys
from typing import TYPE_CHECKING, Any, Final

from embervm._jit import annotations
from embervm._jit.executor import (
    enable_onednn_fusion,
    fuser,
    onednn_fusion_enabled,
    set_fusion_strategy,
)
from embervm.frontend.archive.container.reader import ArchiveError
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.bindings.instances import isinstance
from embervm.frontend.bindings.loading import load
from embervm.frontend.bindings.persistence import save
from embervm.frontend.bindings.script import CompilationUnit, interface, script
from embervm.frontend.bindings.wrappers import ScriptModule
from embervm.frontend.semantics.directives import (
    Attribute,
    annotate,
    declare_overload,
    export,
    fork,
    ignore,
    is_scripting,
    is_tracing,
    unused,
    wait,
)
from embervm.ops.core.collector import import_part
from embervm.vm.engines.errors import Error
from embervm.vm.ir.objects import Future
from embervm.vm.runtime.tiering import optimized_execution

if TYPE_CHECKING:
    from embervm.frontend.bindings.steering import explain, warm_up
    from embervm.frontend.freezing.freeze import freeze, optimize_for_inference
    from embervm.frontend.tracing.checks import TracingCheckError
    from embervm.frontend.tracing.trace import script_if_tracing, trace, trace_module
    from embervm.frontend.tracing.tracer import TracerWarning

# What running a model does not need is imported at first use.
_LATE = {
    "bindings.steering": ("explain", "warm_up"),
    "freezing.freeze": ("freeze", "optimize_for_inference"),
    "tracing.checks": ("TracingCheckError",),
    "tracing.tracer": ("TracerWarning",),
    "tracing.trace": ("_script_if_tracing", "script_if_tracing", "trace", "trace_module"),
}

script_method = export
RecursiveScriptModule = ScriptModule
_fork, _wait = fork, wait
_overload = _overload_method = declare_overload
sys.modules[f"{__name__}.annotations"] = annotations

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
    "annotations",
    "enable_onednn_fusion",
    "explain",
    "export",
    "fork",
    "freeze",
    "fuser",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "load",
    "onednn_fusion_enabled",
    "optimize_for_inference",
    "optimized_execution",
    "save",
    "script",
    "script_if_tracing",
    "script_method",
    "set_fusion_strategy",
    "trace",
    "trace_module",
    "unused",
    "wait",
    "warm_up",
]


def __getattr__(name: str) -> Any:
    for module, names in _LATE.items():
        if name in names:
            return getattr(import_part(f"embervm.frontend.{module}"), name)
    raise AttributeError(f"module 'embervm.jit' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
