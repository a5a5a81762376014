"""A sweep of the operator table with arguments that a hostile archive could pass.

Each call is a sample with some arguments replaced: by an extreme value of the declared type or,
as a false cast allows, by a value of any other. It may raise. It must not crash, give anything but
script values, or give memory that nothing has written to.

    python tests/support/extremes.py SEED CALLS_FOR_EACH_OPERATOR
"""

import contextlib
import enum
import io
import itertools
import math
import random
import resource
import signal
import sys
import warnings
from collections.abc import Iterator

import numpy as np
from fences import fenced_zeros
from sampling import samples_for

import embervm
from embervm.frontend.archive.torchscript.named_tuples import named_tuple_class
from embervm.ops.core import types
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import Tensor, box, map_tensors, tensors_in
from embervm.ops.dispatch.dispatcher import caller
from embervm.ops.dispatch.eager import class_type
from embervm.ops.dispatch.instances import UNINITIALIZED
from embervm.ops.kernels.builtins.profiler_marks import Record
from embervm.ops.kernels.support.memory import storage_bytes
from embervm.ops.registry import table
from embervm.ops.registry.opaque import Opaque
from embervm.vm.ir.objects import ClassType, Closure, Future, ScriptObject

MOST_BYTES = 3 << 29
POISON = b"\xa5\x5a\xc3\x3c"
INTS = [0, 1, -1, 2, 3, -2, 5, 64, 2**31, 2**32 + 1, 2**40, -(2**40), 2**61, 2**62, 2**62 + 1]
INTS += [2**63 - 1, -(2**63), 2**64 // 3 + 1]
FLOATS = [0.0, -1.0, 1e-320, 1e30, -1e308, 2.0**63, math.inf, -math.inf, math.nan]
TEXTS = ["", "O", "{0.real}", "%(a)s", "...,...->...", "ii->i", "\0", "same", "reflect", "mean"]
SHAPES = [(), (0,), (1,), (5,), (0, 3), (3, 0), (1, 1), (2, 5), (1, 1, 1), (2, 0, 3), (1, 1, 1, 9)]
ELEMENTS = [np.float32, np.float64, np.float16, np.int64, np.int32, np.uint8, bool, np.complex64]

Member = enum.Enum("Member", ["shape", "dtype", "_array"])
Forgery = named_tuple_class("Forgery", ["shape", "dtype", "ndim", "size", "strides", "base"])
_ATOMS = (type(None), int, float, complex, str, range, type(UNINITIALIZED), Member)
_OBJECTS = (embervm.device, embervm.Generator, Opaque, Record, ScriptObject, Closure)


def strangers_in(value):
    """The classes in a value that no script may hold."""
    if isinstance(value, Exception | Future):
        return strangers_in(value.args if isinstance(value, Exception) else value.wait())
    if isinstance(value, Iterator):
        with contextlib.suppress(Exception):
            return strangers_in([*itertools.islice(value, 9)])
        return set()
    if isinstance(value, list | tuple | set | dict):
        parts = value.items() if isinstance(value, dict) else value
        return {cls for part in parts for cls in strangers_in(part)}
    if isinstance(value, Tensor):
        return set() if type(value._array) is np.ndarray else {type(value._array)}
    return set() if isinstance(value, _ATOMS + _OBJECTS) else {type(value)}


class Chooser(random.Random):
    def fenced(self, tensor):
        array = tensor._array
        if array.dtype.names or array.dtype.metadata or tensor.requires_grad:
            return tensor
        copy = fenced_zeros(array.size, array.dtype, self.random() < 0.7).reshape(array.shape)
        copy[...] = array
        return box(copy)

    def tensor(self, like):
        array = like._array if isinstance(like, Tensor) else np.ones((3, 3), np.float32)
        if array.dtype.names:
            array = np.ones(array.shape, np.float32)
        match self.randrange(6):
            case 0:
                array = np.ones(self.choice(SHAPES), array.dtype)
            case 1:
                array = array.astype(self.choice(ELEMENTS))
            case 2:
                extreme = self.choice(FLOATS if array.dtype.kind in "fc" else INTS)
                array = np.full(array.shape, extreme).astype(array.dtype)
            case 3:
                array = np.ones(
                    [self.choice([n, n, n + 1, 1, 0]) for n in array.shape], array.dtype
                )
            case 4:
                return self.fenced(box(array)).permute([*range(array.ndim)][::-1])
            case 5:
                return self.fenced(box(np.ones((), array.dtype))).expand(array.shape)
        return self.fenced(box(array))

    def damaged(self, state):
        """A pickled state with one part replaced."""
        if not (isinstance(state, list | tuple) and state):
            return self.extreme(class_type(type(state)) or types.INT, state)
        parts, at = list(state), self.randrange(len(state))
        parts[at] = self.damaged(parts[at])
        return type(state)(parts)

    def extreme(self, type_, like):
        if isinstance(like, Opaque):
            with contextlib.suppress(Exception):
                (twin := object.__new__(type(like))).__setstate__(self.damaged(like.__getstate__()))
                return twin
        match type_.name, type_.args:
            case "Tensor", _:
                return self.tensor(like)
            case "Union", options:
                return self.extreme(self.choice(options), like)
            case "List", [item]:
                items = list(like) if isinstance(like, list) and like else [None]
                if self.random() < 0.25:
                    return [self.extreme(item, items[0]) for _ in range(self.randrange(5))]
                at = self.randrange(len(items))
                items[at] = self.extreme(item, items[at])
                return items
            case "ScalarType" | "MemoryFormat" | "Layout", _:
                return self.randrange(-1, 18)
        numbers = INTS + FLOATS + [1j, True]
        options = {
            "int": INTS,
            "float": FLOATS,
            "number": numbers,
            "str": TEXTS,
            "bool": [like is not True],
        }
        return self.choice(options.get(type_.name, [like]))

    def confused(self):
        tensor, thing = self.tensor(None), ScriptObject(ClassType("Thing"))
        plain = [None, UNINITIALIZED, 3, 0.5, "O", tensor, thing, Closure(None), Future(1)]
        plain += [Member.shape, Forgery([3], "O", 1, 3, [1 << 40], tensor), embervm.device("cpu")]
        plain += [KeyError(1), embervm.Generator(), range(3)]
        item = self.choice(plain)
        return self.choice([item, item, item, [item], [item] * 3, (item, item), {"a": item}])

    def mutated(self, operator, args):
        args = map_tensors(list(args), self.fenced)
        for _ in range(self.choice([1, 1, 2, 3])):
            at = self.randrange(len(args))
            declared = [p.type for p in operator.schema.parameters[at:]] or [types.ANY]
            is_false = self.random() < 0.2
            args[at] = self.confused() if is_false else self.extreme(declared[0], args[at])
        return map_tensors(args, tracked) if self.random() < 0.2 else args


def tracked(tensor):
    is_real = tensor._array.dtype.kind == "f"
    return tensor.detach().requires_grad_() if is_real else tensor


def with_gradients(operator, args):
    result = caller(operator)(*args)
    for tensor in tensors_in(result):
        if tensor.requires_grad and tensor.numel() < 10_000:
            tensor.backward(embervm.ones_like(tensor), retain_graph=True)
    return [result, [tensor._grad for tensor in tensors_in(args)]]


class TooSlow(BaseException):
    """How long a call may take is a matter for `limits`."""


def _interrupt(_, frame):
    if frame.f_code is not fault_of.__code__:  # where the call has just ended
        raise TooSlow


def _poisoned(allocate):
    def poisoned(*args, **keywords):
        array = allocate(*args, **keywords)
        if 0 < array.nbytes < 1 << 20 and not array.dtype.hasobject:
            block = storage_bytes(array)[0]
            block[:] = np.resize(np.frombuffer(POISON, np.uint8), len(block))
        return array

    return poisoned


def fault_of(operator, args):
    modes = state.modes
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        result = with_gradients(operator, args)
    except SystemError as error:
        return repr(error)
    except (Exception, TooSlow):
        result = None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        state.modes = modes
        embervm.set_default_dtype(embervm.float32)
    if strangers := strangers_in([result, args]):
        return f"it gave {strangers}"
    for array in (tensor._array for tensor in tensors_in([result, args])):
        if array.size and not array.dtype.hasobject:
            block = storage_bytes(array)[0]
            (low, high), (first, last) = map(np.lib.array_utils.byte_bounds, (block, array))
            if first < low or last > high:
                return "a tensor lies outside its storage"
            if POISON in block[: 1 << 20].tobytes():
                return "a storage holds memory that was never written to"
    return None


def sweep(seed, calls):
    """Print each fault, and at last the number of calls."""
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGVTALRM, _interrupt)
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    np.empty, np.empty_like = _poisoned(np.empty), _poisoned(np.empty_like)
    made = 0
    for operator in table.operators():
        print(operator.full_name, file=sys.stderr)  # which names the culprit of a crash
        chooser = Chooser(f"{seed} {operator.full_name}")
        samples = [args for args in itertools.islice(samples_for(operator), 8) if args]
        for args in chooser.choices(samples, k=calls) if samples else ():
            args, made = chooser.mutated(operator, args), made + 1
            with contextlib.redirect_stdout(io.StringIO()):
                fault = fault_of(operator, args)
            if fault:
                shown = map_tensors(args, lambda t: (t._array.dtype.name, t._array.shape))
                print(f"{operator.full_name}: {fault}, on {shown}", flush=True)
                break
    print(made)


if __name__ == "__main__":
    sweep(*map(int, sys.argv[1:]))
