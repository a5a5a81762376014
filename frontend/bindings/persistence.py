"""Saving, for script modules and functions alike. The writer is imported at first use."""

from __future__ import annotations

import io
from collections.abc import Mapping

from embervm.frontend.archive.container.reader import Container, File
from embervm.frontend.archive.torchscript.loader import load_module
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.runtime.function import Function


class Savable:
    def _compiled(self) -> ScriptObject | Function:
        raise NotImplementedError

    def save(self, f: File, _extra_files: Mapping[str, str | bytes] | None = None) -> None:
        """As `jit.save`."""
        save(self, f, _extra_files)

    def save_to_buffer(self, _extra_files: Mapping[str, str | bytes] | None = None) -> bytes:
        """The bytes that `save` would write."""
        self.save(buffer := io.BytesIO(), _extra_files)
        return buffer.getvalue()


def save(m: object, f: File, _extra_files: Mapping[str, str | bytes] | None = None) -> None:
    """Write a script module or function to a path or a binary file, as a TorchScript archive.

    A path gets the whole archive or stays as it was. `_extra_files` are stored beside the model.
    """
    from embervm.frontend.archive.torchscript.saver import save_archive

    if not isinstance(m, Savable):
        kind = type(m).__name__
        raise TypeError(
            f"jit.save() takes a script module or function, not {kind}; script it first"
        )
    save_archive(m._compiled(), f, _extra_files or {})


def pickled(compiled: ScriptObject | Function) -> bytes:
    from embervm.frontend.archive.torchscript.saver import archive_bytes

    return archive_bytes(compiled)


def unpickled(archive: bytes) -> ScriptObject:
    return load_module(Container(io.BytesIO(archive)), None)
