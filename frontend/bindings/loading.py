"""`jit.load`"""

from __future__ import annotations

from typing import Any

from embervm.frontend.archive.container.reader import Container, File, opened
from embervm.frontend.archive.torchscript.loader import load_module
from embervm.frontend.bindings.wrappers import wrapper_of


def load(
    f: File,
    map_location: object = None,
    _extra_files: dict[str, Any] | None = None,
    *,
    mmap: bool = False,
) -> Any:
    """Load a TorchScript archive from a path or a binary file.

    Every device maps to the CPU, whatever `map_location` says. Each key of `_extra_files` that the
    archive has a file for gets its bytes. With `mmap`, weights are mapped, copy-on-write.
    """
    with opened(f) as stream:
        return wrapper_of(load_module(Container(stream, mmap), _extra_files))
