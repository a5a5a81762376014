"""The doors that are fuzzed. Each names its outcome, and lets only a fault escape."""

import ast
import contextlib
import io
import warnings

from scripts import PRELUDE

import embervm
from embervm.frontend.archive.loader import read_inert
from embervm.frontend.syntax import parse_module
from embervm.ops.errors import DeclarationError
from embervm.ops.modes import state
from embervm.ops.schema import parse_schema
from embervm.tools.session import Session
from embervm.tools.targets import source_functions
from embervm.vm.codegen import generate
from embervm.vm.source import CompileError, Source
from embervm.vm.translator import translate
from embervm.vm.verifier import VerificationError

_NAMES = {}
exec(PRELUDE, _NAMES)
_DECLARATIONS = ast.FunctionDef | ast.ClassDef | ast.Assign


class Fault(Exception):
    """Something went wrong without an exception of its own."""


@contextlib.contextmanager
def _contained():
    """Damaged code may print, warn, switch modes, loop for ever or ask for any memory."""
    modes = state.modes
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        try:
            yield
        finally:
            state.modes = modes


def _compile(function):
    """Lower, optimise, verify and translate."""
    function.code  # noqa: B018
    translate(generate(function.optimised(state.modes)))


def _refusal(error, outcome):
    if not str(error):
        raise Fault("the error has no message") from error
    return outcome


def schema(data):
    try:
        repr(parse_schema(data.decode(errors="surrogateescape")))
    except DeclarationError as error:
        return _refusal(error, "DeclarationError")
    return "parsed"


def source(data):
    """As the `embervm` command compiles a file. Python never runs the text."""
    session = Session()
    session.names.update(_NAMES)
    session.source = Source(data.decode(errors="surrogateescape"), "fuzzed.py")
    try:
        body = parse_module(session.source).body
    except CompileError as error:
        return _refusal(error, "CompileError in parsing")
    with _contained():
        try:
            list(session._statements([node for node in body if isinstance(node, _DECLARATIONS)]))
        except CompileError as error:
            return _refusal(error, "CompileError")
        except (VerificationError, RecursionError):
            raise
        except Exception:  # globals, defaults and class bodies run, and may raise as in Python
            return "the top level raised"
        try:
            for function in source_functions(session).values():
                _compile(function)
        except CompileError as error:
            return _refusal(error, "CompileError")
    return "compiled"


def _functions(loaded, data):
    for method in loaded._c._script_type.methods.values():
        return method.definition.scope.program.functions()
    return read_inert(io.BytesIO(data))[0].functions()


def archive(data, inputs=list):
    with _contained():
        try:
            loaded = embervm.load(io.BytesIO(data))
        except embervm.jit.ArchiveError as error:
            return _refusal(error, "ArchiveError")
        if not isinstance(loaded, embervm.jit.ScriptModule):
            return "loaded a checkpoint"
        try:
            for function in _functions(loaded, data):
                _compile(function)
        except (CompileError, embervm.jit.ArchiveError) as error:
            return _refusal(error, "loaded, CompileError")
    return "loaded, compiled"
