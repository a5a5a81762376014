"""`save` and `load`, which take every kind of model file."""

from collections.abc import Mapping
from typing import Any

import embervm
from embervm.frontend.archive.checkpoints import loader as checkpoints
from embervm.frontend.archive.checkpoints.records import ModuleRecord, Record
from embervm.frontend.archive.container.identify import Format, format_by_start
from embervm.frontend.archive.container.reader import Container, File, opened, peek
from embervm.frontend.archive.torchscript.loader import load_module
from embervm.frontend.bindings.persistence import Savable
from embervm.frontend.bindings.wrappers import wrapper_of

__all__ = ["ModuleRecord", "Record", "load", "save"]


def save(
    obj: object,
    f: File,
    pickle_module: object = None,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
    *,
    _extra_files: Mapping[str, str | bytes] | None = None,
) -> None:
    """Write a script module or function as an archive, and anything else as a checkpoint.

    A checkpoint holds tensors, NumPy's values and plain ones. PyTorch loads both kinds of file.
    The pickle is embervm's own, of protocol 2, whichever module and protocol are asked for.
    """
    from embervm.frontend.archive.checkpoints import saver

    if isinstance(obj, Savable):
        obj.save(f, _extra_files)
    elif _extra_files:
        raise TypeError("only a script module or function can be saved with _extra_files")
    elif _use_new_zipfile_serialization:
        saver.save(obj, f)
    else:
        saver.save_legacy(obj, f)


def load(
    f: File,
    map_location: object = None,
    pickle_module: object = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = False,
    encoding: str = "utf-8",
    _extra_files: dict[str, Any] | None = None,
) -> Any:
    """Load a TorchScript or `.pt2` file as a module, and a file of weights as what it holds.

    Nothing that a file names is ever imported, and `pickle_module` is not used: an object of an
    unknown class becomes a `Record`. `weights_only=True` refuses those, and files that hold code.
    """
    options = checkpoints.Options(bool(weights_only), encoding)
    with opened(f) as stream:
        match format_by_start(peek(stream)):
            case Format.LEGACY_CHECKPOINT:
                return checkpoints.load_legacy(stream, options)
            case Format.SAFETENSORS:
                from embervm.frontend.archive.checkpoints import safetensors

                return safetensors.load(stream)
        container = Container(stream, bool(mmap))
        if container.format is Format.CHECKPOINT:
            return checkpoints.load(container, options)
        if weights_only:
            raise checkpoints.WeightsOnlyError("it holds a model's code, but weights_only is set")
        if container.format is Format.TORCHSCRIPT:
            return wrapper_of(load_module(container, _extra_files))
        program = embervm.export.ExportedProgram(container)
        for name in program.extra_files.keys() & (_extra_files or {}).keys():
            _extra_files[name] = program.extra_files[name]  # type: ignore[index]
        return program.module()
