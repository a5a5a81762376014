"""`save` and `load`, which take archives and checkpoints alike."""

from collections.abc import Mapping
from typing import Any

from embervm.frontend.archive import checkpoints
from embervm.frontend.archive.container.reader import ArchiveError, Container, File, opened
from embervm.frontend.archive.torchscript import loader
from embervm.frontend.bindings.persistence import Savable
from embervm.frontend.bindings.wrappers import wrapper_of

__all__ = ["load", "save"]


def save(obj: Any, f: File, *, _extra_files: Mapping[str, str | bytes] | None = None) -> None:
    """Write a script module or function as an archive, and anything else as a checkpoint.

    A checkpoint holds tensors, containers, numbers and text. PyTorch loads both kinds.
    """
    if isinstance(obj, Savable):
        obj.save(f, _extra_files)
    elif _extra_files:
        raise TypeError("only a script module or function can be saved with _extra_files")
    else:
        checkpoints.save(obj, f)


def load(
    f: File,
    map_location: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = False,
    _extra_files: dict[str, Any] | None = None,
) -> Any:
    """Load a TorchScript archive as a module, or a checkpoint as what it holds.

    No class or function that a checkpoint names is ever imported, whatever `weights_only` says.
    If it is true, an archive is refused, since an archive holds code.
    """
    with opened(f) as stream:
        if checkpoints.is_legacy(stream):
            return checkpoints.load_legacy(stream)
        container = Container(stream, bool(mmap))
        if container.is_checkpoint:
            return checkpoints.load(container)
        if weights_only:
            raise ArchiveError("it is a TorchScript archive, with code, but weights_only is set")
        return wrapper_of(loader.load_module(container, _extra_files))
