"""Structural primitives, and iterables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from embervm.frontend.printing import helpers, words
from embervm.frontend.printing.calls import arguments_text
from embervm.frontend.printing.operators import operator_text
from embervm.frontend.printing.unit import as_written, is_builtin_exception
from embervm.frontend.printing.variables import Variables
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.vm.ir.graph import Node, NodeKind
from embervm.vm.ir.objects import ClassType, InterfaceType
from embervm.vm.ir.primitives import is_structural

# Each gets the node and its detail. It gives None if it has seen to the outputs itself.
Rule = Callable[[Variables, Node, Any], str | None]
_RULES: dict[str, Rule] = {}

# In these, {0}, {1}... are the operands, in order.
_PATTERNS = {
    "TupleUnpack": "{0}",
    "ListUnpack": "{0}",
    "TupleIndex": "({0})[{detail}]",
    "EnumName": "({0}).name",
    "EnumValue": "({0}).value",
    "is_none": "torch.__is__({0}, None)",
    "Wait": "torch.wait({0})",
}
_TYPED_PATTERNS = {
    "CreateObject": "{detail}.__new__({detail})",
    "tolist": "annotate({detail}, ({0}).tolist())",
}


def expression_text(code: Variables, node: Node) -> str | None:
    operator = node.detail
    if not is_structural(operator):
        return operator_text(code, node)
    name = operator.name.removeprefix("prim::")
    if name in _RULES:
        return _RULES[name](code, node, operator.detail)
    if pattern := _PATTERNS.get(name) or _TYPED_PATTERNS.get(name):
        detail = code.unit.type(operator.detail) if name in _TYPED_PATTERNS else operator.detail
        return pattern.format(*code.operands(node.inputs), detail=detail)
    return _extension(code, node, operator.detail)


def _prints(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _extension(code: Variables, node: Node, detail: Any) -> str:
    """A primitive that TorchScript has no spelling for: its name, its detail and its operands."""
    name, unit = node.detail.name.removeprefix("prim::"), code.unit
    for value in node.outputs:
        unit.type(value.type)  # which says what the construct is
    if detail is None or isinstance(detail, str | int):
        text = unit.literal(detail, types.ANY)
    elif isinstance(detail, tuple):
        text = words.tuple_text(map(unit.name, detail))
    else:
        text = unit.type(detail) if isinstance(detail, Type) else unit.name(detail)
    if not unit.extensions:
        unit.beyond(node.detail.name)
    return f"ops.embervm.{name}({', '.join([text, *code.operands(node.inputs)])})"


@_prints("ListConstruct", "SetConstruct", "DictConstruct", "TupleConstruct")
def _display(code: Variables, node: Node, type_: Type) -> str:
    return code.unit.display(type_, code.operands(node.inputs))


@_prints("unchecked_cast")
def _cast(code: Variables, node: Node, type_: Type) -> str:
    (text,) = code.operands(node.inputs)
    is_same = as_written(node.inputs[0].type) is as_written(type_)
    return text if is_same else f"unchecked_cast({code.unit.type(type_)}, {text})"


@_prints("isinstance")
def _isinstance(code: Variables, node: Node, type_: Type) -> str:
    def option_text(option: Type) -> str:
        is_bare = option.name in ("List", "Dict") and set(option.args) == {types.ANY}
        return option.name.lower() if is_bare else code.unit.type(option)

    options = list(map(option_text, type_.options))
    asked = options[0] if len(options) == 1 else words.tuple_text(options)
    return f"isinstance({code.operands(node.inputs)[0]}, {asked})"


@_prints("GetAttr")
def _get_attribute(code: Variables, node: Node, name: str) -> str:
    (owner,) = code.operands(node.inputs)
    return f"{owner}.{name}" if words.is_plain(name) else f"getattr({owner}, {words.quoted(name)})"


@_prints("SetAttr")
def _set_attribute(code: Variables, node: Node, name: str) -> str:
    value, owner = *code.operands(node.inputs[1:]), *code.atoms(node.inputs[:1])
    if name.isascii() and name.isidentifier():  # after a dot, a keyword is a name
        return f"{owner}.{name} = {value}"
    code.unit.beyond(f"an assignment to the attribute '{name}'")
    return f"setattr({owner}, {words.quoted(name)}, {value})"


@_prints("Future")
def _future(code: Variables, node: Node, detail: None) -> str:
    type_ = node.inputs[0].type
    function = code.unit.name(code.unit.identities.setdefault(type_, helpers.identity(type_)))
    return f"fork({function}, {code.operands(node.inputs)[0]})"


def _is_interface_call(method: Node | None, code: Variables) -> bool:
    if method is None or not isinstance(method.inputs[0].type, InterfaceType):
        return False
    user, *others = code.users[method.outputs[0]]
    applies = user.operator is not None and user.operator.name == "prim::Apply"
    return applies and not others and user.inputs[0].node is method


@_prints("Method")
def _method(code: Variables, node: Node, name: str) -> str | None:
    owner = node.inputs[0].type
    assert isinstance(owner, ClassType)
    code.unit.dispatched[owner, name] = None
    code.unit.method(owner, name)
    if _is_interface_call(node, code):
        code.texts[node.outputs[0]] = f"({code.atoms(node.inputs)[0]}).{name}"
        return None
    code.unit.beyond("inheritance")
    return f"ops.embervm.Method({words.quoted(name)}, {code.operands(node.inputs)[0]})"


@_prints("Apply")
def _apply(code: Variables, node: Node, detail: None) -> str:
    callee, *arguments = code.operands(node.inputs)
    if (method := node.inputs[0].made_by("prim::Method")) and _is_interface_call(method, code):
        interface: Any = method.inputs[0].type
        return f"{callee}({arguments_text(interface.method(method.detail.detail), arguments)})"
    return f"{callee}({', '.join(arguments)})"


@_prints("PythonCall")
def _python_call(code: Variables, node: Node, callee: object) -> str:
    code.unit.refuse(f"the Python function '{callee}'")
    return f"^{callee}({', '.join(code.operands(node.inputs))})"


def raise_text(code: Variables, maker: Node) -> str | None:
    """TorchScript's statement for making an exception and raising it; it has one text at most."""
    if not (maker.operator and maker.operator.name == "prim::Exception"):
        return None
    if [value.type for value in maker.inputs] not in ([], [types.STR]):
        return None
    cls = maker.operator.detail
    name = "builtins." * is_builtin_exception(cls) + code.unit.name(cls)
    (message,) = code.operands(maker.inputs) or ['""']
    return f"ops.prim.RaiseException({message}, {words.quoted(name)})"


