"""Saying what a file is, when it is not what `load` reads."""

from __future__ import annotations

import re
from collections.abc import Collection

LEGACY_CHECKPOINT = (119547037146038801333356).to_bytes(10, "little")
CHECKPOINT = "it is a checkpoint of torch.save, with no code; embervm.load() reads it"

_BY_START = {
    rb"\Z": "it is empty",
    rb"PK": "it is cut short or damaged: it starts as a zip file, but has no directory",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the model; run `git lfs pull`",
    rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype html|html|head))": (
        "it is an HTML page, not the model; download the raw file"
    ),
    rb"....PTMF": "it is a flatbuffer for PyTorch's lite interpreter; save the model with jit.save",
    rb'....\0\0\0\0\{\s*"': "it is a safetensors file, which holds weights but no code",
    rb"\x08[\x01-\x20][\x12\x28\x3a]": "it is an ONNX model, which an ONNX runtime runs",
    rb"\x80.*" + re.escape(LEGACY_CHECKPOINT): CHECKPOINT,
    rb"\x80[\x02-\x05]": "it is a plain Python pickle, which embervm does not load",
}
_BY_MEMBER = {
    r"archive_format|serialized_exported_program\.json": (
        "it is a .pt2 file of torch.export, which is not TorchScript"
    ),
    r"model\.json": (
        "it has the legacy model.json layout of PyTorch 1.2 and earlier; "
        "load it with PyTorch 1.x and save it again"
    ),
}


def why_not_a_zip(start: bytes) -> str:
    found = (reason for pattern, reason in _BY_START.items() if re.match(pattern, start, re.DOTALL))
    return next(found, "it is not a zip file, as TorchScript archives are")


def why_not_an_archive(names: Collection[str]) -> str:
    for pattern, reason in _BY_MEMBER.items():
        if any(re.fullmatch(pattern, name.rpartition("/")[2]) for name in names):
            return reason
    return "it is a zip file, but has no data.pkl, as TorchScript archives do"
