"""Saving, for script modules and functions alike. The writer is imported at first use."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from embervm.frontend.archive.container.reader import File


class Savable:
    def save(self, f: File, _extra_files: Mapping[str, str | bytes] | None = None) -> None:
        """As `jit.save`."""
        from embervm.frontend.archive.torchscript.saver import save

        save(self, f, _extra_files)

    def save_to_buffer(self, _extra_files: Mapping[str, str | bytes] | None = None) -> bytes:
        """The bytes that `save` would write."""
        self.save(buffer := io.BytesIO(), _extra_files)
        return buffer.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        from embervm.frontend.archive.torchscript.saver import pickled

        return pickled(self)
