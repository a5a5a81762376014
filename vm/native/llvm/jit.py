"""LLVM's text form becomes machine code for this CPU, and is kept in the user's cache folder."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from embervm.vm.cache import cache_key, read_cached, write_cached
from embervm.vm.native.llvm.host import busy

_METH_FASTCALL = 0x80
# The first feature that a CPU has gives the bytes in a vector register, and how many there are.
_VECTOR_UNITS = {"+avx512f": (64, 32), "+avx": (32, 16), "+sse2": (16, 16), "+neon": (16, 32)}


class _Host(NamedTuple):
    triple: str
    cpu: str
    features: str


@cache
def _host() -> _Host:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # the system does not tell; the CPU's name implies the usual ones
        features = ""
    return _Host(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


class VectorUnit(NamedTuple):
    bytes: int
    registers: int
    converts_halves: bool  # without that, float16 would need a library that may be missing


def vector_unit() -> VectorUnit:
    with busy():
        host = _host()
    is_x86 = host.triple.startswith("x86")
    features = {*host.features.split(","), "+sse2" if is_x86 else "+neon"}
    size, count = next(unit for feature, unit in _VECTOR_UNITS.items() if feature in features)
    return VectorUnit(size, count, "+f16c" in features or not is_x86)


class Effort(IntEnum):
    """The level of LLVM's code generator, and which passes come before it."""

    GLUE = 0
    SCHEDULED = 2  # the text is already vectorised and unrolled
    FULL = 3


def _target_machine(host: _Host, effort: Effort) -> llvm.TargetMachine:
    target = llvm.Target.from_triple(host.triple)
    return target.create_target_machine(host.cpu, host.features, opt=int(effort), jit=True)


_lasting_machine = cache(_target_machine)  # a new one takes as long as a small kernel


class Library:
    """Machine code, which lives as long as this object does."""

    def __init__(self, *objects: bytes) -> None:
        with busy():
            machine = _target_machine(_host(), Effort.GLUE)  # which the engine will own
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            for object_code in objects:
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
            self._engine.finalize_object()
        self._objects = objects  # LLVM reads them in place

    def address(self, name: str) -> int:
        with busy():
            address: int = self._engine.get_function_address(name)
        if not address:
            raise KeyError(f"the native library defines no '{name}'")
        return address

    def publish(self, names: Iterable[str]) -> None:
        """Let modules that are loaded later call these functions. They must keep this alive."""
        with busy():
            for name in names:
                llvm.add_symbol(name, self.address(name))

    def built_in(self, name: str, first: object, *needs: object) -> Callable[..., Any]:
        """A function that Python calls ten times faster than ctypes can.

        The machine code gets `first`, the address of the arguments, and their number.
        """
        fields = _MethodDefinition(b"native", self.address(name), _METH_FASTCALL, None)
        # The function reads this as it dies, by when the collector may have emptied a Structure.
        definition = bytes(fields)
        objects = [ctypes.py_object] * 2
        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, *objects)
        make = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
        # In the place of a module, the function holds on to what it needs.
        function: Callable[..., Any] = make(definition, first, (definition, self, needs))
        return function


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def compile_module(text: str, effort: Effort = Effort.FULL) -> bytes:
    """Object code, on any thread."""
    with busy():
        name = cache_key("native", llvmlite.__version__, *_host(), effort.name, text)
        if (object_code := read_cached(name)) is None:
            write_cached(name, object_code := _compile(text, effort))
    return object_code


def load_module(text: str) -> Library:
    return Library(compile_module(text))


def _free(passes: llvm.ModulePassManager) -> None:
    """llvmlite's `close` leaks the passes: an empty method of `ObjectRef` hides the real one."""
    if dispose := getattr(super(llvm.ffi.ObjectRef, passes), "_dispose", None):
        dispose()
        passes.detach()


def _compile(text: str, effort: Effort) -> bytes:
    machine = _lasting_machine(_host(), effort)
    # A context of its own lets LLVM forget the module's types and constants afterwards.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = True
        with llvm.create_pass_builder(machine, options) as builder:
            is_full = effort is Effort.FULL
            with builder.getModulePassManager() if is_full else llvm.ModulePassManager() as passes:
                if effort is Effort.SCHEDULED:
                    passes.add_sroa_pass()
                    passes.add_sccp_pass()
                    passes.add_simplify_cfg_pass()
                passes.run(module, builder)
                _free(passes)
        object_code: bytes = machine.emit_object(module)
        return object_code
