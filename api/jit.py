"""`torch.jit`: compiling, saving and loading."""

from typing import Final

from embervm.frontend.archive.container import ArchiveError
from embervm.frontend.archive.loader import load
from embervm.frontend.directives import (
    Attribute,
    annotate,
    export,
    fork,
    ignore,
    is_scripting,
    isinstance,
    unused,
    wait,
)
from embervm.frontend.python.callables import ScriptFunction
from embervm.frontend.python.faces import ScriptModule
from embervm.frontend.python.scripting import CompilationUnit, interface, script
from embervm.vm.errors import Error
from embervm.vm.objects import Future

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
    "annotate",
    "export",
    "fork",
    "ignore",
    "interface",
    "is_scripting",
    "isinstance",
    "load",
    "script",
    "script_method",
    "unused",
    "wait",
]
