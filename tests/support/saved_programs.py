"""Programs for saving, each with calls. In a call, `T(...)` stands for a tensor."""

import enum
from dataclasses import dataclass
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple, Union

import embervm as torch
from embervm import Tensor, nn


class T(list):
    pass


def arguments(call, library):
    return [library.tensor(list(arg)) if isinstance(arg, T) else arg for arg in call]


PORTABLE, EXTENDED = [], []


def portable(*calls):
    return lambda program: PORTABLE.append((program, calls)) or program


def extended(construct, *calls):
    return lambda program: EXTENDED.append((program, construct, calls)) or program


def scripted(program):
    return torch.jit.script(program() if isinstance(program, type) else program)


X = T([1.0, -2.0, 4.0])


@portable((0,), (1,), (7,))
def swapping(n: int):
    a, b, c = 0, 1, 2
    for _ in range(n):
        a, b, c = b, a + b, a
    return a, b, c


@portable(([],), ([1, 2, 9, 4],), ([3, -1, 5],), ([2, 200],))
def jumping(items: List[int]) -> int:
    total, last = 0, None
    for item in items:
        if item % 2 == 0 and item < 100:
            continue
        if item < 0:
            break
        while True:
            total += item
            if total > 150:
                return -total
            if total > 20:
                break
        last = item
    return total if last is None else total + last


@portable(([1, 2, 3], {"a": 1.5, "b": 2.0}, "xy"))
def iterating(items: List[int], table: Dict[str, float], text: str):
    rows = [(i, a, b) for i, (a, b) in enumerate(zip(items, text), 1)]
    keys = [key for key in table]
    backward = [item for item in reversed(items)]
    return rows, keys, backward, list(range(5, 0, -2)), list(zip(keys, items)), max(items, [2])


@portable((X,))
def numbers_first(x: Tensor):
    return 1 + x, 2 - x, 3 * x, 4 / x, 7 // x, 0 < x, 1 == x, 2**x


@portable((X, 2))
def reserved_names(x: Tensor, range: int, *, str: str = "s"):
    kinds = [x.dtype]
    return [int(kind == torch.float32) for kind in kinds], x.ndim + range, str


@portable(())
def odd_constants():
    floats = [-0.0, float("inf"), -float("inf"), float("nan"), 1e-7, 3e30, 0.1]
    return floats, -(2**62) * 2, 2**40, 1 + 2j, 'q"\\\n\0\x7f', "größe 日本", "\u2028\x85"


@portable((X,))
def indexing(x: Tensor):
    y = torch.stack([x, x * 2])
    y[0, 1:] = 5
    y[:, 0] += x[:2]
    y[y < 0] = 0.5
    return y[..., None], y[[1, 0]], y[-1, ::2], y.max(1).indices, y.to(torch.int32)


@portable((X, False), (X, True))
def leaving_a_block(x: Tensor, early: bool):
    x = x.requires_grad_()
    with torch.no_grad():
        if early:
            return x * 2, x.sum()
        y = x * 3
    return y, x.sum()


@portable((X, 0), (X, 2), (X, 9))
def leaving_a_loop_from_a_block(x: Tensor, steps: int):
    if steps == 0:
        return x
    while steps > 0:
        with torch.no_grad():
            x = x * 2
            if x.sum() > 20:
                break
            x = x + 1
        steps -= 1
    return x


@portable((3, None), ("ab", 1.5), ([1, 2], None))
def narrowing(value: Union[int, str, List[int]], scale: Optional[float]):
    size = 0
    if isinstance(value, int):
        size = value
    elif isinstance(value, str):
        size = len(value)
    assert size >= 0, "negative"
    return size * (1.0 if scale is None else scale), f"{value}", "%s:%d" % ("n", size)


@portable((X,))
def forking(x: Tensor):
    return torch.jit.wait(torch.jit.fork(swapping, 4)), torch.jit.annotate(List[float], x.tolist())


class Side(enum.Enum):
    LEFT = "l"
    RIGHT = "r"


class Pair(NamedTuple):
    low: int
    high: float = 2.5


@dataclass
class Tally:
    count: int = 0

    @property
    def twice(self) -> int:
        return self.count * 2

    def __enter__(self) -> int:
        self.count += 1
        return self.count

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.count += 10


@portable((1,), (-1,))
def own_types(n: int):
    side, tally = Side.LEFT if n < 0 else Side.RIGHT, Tally(n)
    with tally as entered:
        pair = Pair(entered)
    return side.name, side.value, side == Side.LEFT, pair.low + pair.high, tally.twice


