"""Code that was written against the real `torch` names things that embervm has too."""

from __future__ import annotations

import sys
from functools import reduce
from types import ModuleType
from typing import Any

# The public module for each of PyTorch's inner ones, by prefix; the first match wins.
_HOMES = {
    "torch.nn.functional": "nn.functional",
    "torch._C._nn": "nn.functional",
    "torch._C._linalg": "linalg",
    "torch._C._fft": "fft",
    "torch._C._special": "special",
    "torch.nn.utils.rnn": "nn.utils.rnn",
    "torch.nn": "nn",
    "torch.jit": "jit",
    "torch._jit_internal": "jit",
    "torch.autograd": "autograd",
    "torch": "",
}
_CODE_CLASSES = ("dtype", "layout", "memory_format")


def _ours(path: str) -> Any:
    return reduce(getattr, filter(None, path.split(".")), sys.modules["embervm"])


def native(thing: Any) -> Any:
    """embervm's counterpart of something of PyTorch's; anything else as it is."""
    if sys.modules.get("torch") is None:
        return thing
    if type(thing).__module__.startswith("torch.") and hasattr(thing, "_torchdynamo_inline"):
        return thing._torchdynamo_inline  # the Python function inside a ScriptFunction
    if isinstance(thing, ModuleType):
        package, _, path = thing.__name__.partition(".")
        paths = [path] if package == "torch" else []
    elif type(thing).__module__ == "torch" and type(thing).__name__ == "device":
        return _ours("device")(str(thing))
    elif type(thing).__module__ == "torch" and type(thing).__name__ in _CODE_CLASSES:
        paths = [str(thing).partition(".")[2]]
    else:
        module, name = getattr(thing, "__module__", None), getattr(thing, "__name__", None)
        if not (isinstance(module, str) and isinstance(name, str)) or hasattr(thing, "__args__"):
            return thing
        homes = [home for prefix, home in _HOMES.items() if f"{module}.".startswith(f"{prefix}.")]
        paths = [f"{home}.{name.removeprefix(home + '_')}" for home in homes]
        paths += [f"ops.aten.{name}"] if homes and not isinstance(thing, type) else []
    for path in paths:
        try:
            return _ours(path)
        except AttributeError:
            continue
    return thing