def _is_constant(node: Node, position: int, value: object) -> bool:
    return node.inputs[position].is_constant and node.inputs[position].constant == value


def iterable_text(code: Variables, node: Node, following: Node) -> str | None:
    """What stands for an iterable wherever it is used, as TorchScript has no variables of them."""
    if node.operator is None or [value.type.name for value in node.outputs] != ["Iterable"]:
        return None
    name, inputs = node.operator.name.removeprefix("prim::"), node.inputs
    users = code.users.get(node.outputs[0], [])
    is_repeatable = name in ("range", "iterate")
    if not (users and all(map(_takes_any_iterable, users)) and (is_repeatable or len(users) == 1)):
        return None
    if name == "range":
        inputs = inputs[:2] if _is_constant(node, 2, 1) else inputs
        inputs = inputs[1:] if len(inputs) == 2 and _is_constant(node, 0, 0) else inputs
    elif name in ("zip", "enumerate") and _is_constant(node, -1, 0):
        inputs = inputs[:-1]
    elif name not in ("enumerate", "iterate", "reversed"):
        return None
    is_next = users == [following] and following.kind is NodeKind.FOR and not following.carried
    listed = ", ".join(code.operands(inputs) if is_next else code.atoms(inputs))
    patterns = {"iterate": "{}", "reversed": "torch.slice({}, None, None, -1)"}
    return patterns.get(name, name + "({})").format(listed)


def _takes_any_iterable(node: Node) -> bool:
    if node.operator is None:
        return node.kind is NodeKind.FOR and all(v.type.name != "Iterable" for v in node.carried)
    return node.operator.name in ("prim::zip", "prim::enumerate", "aten::list", "aten::extend")
