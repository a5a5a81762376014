"""Telling the formats apart, and saying what a file is when it is none that was asked for."""

from __future__ import annotations

import re
from collections.abc import Collection
from enum import Enum

LEGACY_CHECKPOINT = 119547037146038801333356  # the number that such a file begins with


class Format(Enum):
    """Each with what to tell a caller who wanted another."""

    TORCHSCRIPT = "it is a TorchScript archive; embervm.load() runs it"
    EXPORTED = "it is a .pt2 file of torch.export, which is not TorchScript; embervm.load() runs it"
    CHECKPOINT = "it is a checkpoint of torch.save, with no code; embervm.load() reads it"
    LEGACY_CHECKPOINT = "it is a checkpoint in the older layout; embervm.load() reads it"
    SAFETENSORS = "it is a safetensors file, with weights but no code; embervm.load() reads it"


_FORMAT_BY_START = {
    rb"\x80.{,20}" + re.escape(LEGACY_CHECKPOINT.to_bytes(10, "little")): Format.LEGACY_CHECKPOINT,
    rb'....\0\0\0\0\{\s*["}]': Format.SAFETENSORS,
}
_REASON_BY_START = {
    rb"PK": "it is cut short or damaged: it starts as a zip file, but has no directory",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the model; run `git lfs pull`",
    rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype html|html|head))": (
        "it is an HTML page, not the model; download the raw file"
    ),
    rb"....PTMF": "it is a flatbuffer for PyTorch's lite interpreter; save the model with jit.save",
    rb"....ET\d\d": "it is an ExecuTorch program; save the model with torch.export.save",
    **{start: known.value for start, known in _FORMAT_BY_START.items()},
    rb"\x08[\x01-\x20][\x12\x28\x3a]": "it is an ONNX model, which an ONNX runtime runs",
    rb"\x80[\x02-\x05]": "it is a plain Python pickle, which embervm does not load",
}
OLDER_EXPORT = "serialized_exported_program.json"
# One of these lies in the top folder of every zip file that embervm reads.
ROOT_MEMBERS = ("data.pkl", "archive_format", OLDER_EXPORT)


def format_by_start(start: bytes) -> Format | None:
    """Of the formats that are no zip files."""
    return next((f for text, f in _FORMAT_BY_START.items() if re.match(text, start, re.S)), None)


def format_by_members(names: Collection[str]) -> Format:
    if "data.pkl" not in names:
        return Format.EXPORTED
    has_code = any(name == "constants.pkl" or name.startswith("code/") for name in names)
    return Format.TORCHSCRIPT if has_code else Format.CHECKPOINT


def why_not_a_zip(start: bytes) -> str:
    found = (reason for text, reason in _REASON_BY_START.items() if re.match(text, start, re.S))
    return next(found, "it is not a zip file, as PyTorch's model files are")


def why_not_an_archive(names: Collection[str]) -> str:
    if any(name.rpartition("/")[2] == "model.json" for name in names):
        return (
            "it has the legacy model.json layout of PyTorch 1.2 and earlier; "
            "load it with PyTorch 1.x and save it again"
        )
    return "it is a zip file, but has no data.pkl or archive_format, as PyTorch's model files do"
