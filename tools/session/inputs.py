"""From the words of a command line to a function's arguments."""

from __future__ import annotations

import json
import re
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import embervm
from embervm.ops.core import dtypes, types
from embervm.ops.core.tensor import Tensor, adopt, map_tensors
from embervm.ops.core.types import Type
from embervm.ops.registry.schema import Argument
from embervm.tools.session.toplevel import Session
from embervm.tools.terminal import UsageError
from embervm.vm.ir.source import CompileError, Source

ARRAY_FILES = (".npy", ".npz")
_FILE_TYPES = (*ARRAY_FILES, ".json")
# JSON has no words for these, so `--json` writes them as strings.
NOT_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}


def _unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"it has the key {max(keys, key=keys.count)!r} more than once")
    return entries


def read_file(path: str) -> object:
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


def _shape(text: str) -> list[int]:
    if not re.fullmatch(r"(\d+([x,]\d+)*)?", text):
        raise UsageError(f"'{text}' is not a shape; write it as in random:1x3x224x224")
    return [int(size) for size in re.findall(r"\d+", text)]


def _random(shape: Sequence[int], dtype: dtypes.dtype | None) -> Tensor:
    is_whole = dtype and not dtypes.is_inexact(dtype.numpy)
    return embervm.randint(2, shape) if is_whole else embervm.randn(shape)


def random_like(example: object) -> object:
    """Arguments of the same shapes and dtypes. Whole numbers keep the example's range, if any."""

    def drawn(tensor: Tensor) -> Tensor:
        if tensor.is_quantized:
            return tensor
        if dtypes.is_inexact(tensor.dtype.numpy) or not tensor.any():
            return _random(tensor.shape, tensor.dtype).to(tensor.dtype)
        lowest, highest = int(tensor.min()), min(int(tensor.max()), 2**62)
        whole: Tensor = embervm.randint(min(lowest, highest), highest + 1, tensor.shape)
        return whole.to(tensor.dtype)

    return map_tensors(example, drawn)


def _literal(text: str, wanted: Type) -> object:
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


def _numbers(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_numbers, value))
    if isinstance(value, str) and value in NOT_FINITE:
        return NOT_FINITE[value]
    if not isinstance(value, int | float | complex | Tensor):
        raise UsageError(f"a tensor holds numbers, but the input has {json.dumps(value)[:40]}")
    return value


def _fitted(value: object, wanted: Type, dtype: dtypes.dtype | None) -> object:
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


def _key(key: object, wanted: Type) -> object:
    """JSON's keys are strings, whatever they stand for."""
    return _literal(key, wanted) if isinstance(key, str) else key


def parse_inputs(
    words: Sequence[str], parameters: Sequence[Argument], examples: Callable[[], Sequence[object]]
) -> tuple[list[object], dict[str, object]]:
    """Positional and keyword arguments. Each word is `[NAME=]VALUE[:DTYPE]`.

    `examples` gives the arguments that the file records, which the word `random` imitates.
    """
    args: list[object] = []
    keywords: dict[str, object] = {}
    by_name = {parameter.name: parameter.type for parameter in parameters}

    def type_of(name: str | None) -> Type:
        following = parameters[len(args)].name if len(args) < len(parameters) else ""
        return by_name.get(name or following, types.ANY)

    for word in words:
        name, text, dtype = _parts(word, type_of(None) is types.STR, by_name)
        wanted = type_of(name)
        if wanted is not types.STR and (text == "-" or text.lower().endswith(_FILE_TYPES)):
            value = read_file(text)
        elif wanted is not types.STR and text.startswith("random:"):
            value = _random(_shape(text.removeprefix("random:")), dtype)
        elif wanted is not types.STR and text == "random":
            recorded: dict[str | None, object] = dict(zip(by_name, examples()))
            if (key := name or next(iter(list(recorded)[len(args) :]), None)) not in recorded:
                raise UsageError("the file records no such input; give a shape, as in random:1x3x8")
            if list(words) == ["random"]:
                return [random_like(example) for example in recorded.values()], {}
            value = random_like(recorded[key])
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


def _entries(
    value: object, wanted: Type, parameters: dict[str, Type]
) -> list[tuple[str | None, object]]:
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
