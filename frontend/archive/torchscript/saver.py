"""Saving a module or a function as an archive."""

from __future__ import annotations

import io
import pickle
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from embervm.frontend.archive.container.reader import ArchiveError, File
from embervm.frontend.archive.container.writer import replacing, write_zip
from embervm.frontend.archive.torchscript.code import CodeWriter
from embervm.frontend.archive.torchscript.state import StatePickler
from embervm.frontend.archive.torchscript.traced_inputs import example_members
from embervm.frontend.printing import Unit
from embervm.ops.core import types
from embervm.ops.core.dtypes import Array
from embervm.ops.registry.schema import Argument
from embervm.vm.engines.errors import for_caller
from embervm.vm.ir.graph import Value, copy_graph
from embervm.vm.ir.objects import ClassType, ScriptObject
from embervm.vm.runtime.function import Function

Members = dict[str, bytes | Array]


def _as_module(function: Function) -> ScriptObject:
    """A module whose `forward` is the function."""
    cls = ClassType("PlaceholderModule", is_module=True)
    cls.attributes["training"] = types.BOOL
    graph = copy_graph(function.graph)
    graph.body.parameters.insert(0, Value(cls, name="self"))
    parameters = [Argument("self", cls), *function.parameters]
    signature = replace(function.signature, parameters=parameters)
    cls.methods["forward"] = Function.of_graph(graph, signature)
    return ScriptObject(cls, {"training": True})


def _listed(constructs: Mapping[str, str]) -> str:
    return "; ".join(f"{construct} (in {place})" for construct, place in constructs.items())


@np.errstate(all="ignore")
def archive_members(compiled: ScriptObject | Function, unit: Unit) -> Members:
    root = _as_module(compiled) if isinstance(compiled, Function) else compiled
    code = CodeWriter(unit)
    data, constants = StatePickler(unit), StatePickler(unit)
    try:
        data.typed(root, root._script_type)
    except Exception as error:
        raise for_caller(error) from None
    code.define_all()
    with constants.marked(pickle.TUPLE):
        for count, (value, type_) in enumerate(unit.constants, 1):
            constants.typed(value, type_)
            if count == len(unit.constants):  # they may bring code, and that more constants
                code.define_all()
    files = code.files()
    if unit.refusals:
        raise ArchiveError(
            f"cannot save {_listed(unit.refusals)}: an archive holds only compiled code and data"
        )
    return {
        **data.members("data"),
        **files,
        **constants.members("constants"),
        **example_members(root._script_type),
        "version": b"%d\n" % code.version,
        "byteorder": b"little",
        ".data/serialization_id": b"embervm",
    }


def save_archive(
    compiled: ScriptObject | Function, f: File, extra_files: Mapping[str, str | bytes]
) -> None:
    members = archive_members(compiled, unit := Unit())
    for name, content in sorted(extra_files.items()):
        members[f"extra/{name}"] = (
            content.encode() if isinstance(content, str) else bytes(memoryview(content))
        )
    if unit.extensions:
        message = "embervm will load this archive, but PyTorch will not run it as it is meant: "
        warnings.warn(f"{message}TorchScript lacks {_listed(unit.extensions)}", stacklevel=3)
    with replacing(f) as stream:
        write_zip(stream, members)


def archive_bytes(compiled: ScriptObject | Function) -> bytes:
    """For Python's `pickle`. Only embervm reads the result, so there is nothing to warn of."""
    write_zip(stream := io.BytesIO(), archive_members(compiled, Unit()))
    return stream.getvalue()
