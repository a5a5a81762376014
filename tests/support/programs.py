"""Random well-typed programs that mean the same in Python and in a script.

The vocabulary is small and expressions are reused, so that the optimiser finds work to do. All
matrices are 2 by 2, numbers stay small, and every loop ends.
"""

import itertools
import linecache
import re
from typing import Optional

import embervm

# `{kind}` is an expression of that kind, and `{$kind}` a variable that may be assigned.
EXPRESSIONS = {
    "matrix": [
        *("({matrix} + {matrix})", "({matrix} * {matrix})", "({matrix} - {vector})"),
        *("({matrix} + 0)", "({matrix} * {int})", "{matrix}.tanh()", "{matrix}.relu()"),
        *("({matrix} @ {matrix})", "{matrix}.clone()", "{matrix}.detach()", "{matrix}.t()"),
        *("{matrix}.contiguous()", "{matrix}.float()", "{matrix}.reshape(4).view(2, 2)"),
        *("{vector}.expand(2, 2)", "{matrix}[:, :]", "torch.ones(2, 2)", "torch.rand(2, 2)"),
        *("torch.tensor([[2.0, 1.0], [0.5, -1.0]])", "torch.dropout({matrix}, 0.5, {bool})"),
        *("torch.stack([{vector}, {vector}])", "torch.cat({matrices})[:2]", "{matrix}.add_(1)"),
        *("{matrices}[0]", "{matrices}[{int}]", "{pair}[0]", "{box}.held", "{table}['a']"),
        *("({matrix} if {bool} else {matrix})", "helper({matrix}, {int}, {ints})"),
        *("{box}.swap({matrix})", "or_else({optional}, {matrix})", "{matrix}.sort(0)[0]"),
    ],
    "vector": [
        *("{matrix}[0]", "{matrix}[:, 1]", "{matrix}[{int}]", "{matrix}.sum(0)"),
        *("{matrix}.diagonal()", "{matrix}.unbind(0)[1]", "({vector} * {vector}[0])"),
    ],
    "int": [
        *("0", "1", "2", "-1", "(({int} + {int}) % 5)", "({int} * {int} % 3)", "(3 // {int})"),
        *("len({ints})", "len({matrices})", "{ints}[{int}]", "(sum({ints}) % 4)", "{pair}[1]"),
        *("{box}.count", "{matrix}.size({int})", "{matrix}.dim()", "int(torch.randint(3, [1]))"),
        "({int} if {bool} else {int})",
    ],
    "bool": [
        *("True", "False", "({int} < {int})", "({int} == {int})", "(not {bool})"),
        *("({bool} and {bool})", "({bool} or {bool})", "({int} in {ints})", "({optional} is None)"),
        *("({matrix} is {matrix})", "({ints} is {ints})", "({box} is {box})"),
        *("bool({matrix}.sum() > 0.123)", "{matrix}.requires_grad", "{matrix}.is_inference()"),
        *("{matrix}.is_contiguous()", "torch.is_grad_enabled()"),
        *("torch.is_inference_mode_enabled()", "torch._C._is_any_autocast_enabled()"),
    ],
    "ints": [
        *("[1, 0]", "[{int}, {int}]", "({ints} + {ints})[:3]", "list({matrix}.shape)"),
        *("[(e + {int}) % 3 for e in range(2)]", "({ints} if {bool} else {ints})"),
    ],
    "matrices": [
        *("[{matrix}]", "[{matrix}, {matrix}]", "({matrices} + {matrices})[:3]"),
        *("[t * 2 for t in {matrices}]", "list(torch.cat([{matrix}, {matrix}]).chunk(2))"),
    ],
    "optional": ["maybe({matrix}, {bool})"],
    "pair": ["({matrix}, {int})"],
    "box": ["Box({matrix})"],
    "table": ["dict([('a', {matrix})])"],
}
LEAVES = {
    "matrix": "torch.ones(2, 2)",
    "vector": "{matrix}[0]",
    "int": "1",
    "bool": "True",
    "ints": "[1, 0]",
    "matrices": "[{matrix}]",
    **{kind: EXPRESSIONS[kind][0] for kind in ("optional", "pair", "box", "table")},
}
STATEMENTS = [
    *("{$matrix} = {matrix}", "{$int} = {int}", "{$matrix} = {matrix}", "{$int} = {int}"),
    *("{$bool} = {bool}", "{$ints} = {ints}", "{$matrices} = {matrices}", "{$vector} = {vector}"),
    *("{$matrix}, {$matrix} = {matrix}, {matrix}", "{$matrix}, {$int} = {pair}"),
    *("{$matrix} += {matrix}", "{matrix}.mul_(0.5)", "{vector}.add_({vector}.clone())"),
    *("{matrix}[{int}] = {vector} * 2", "{vector}.zero_()", "{matrix}.uniform_()"),
    *("{matrix}.t_()", "{matrix}.copy_({matrix} + 1)", "torch.rand(1)", "{matrix}.relu_()"),
    *("{ints}[0] = {int}", "push({ints}, {int})", "{ints}.reverse()", "{matrices}.reverse()"),
    *("{matrices}[-1] = {matrix}", "{box}.held = {matrix}", "{box}.count = {int}"),
    *("{table}['a'] = {matrix}", "torch.set_grad_enabled({bool})", "torch.manual_seed({int} + 9)"),
    "{$int} = ({int} + 1) % 3",
]
OBSERVATIONS = [f"log.append(float({what}))" for what in ("{matrix}[0, 1]", "{int}", "{bool}")]
MODE_BLOCKS = [
    *("torch.no_grad()", "torch.no_grad()", "torch.enable_grad()", "torch.inference_mode()"),
    *("torch.set_grad_enabled({bool})", "torch.autocast('cpu')", "GradOff()"),
]
ERRORS = ["ValueError", "IndexError", "ZeroDivisionError", "Exception"]
_HOLE = re.compile(r"\{(\$?)(\w+)\}")


