"""What `embervm inspect` shows of an exported program."""

from __future__ import annotations

import re
from collections import Counter

from embervm.frontend.archive.exported import schema
from embervm.frontend.archive.exported.expressions import shown
from embervm.frontend.archive.exported.graphs import candidates
from embervm.frontend.archive.exported.loader import ExportedClass
from embervm.ops.core import dtypes


def _inputs(cls: ExportedClass) -> dict[str, str]:
    program, found = cls.program, {}
    sizes = [size for meta in program.graph.tensors.values() for size in meta.sizes]
    texts = shown([*sizes, *program.integers.values()])
    for label, given in zip(cls.convention.labels(), cls.convention.inputs):
        if not isinstance(given, schema.Name):
            found[label] = f"the constant {given!r}"
        elif meta := program.graph.tensors.get(given.text):
            dtype = meta.dtype.name if isinstance(meta.dtype, dtypes.dtype) else "?"
            found[label] = f"{dtype}[{', '.join(texts[size] for size in meta.sizes)}]"
        else:
            size = program.integers.get(given.text)
            found[label] = f"{given.type}" + ("" if size is None else f" {texts[size]}")
    return found


def describe(cls: ExportedClass) -> dict[str, object]:
    inputs = _inputs(cls)
    words = {word for text in inputs.values() for word in re.findall(r"\w+", text)}
    targets = [
        node.target for node in cls.program.graph.walk() if node.target.startswith("torch.ops.")
    ]
    return {
        "format": "exported program",
        "format_version": schema.VERSION,
        "inputs": inputs,
        "ranges": [
            f"{lowest or 0} <= {name}" + ("" if highest is None else f" <= {highest}")
            for name, (lowest, highest) in cls.program.ranges.items()
            if name in words
        ],
        "guards": cls.program.guards,
        "operators": dict(
            sorted(Counter(candidates(t)[0].partition(".")[0] for t in targets).items())
        ),
        "missing_operators": sorted(dict(cls.lacking)),
    }