@torch.jit.interface
class Stage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        pass


class Shift(nn.Module):
    def __init__(self, amount):
        super().__init__()
        self.amount = amount

    def forward(self, x: Tensor) -> Tensor:
        return x + self.amount


def double_input(module, given: Tuple[Tensor]):
    return (given[0] * 2,)


def negate_output(module, given: Tuple[Tensor], output: Tensor):
    return -output


@portable((X,), (X,))
class Everything(nn.Module):
    stage: Stage
    seen: List[int]
    last: Optional[Tensor]
    size: torch.jit.Final[Tuple[int, int]]

    def __init__(self):
        super().__init__()
        self.stage = Shift(0.5)
        self.layers = nn.ModuleDict({"class": Shift(1), "top-5": Shift(2.0), "größe": Shift(3)})
        self.layers["class"].register_forward_pre_hook(double_input)
        self.layers["class"].register_forward_hook(negate_output)
        whole = torch.arange(12.0)
        self.weight = nn.Parameter(torch.ones(3))
        self.register_buffer("rows", whole[3:].view(3, 3))
        self.register_buffer("column", whole[4::3])
        self.seen, self.last, self.size = [], None, (2, 3)
        self.side, self.pair, self.tally = Side.RIGHT, Pair(1), Tally(2)
        self.table = {"né": [1.5, -0.0], "": [float("inf")]}
        self.large = -(2**40)

    @property
    def calls(self) -> int:
        return len(self.seen)

    def forward(self, x: Tensor, *, gain: float = 2.0):
        self.seen.append(x.numel())
        self.rows.add_(1)
        for layer in self.layers.values():
            x = layer(x)
        self.last = x = self.stage.forward(x) * self.weight * gain
        facts = self.calls, self.side.name, self.pair.high, self.tally.twice, self.size, self.large
        return x, self.column.clone(), self.column.storage_offset(), self.table, facts


@portable((X,))
class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = ["a", "b"]

    @torch.jit.export
    def __getstate__(self):
        return ",".join(self.words), self.training

    @torch.jit.export
    def __setstate__(self, state: Tuple[str, bool]):
        self.words, self.training = state[0].split(","), state[1]

    def forward(self, x: Tensor):
        return self.words


class Refusal(KeyError):
    pass


@extended("try/except", (0,), (1,), (5,))
def catching(n: int):
    log: List[str] = []
    for i in range(n + 1):
        try:
            if i == 3:
                raise Refusal("three")
            log.append(str(6 // i))
            continue
        except (ZeroDivisionError, LookupError) as error:
            log.append(str(error))
        finally:
            log.append("done")
    return log


@extended("left early", (4,))
def leaving_nested_blocks(n: int):
    seen = []
    for i in range(n):
        with torch.no_grad():
            if i == 1:
                continue
            with torch.enable_grad():
                if i == 3:
                    break
        seen.append(i)
    return seen, torch.is_grad_enabled()


@extended("recursion", (5,))
def factorial(n: int) -> int:
    return 1 if n < 2 else n * factorial(n - 1)


def apply_twice(function: Callable[[int], int], n: int) -> int:
    return function(function(n))


@extended("a function as a value", (3,))
def closing(n: int):
    calls = 0

    def step(value: int) -> int:
        nonlocal calls
        calls += 1
        return value * n

    return apply_twice(step, 2), calls


@extended("a set", ([3, 1, 3],))
def distinct(items: List[int]):
    return sorted({*items} | {7})


@extended(r"\*rest", (1, 2, 3), (1,))
def starred(first: int, *rest: int):
    return first + sum(rest)


@extended("autocast", (X,))
def casting(x: Tensor):
    with torch.autocast("cpu"):
        y = x[None] @ x[:, None]
    return y, x[None] @ x[:, None]


@extended("format", (3.0,))
def formatting(x: float):
    return f"{x:6.2f} {x}", str(x), "abc".find("c", 0, -1)


@extended("an iterator", ([1, 2],))
def holding_an_iterator(items: List[int]):
    pairs = zip(items, items)
    return [a for a, _ in pairs], [b for _, b in pairs]


class Shape:
    def __init__(self, size: float):
        self.size = size

    def area(self) -> float:
        return 0.0


class Square(Shape):
    def area(self) -> float:
        return super().area() + self.size**2


@extended("inheritance", (2.0,))
def inheriting(size: float):
    shapes: List[Shape] = [Shape(size), Square(size)]
    return [shape.area() for shape in shapes]


@extended("non-ASCII", (2,))
def größe(länge: int):
    return länge + 1
