"""LLVM's text form becomes machine code for this CPU, and is kept in the user's cache folder."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from embervm.vm.cache import cache_key, read_cached, write_cached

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


def _vector_unit() -> tuple[int, int]:
    host = _host()
    baseline = "+sse2" if host.triple.startswith("x86") else "+neon"
    features = {*host.features.split(","), baseline}
    return next(unit for feature, unit in _VECTOR_UNITS.items() if feature in features)


def vector_bytes() -> int:
    return _vector_unit()[0]


def vector_registers() -> int:
    return _vector_unit()[1]


def _target_machine() -> llvm.TargetMachine:
    host = _host()
    target = llvm.Target.from_triple(host.triple)
    return target.create_target_machine(host.cpu, host.features, opt=3, jit=True)


class Library:
    """Machine code, which lives as long as this object does."""

    def __init__(self, object_code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()
        self._object_code = object_code  # LLVM reads it in place

    def address(self, name: str) -> int:
        address: int = self._engine.get_function_address(name)
        if not address:
            raise KeyError(f"the native library defines no '{name}'")
        return address

    def publish(self, names: Iterable[str]) -> None:
        """Let modules that are loaded later call these functions. They must keep this alive."""
        for name in names:
            llvm.add_symbol(name, self.address(name))


def load_module(text: str, optimise: bool = True) -> Library:
    """Compile a module, on any thread. Without `optimise`, only the code generator runs."""
    name = cache_key("native", llvmlite.__version__, *_host(), str(optimise), text)
    object_code = read_cached(name)
    if object_code is None:
        object_code = _compile(text, optimise)
        write_cached(name, object_code)
    return Library(object_code)


def _free(passes: llvm.ModulePassManager) -> None:
    """llvmlite's `close` leaks the passes: an empty method of `ObjectRef` hides the real one."""
    if dispose := getattr(super(llvm.ffi.ObjectRef, passes), "_dispose", None):
        dispose()
        passes.detach()


def _compile(text: str, optimise: bool) -> bytes:
    # A context of its own lets LLVM forget the module's types and constants afterwards.
    with (
        _target_machine() as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
    ):
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if optimise:
            options = llvm.create_pipeline_tuning_options(speed_level=2)
            options.loop_vectorization = options.slp_vectorization = True
            with (
                llvm.create_pass_builder(machine, options) as builder,
                builder.getModulePassManager() as passes,
            ):
                passes.run(module, builder)
                _free(passes)
        object_code: bytes = machine.emit_object(module)
        return object_code
