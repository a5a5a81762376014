"""`torch.export`: loading the `.pt2` files that PyTorch exports."""

from collections.abc import Mapping

from embervm.frontend.archive.container.reader import ArchiveError, Container, File, opened
from embervm.frontend.bindings.exported import ExportedModule, ExportedProgram

__all__ = ["ExportedModule", "ExportedProgram", "load"]


def load(
    f: File,
    *,
    extra_files: dict[str, str] | None = None,
    expected_opset_version: Mapping[str, int] | None = None,
    mmap: bool = False,
) -> ExportedProgram:
    """Load a `.pt2` file from a path or a binary file. Its `module()` runs it.

    `extra_files` gets the text of all that the file has. With `mmap`, weights are mapped,
    copy-on-write.
    """
    with opened(f) as stream:
        program = ExportedProgram(Container(stream, mmap))
        for namespace, expected in (expected_opset_version or {}).items():
            if (found := program.opset_version.get(namespace, expected)) != expected:
                raise ArchiveError(f"it has version {found} of {namespace}, not {expected}")
        if extra_files is not None:
            try:
                extra_files |= {name: data.decode() for name, data in program.extra_files.items()}
            except UnicodeDecodeError as error:
                raise ArchiveError(f"an extra file is not UTF-8: {error}") from None
        return program