class Box:
    def __init__(self, held: embervm.Tensor):
        self.held = held
        self.count = 0

    def swap(self, new: embervm.Tensor) -> embervm.Tensor:
        old, self.held = self.held, new
        self.count = (self.count + 1) % 3
        return old


class GradOff:
    """`no_grad` as archives carry it."""

    def __init__(self):
        self.before = False

    def __enter__(self):
        self.before = embervm.is_grad_enabled()
        embervm.set_grad_enabled(False)

    def __exit__(self, kind: object, error: object, traceback: object):
        embervm.set_grad_enabled(self.before)


def maybe(value: embervm.Tensor, present: bool) -> Optional[embervm.Tensor]:
    return value if present else None


def or_else(value: Optional[embervm.Tensor], other: embervm.Tensor) -> embervm.Tensor:
    if value is None:
        return other
    return value


def push(items: list[int], item: int):
    if len(items) < 4:
        items.append(item)


class _Writer:
    def __init__(self, random):
        self.random = random
        self.lines = []
        self.numbers = itertools.count()
        self.variables = {}  # the kind of each that is in scope
        self.fixed = set()  # those that may not be assigned here
        self.written = []  # kind and text of earlier expressions
        self.has_helper = False
        self.result = ""
        self.budget = 0
        # Each program has a small vocabulary of its own, in which rare pairs of forms meet often.
        self.forms = {kind: self.some(forms, 4) for kind, forms in EXPRESSIONS.items()}
        self.statements = self.some(STATEMENTS, 5) + OBSERVATIONS
        self.kinds = ["matrix", *self.some(list(EXPRESSIONS), 3)]
        self.modes = self.some(MODE_BLOCKS, 2)
        regions = [self.branch, self.loop, self.guarded, self.modal, self.closure, self.early_exit]
        self.regions = self.some([*regions, self.loop], 3)

    def some(self, options, count):
        return [self.random.choice(options) for _ in range(count)]

    def chance(self, percent):
        return self.random.randrange(100) >= 100 - percent

    def fresh(self, stem):
        return f"{stem}{next(self.numbers)}"

    def emit(self, indent, template):
        self.lines.append("    " * indent + self.filled(template, 2))

    def filled(self, template, depth):
        def hole(match):
            return self.target(match[2]) if match[1] else self.expression(match[2], depth)

        return _HOLE.sub(hole, template)

    def named(self, kind):
        return [name for name, found in self.variables.items() if found == kind]

    def target(self, kind):
        names = [name for name in self.named(kind) if name not in self.fixed]
        return self.random.choice(names) if names else self.fresh("unused")

    def expression(self, kind, depth):
        names, closures = self.named(kind), self.named(f"gives {kind}")
        if names and (depth <= 0 or self.chance(40)):
            return self.random.choice(names)
        if closures and self.chance(25):
            return f"{self.random.choice(closures)}()"
        earlier = [text for found, text in self.written if found == kind]
        if earlier and self.chance(25):
            return self.random.choice(earlier)
        form = self.random.choice(self.forms[kind])
        if depth <= 0 or ("helper" in form and not self.has_helper):
            form = LEAVES[kind]
        text = self.filled(form, depth - 1)
        self.written.append((kind, text))
        return text

    def block(self, indent, in_loop, last=None, **bound):
        outer = self.variables, self.written
        self.variables, self.written = self.variables | bound, list(self.written)
        for _ in range(self.random.randint(1, 3) if indent > 1 else self.budget // 2):
            self.statement(indent, in_loop)
        if last or self.chance(25 if in_loop else 8):
            self.emit(indent, last or self.exit(in_loop))
        self.variables, self.written = outer

    def exit(self, in_loop):
        exits = [self.result, "raise ValueError('stop')", *["break", "continue"] * 3 * in_loop]
        return self.random.choice(exits)

    def statement(self, indent, in_loop):
        self.budget -= 1
        if self.budget > 0 and indent < 5 and self.chance(30):
            self.random.choice(self.regions)(indent, in_loop)
        elif self.chance(35):
            kind, name = self.random.choice(self.kinds), self.fresh("v")
            self.emit(indent, f"{name} = {{{kind}}}")
            self.variables[name] = kind
        else:
            statement = self.random.choice(self.statements)
            is_impossible = "+=" in statement and self.fixed.issuperset(self.named("matrix"))
            self.emit(indent, "pass" if is_impossible else statement)

    def early_exit(self, indent, in_loop):
        name = self.random.choice([self.fresh("v"), *self.named("optional")])
        if name not in self.variables:
            self.emit(indent, f"{name} = {{optional}}")
        self.emit(indent, f"if {name} is None:")
        self.emit(indent + 1, self.exit(in_loop))
        self.emit(indent, f"log.append(float({name}.dim()))")

    def branch(self, indent, in_loop):
        self.emit(indent, "if {bool}:")
        self.block(indent + 1, in_loop)
        if self.chance(50):
            self.emit(indent, "else:")
            self.block(indent + 1, in_loop)

    def loop(self, indent, in_loop):
        name = self.fresh("item")
        header, kind = self.random.choice(
            [
                ("for @ in range(2):", "int"),
                ("for @ in range({int}):", "int"),
                ("for @ in {ints}:", "int"),
                ("for @ in {matrices}:", "matrix"),
                ("for _, @ in enumerate({matrices}):", "matrix"),
                ("while @ < 2 and {bool}:", None),
            ]
        )
        if kind is None:
            self.emit(indent, f"{name} = 0")
        self.emit(indent, header.replace("@", name))
        if kind is None:
            self.emit(indent + 1, f"{name} += 1")
        if self.chance(20):  # a jump that has to pass a handler or a cleanup
            self.guarded(indent + 1, True, self.random.choice(["break", "continue"]))
        self.block(indent + 1, True, **({name: kind} if kind else {}))
        if self.chance(30):
            self.emit(indent, "else:")
            self.block(indent + 1, in_loop)

    def guarded(self, indent, in_loop, jump=None):
        handler = f"except {self.random.choice(ERRORS)}:"
        parts = [[handler], ["finally:"], [handler, "finally:"], [handler, "else:"]]
        parts += [["finally:"], [handler, "else:", "finally:"]]
        if not jump and self.chance(50):  # the parts may read a value whose variable moves on
            kind, name = self.random.choice(["matrix", "int"]), self.fresh("v")
            self.emit(indent, f"{name}, {{${kind}}} = {{{kind}}}, {{{kind}}}")
            self.variables[name] = kind
        for header in ["try:", *self.random.choice(parts)]:
            self.emit(indent, header)
            if jump and (header == "try:" or self.chance(25)):
                self.emit(indent + 1, "if {bool}:")
                self.emit(indent + 2, jump if header == "try:" else self.exit(True))
            self.block(indent + 1, in_loop)

    def modal(self, indent, in_loop):
        self.emit(indent, f"with {self.random.choice(self.modes)}:")
        self.block(indent + 1, in_loop)

    def closure(self, indent, in_loop):
        name, kind = self.fresh("inner"), self.random.choice(["matrix", "int"])
        outer = self.fixed, self.result
        shared = [self.target("int")] if set(self.named("int")) - self.fixed else []
        self.fixed, self.result = set(self.variables) - set(shared), f"return {{{kind}}}"
        self.emit(indent, f"def {name}() -> {'Tensor' if kind == 'matrix' else 'int'}:")
        for variable in shared:
            self.emit(indent + 1, f"nonlocal {variable}")
        self.block(indent + 1, False, self.result)
        self.fixed, self.result = outer
        self.emit(indent, f"{name}()")
        self.variables[name] = f"gives {kind}"

    def function(self, header, result, budget, **parameters):
        self.result, self.budget = result, budget
        self.emit(0, header)
        self.emit(1, "log: list[float] = []")
        self.block(1, False, result, **parameters)


def random_program(random):
    """The text of `program(x, y, n, flag)`, and of a function that it may call."""
    writer = _Writer(random)
    header = "def helper(x: Tensor, n: int, ns: list[int]) -> Tensor:"
    writer.function(header, "return {matrix}", 4, x="matrix", n="int", ns="ints")
    helper, writer.lines, writer.has_helper = writer.lines, [], True
    header = "def program(x: Tensor, y: Tensor, n: int, flag: bool):"
    result = "return {matrix}, {matrix}, {int}, log"
    writer.function(header, result, 12, x="matrix", y="matrix", n="int", flag="bool")
    is_called = any("helper" in line for line in writer.lines)
    return "\n".join([*helper * is_called, *writer.lines, ""])


def python_function(text):
    """The `program` in the text, with a source that `script` can find."""
    filename = "<generated program>"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    names = {f.__name__: f for f in (Box, GradOff, maybe, or_else, push, embervm.Tensor)}
    names.update(torch=embervm, __name__="generated")
    exec(compile(text, filename, "exec"), names)
    return names["program"]
