"""The doors that are fuzzed. Each names its outcome, and lets only a fault escape."""

import ast
import contextlib
import functools
import io
import warnings

from scripts import PRELUDE, plain

import embervm
from embervm.frontend.archive.exported.description import describe
from embervm.frontend.archive.torchscript.loader import read_inert
from embervm.frontend.syntax import parse_module
from embervm.ops.core.errors import DeclarationError
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import map_tensors
from embervm.ops.registry.schema import parse_schema
from embervm.tools.cli.weights import leaves
from embervm.tools.session.targets import source_functions
from embervm.tools.session.toplevel import Session
from embervm.vm.bytecode.codegen import generate
from embervm.vm.bytecode.verifier import VerificationError
from embervm.vm.engines.translator import translate
from embervm.vm.ir.source import CompileError, Source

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
            with embervm.limits(seconds=2, memory=128 << 20):
                list(session._statements([s for s in body if isinstance(s, _DECLARATIONS)]))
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


def _called(module, inputs):
    return module(*(args := inputs()), **getattr(args, "keywords", {}))


def _functions(loaded, data):
    if isinstance(loaded, embervm.export.ExportedModule):
        describe(loaded._c._script_type)
        return loaded._c._script_type.methods.values()
    for method in loaded._c._script_type.methods.values():
        return method.definition.scope.program.functions()
    return read_inert(io.BytesIO(data))[0].functions()


def archive(data, inputs=list):
    with _contained():
        try:
            with embervm.limits(seconds=2):
                loaded = embervm.load(io.BytesIO(data))
        except embervm.jit.ArchiveError as error:
            return _refusal(error, "ArchiveError")
        if not isinstance(loaded, embervm.jit.ScriptModule):
            repr(loaded), list(leaves(loaded))
            return "loaded a checkpoint"
        try:
            for function in _functions(loaded, data):
                _compile(function)
        except (CompileError, embervm.jit.ArchiveError) as error:
            return _refusal(error, "loaded, CompileError")
        try:
            with embervm.limits(seconds=0.25, memory=128 << 20):
                _called(loaded, inputs)
        except (VerificationError, DeclarationError, SystemError, NameError):
            raise
        except embervm.LimitError:
            return "loaded, forward met a limit"
        except Exception:  # a script may raise anything
            return "loaded, forward raised"
    return "loaded, forward returned"


checkpoint = exported = archive


def _contents(data, inputs):
    """All that a file holds and computes."""
    with _contained():
        loaded = embervm.load(io.BytesIO(data))
        if not isinstance(loaded, embervm.jit.ScriptModule):
            return plain(map_tensors(loaded, lambda t: t.dequantize() if t.is_quantized else t))
        embervm.manual_seed(0)
        weights = plain(dict(loaded.state_dict()))
        try:
            return weights, plain(_called(loaded, inputs))
        except Exception as error:  # as some seeds do on purpose
            return weights, repr(error)


_undamaged = functools.cache(_contents)


def damaged(data, seed):
    """A file that was cut, or has wrong bytes, is refused, or is as good as it was."""
    try:
        found = _contents(data, seed.inputs)
    except embervm.jit.ArchiveError as error:
        return _refusal(error, "ArchiveError")
    if found != _undamaged(*seed):
        raise Fault("the damage went unnoticed")
    return "loaded, with the same weights and results"
