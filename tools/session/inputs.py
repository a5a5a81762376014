"""From the words of a command line to a function's arguments."""

from __future__ import annotations

import json
import re
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import embervm
from embervm.ops.core import dtypes, types
from embervm.ops.core.tensor import Tensor, adopt, map_tensors
from embervm.ops.core.types import Type
from embervm.ops.registry.schema import Argument
from embervm.tools.session.toplevel import Session
from embervm.tools.terminal import UsageError
from embervm.vm.ir.source import CompileError, Source

_FILE_TYPES = (".npy", ".npz", ".json")
# JSON has no words for these, so `--json` writes them as strings.
NOT_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"it has the key {max(keys, key=keys.count)!r} more than once")
    return entries


def _read_file(path: str) -> Any:
    try:
        if path == "-" or path.lower().endswith(".json"):
            data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
            return json.loads(data, object_pairs_hook=_unique_keys)
        with open(path, "rb") as file:
            if path.lower().endswith(".npy"):
                return np.lib.format.read_array(file)
            return dict(np.lib.npyio.NpzFile(file))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"cannot read {'the input' if path == '-' else path}: {error}") from None


def _random(text: str, dtype: dtypes.dtype | None) -> Any:
    if not re.fullmatch(r"(\d+([x,]\d+)*)?", text):
        raise UsageError(f"'{text}' is not a shape; write it as in random:1x3x224x224")
    shape = [int(size) for size in re.findall(r"\d+", text)]
    is_whole = dtype and not dtypes.is_inexact(dtype.numpy)
    return embervm.randint(2, shape) if is_whole else embervm.randn(shape)


def _literal(text: str, wanted: Type) -> Any:
    if wanted in (types.STR, types.optional(types.STR)) and text != "None":
        return text
    try:
        return json.loads(text)
    except ValueError:
        pass
    try:
        return Session().evaluate(Source(text, "<input>"))
    except CompileError as error:
        if types.STR in wanted.options:
            return text
        if Path(text).exists():
            raise UsageError(f"{text}: an input file must be {', '.join(_FILE_TYPES)}") from None
        raise UsageError(f"the input is neither a file nor a value: {error}") from None


def _numbers(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_numbers, value))
    if isinstance(value, str) and value in NOT_FINITE:
        return NOT_FINITE[value]
    if not isinstance(value, int | float | complex | Tensor):
        raise UsageError(f"a tensor holds numbers, but the input has {json.dumps(value)[:40]}")
    return value


def _fitted(value: Any, wanted: Type, dtype: dtypes.dtype | None) -> Any:
    """Plain data in the form that a parameter takes. What cannot fit is left for the call."""
    wanted = types.without(wanted, types.NONE)
    if isinstance(value, np.ndarray) and wanted not in (types.TENSOR, types.ANY):
        value = value.tolist()
    if isinstance(value, np.ndarray | Tensor):
        tensor = adopt(value) if isinstance(value, np.ndarray) else value
        return tensor.to(dtype) if dtype else tensor
    if wanted is types.TENSOR and isinstance(value, list | tuple | int | float | complex):
        try:
            return embervm.tensor(_numbers(value), dtype=dtype)
        except (ValueError, RuntimeError, OverflowError) as error:
            raise UsageError(f"the input does not make a tensor: {error}") from None
    if wanted is types.INT and isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, dict) and isinstance(wanted, types.NamedTupleType):
        if value.keys() == set(wanted.fields):
            value = [value[field] for field in wanted.fields]
    elif isinstance(value, dict) and wanted.name == "Dict":
        key_type, item_type = wanted.args
        return {_key(k, key_type): _fitted(item, item_type, dtype) for k, item in value.items()}
    if isinstance(value, list | tuple):
        if wanted.name == "List":
            return [_fitted(item, wanted.args[0], dtype) for item in value]
        if wanted.name == "Tuple" and len(value) == len(wanted.args):
            return tuple(_fitted(item, part, dtype) for item, part in zip(value, wanted.args))
    return map_tensors(value, adopt, np.ndarray)


def _key(key: Any, wanted: Type) -> Any:
    """JSON's keys are strings, whatever they stand for."""
    return _literal(key, wanted) if isinstance(key, str) else key


def parse_inputs(
    words: Sequence[str], parameters: Sequence[Argument]
) -> tuple[list[Any], dict[str, Any]]:
    """Positional and keyword arguments. Each word is `[NAME=]VALUE[:DTYPE]`."""
    args: list[Any] = []
    keywords: dict[str, Any] = {}
    by_name = {parameter.name: parameter.type for parameter in parameters}

    def type_of(name: str | None) -> Type:
        following = parameters[len(args)].name if len(args) < len(parameters) else ""
        return by_name.get(name or following, types.ANY)

    for word in words:
        name, text, dtype = _parts(word, type_of(None) is types.STR, by_name)
        wanted = type_of(name)
        if wanted is not types.STR and (text == "-" or text.lower().endswith(_FILE_TYPES)):
            value = _read_file(text)
        elif wanted is not types.STR and text.startswith("random:"):
            value = _random(text.removeprefix("random:"), dtype)
        else:
            value = _literal(text, wanted)
        for key, item in [(name, value)] if name else _entries(value, wanted, by_name):
            item = _fitted(item, type_of(key), dtype)
            if key in keywords:
                raise UsageError(f"the argument '{key}' is given twice")
            if key is None:
                args.append(item)
            else:
                keywords[key] = item
    return args, keywords


def _parts(
    word: str, is_text: bool, parameters: dict[str, Type]
) -> tuple[str | None, str, dtypes.dtype | None]:
    named = re.fullmatch(r"(\w+)=(.*)", word, re.DOTALL)
    name, text = (
        named.groups() if named and (named[1] in parameters or not is_text) else (None, word)
    )
    value, _, suffix = text.rpartition(":")
    dtype = dtypes.CONSTANTS.get(suffix)
    is_text = parameters.get(name) is types.STR if name else is_text
    has_dtype = value and not is_text
    return (
        (name, value, dtype)
        if has_dtype and isinstance(dtype, dtypes.dtype)
        else (name, text, None)
    )


def _entries(value: Any, wanted: Type, parameters: dict[str, Type]) -> list[tuple[str | None, Any]]:
    """An object or an .npz gives arguments by name, unless it is itself the next argument."""
    if not isinstance(value, dict):
        return [(None, value)]
    if value and list(value) == [f"arr_{i}" for i in range(len(value))]:  # as np.savez names them
        return [(None, item) for item in value.values()]
    takes_entries = any(o.name == "Dict" or hasattr(o, "fields") for o in wanted.options)
    names_parameters = value.keys() <= parameters.keys() and (
        len(value) > 1 or any(isinstance(item, dict) for item in value.values())
    )
    return [(None, value)] if takes_entries and not names_parameters else list(value.items())
