"""The operators that PyTorch lacks, and how to say some of them without."""

from __future__ import annotations

import re

from embervm.frontend.printing import words
from embervm.frontend.printing.unit import as_written, is_exact
from embervm.frontend.printing.variables import Variables
from embervm.ops.core import types
from embervm.ops.core.types import Type
from embervm.vm.ir.graph import Node
from embervm.vm.ir.objects import EnumType

_MIRRORED = {"mul": "mul", "eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_AS_TENSOR = "torch.full(annotate(List[int], []), {0}, dtype=torch.result_type({1}, {0}))"
_ITEMS = "[{item} for {item} in {%d}]"

# {0}, {1}... are the operands.
_REWRITES = {
    **{
        f"{name}.Scalar_Tensor": f"torch.{other}({{1}}, {{0}})" for name, other in _MIRRORED.items()
    },
    "add.Scalar_Tensor": "torch.add({1}, {0})",
    "sub.Scalar_Tensor": "torch.rsub({1}, {0})",
    "div.Scalar_Tensor": "torch.mul(torch.reciprocal({1}), {0})",
    "div.Scalar_Tensor_mode": f"torch.div({_AS_TENSOR}, {{1}}, rounding_mode={{2}})",
    "floor_divide.Scalar_Tensor": f"torch.floor_divide({_AS_TENSOR}, {{1}})",
    "bitwise_not.int": "torch.__xor__({0}, -1)",
    **{f"positive.{kind}": "{0}" for kind in ("int", "float", "complex", "number")},
    "list.iterable": f"annotate({{result}}, {_ITEMS % 0})",
    "extend.iterable": f"torch.extend({{0}}, {_ITEMS % 1})",
    # PyTorch does not know that this one writes, and drops the call.
    "_no_grad_embedding_renorm_": "torch.embedding_renorm_(torch.detach({0}), {1}, {2}, {3})",
    "list_with_default": "torch.list({0})",
    "prim::shape": "torch.size({0})",
}
_SCALED = {
    "add.Scalar_Tensor": "torch.add(torch.mul({1}, {2}), {0})",
    "sub.Scalar_Tensor": "torch.rsub({1}, {0}, {2})",
}

# Names, or single overloads, without their "aten::".
_OWN = {
    *"""
    _cast_BFloat16 _cast_Bool _cast_ComplexDouble _cast_ComplexFloat _complex_log _delete_slice
    _dropout_mask _is_any_autocast_enabled _is_torch_function_all_disabled
    _is_torch_function_enabled _is_torch_function_mode_enabled _rrelu_slopes _set_inference_mode
    _set_slice _set_torch_function_mode _set_torch_function_subclass _sort_by _to_polar
    _trunc_divide ascii bit_count bit_length casefold cbrt comb conjugate format_value fromkeys fsum
    get_autocast_cpu_dtype is_inference_mode_enabled is_integer isascii isqrt perm qscheme
    removeprefix removesuffix repr set_autocast_cpu_dtype set_autocast_cpu_enabled translate ulp
    _format_all data_ptr prim::class_name prim::grad_fn prim::nested_list prim::print_with
    prim::_max_by prim::_min_by prim::exception_args prim::set_grad prim::solve

    Bool.any Complex.str Int.base __ior__.Dict __or__.Dict backward.inputs dist.float
    div.complex_float div.complex_int div.float_complex div.int_complex endswith.any exp2.float
    hypot.float hypot.space imag.complex imag.float imag.int imag.number isclose.complex
    isclose.float lcm.int log2.float mul.left_str mul.right_str nextafter.float pow.complex_int
    pow.int_complex pow.modular prod.float prod.int real.complex real.float real.int real.number
    round.float_digits round.int_digits split_copy.sizes startswith.any sum.Tensor_list sum.number
    trunc.float trunc.int trunc.number update.pairs prim::max.bool prim::max.self_str
    prim::min.bool prim::min.self_str
    """.split(),  # noqa: SIM905
    *(
        f"{order}.{kind}"
        for order in ("lt", "le", "gt", "ge")
        for kind in ("any", "bool_list", "float_list", "int_list", "str_list")
    ),
}
# PyTorch has these with this many arguments at most.
_SHORTER = {
    **dict.fromkeys(["cuda", "sorted", "sum.bool", "sum.float", "sum.int"], 1),
    "is_autocast_enabled": 0,
}
# PyTorch has these only for the lists of some types, and for an item of just that type.
_EXTREMES = ("prim::max.self_t", "prim::min.self_t")
_NUMBER_LISTS = [types.list_of(item) for item in (types.INT, types.FLOAT, types.BOOL)]
_SEARCHED = ("int", "float", "str")
_LISTS = {
    **dict.fromkeys(["__contains__.t", "__contains__.bool_list"], _SEARCHED),
    **dict.fromkeys(["count.t", "index.t", "remove.t", "sorted.t"], (*_SEARCHED, "bool", "Tensor")),
    **dict.fromkeys(_EXTREMES, ("int", "float", "bool")),
    **dict.fromkeys(["any.t", "all.t"], ("int", "float", "bool", "str")),
}


def _key(node: Node) -> str:
    return str(node.detail.full_name.removeprefix("aten::"))


def _is_pair_of_number_lists(node: Node) -> bool:
    maker = node.inputs[0].made_by("prim::ListConstruct")
    return maker is not None and len(maker.inputs) == 2 and maker.inputs[0].type in _NUMBER_LISTS


def rewritten(code: Variables, node: Node) -> str | None:
    key, last = _key(node), node.inputs[-1:]
    if key == "percentFormat":
        pattern, *fields = code.operands(node.inputs)
        if [value.type.name for value in node.inputs[1:]] != ["Dict"]:
            return f"torch.percentFormat({pattern}, {words.tuple_text(fields)})"
        code.unit.beyond("% with a dict")
        return f"torch.percentFormat({pattern}, {fields[0]})"
    if key in _EXTREMES and _is_pair_of_number_lists(node):
        (pair,) = code.atoms(node.inputs)
        return f"ops.{node.detail.name.replace('::', '.')}({pair}[0], {pair}[1])"
    if key not in _REWRITES:
        return None
    is_scaled = key in _SCALED and not (last[0].is_constant and repr(last[0].constant) == "1")
    pattern = _SCALED[key] if is_scaled else _REWRITES[key]
    result = code.unit.type(node.outputs[0].type) if "{result}" in pattern else ""
    item = code.fresh("item") if "{item}" in pattern else ""
    return pattern.format(*code.atoms(node.inputs), result=result, item=item)


def _fits_pytorch(key: str, given: list[Type]) -> bool:
    """Of an operator that takes more types here than it does there."""
    if key in _LISTS:
        return given[0].args[0].name in _LISTS[key] and given[1:] in ([], [given[0].args[0]])
    if key == "__contains__.Dict":
        return given[1] is given[0].args[0]
    if key in ("eq.any", "ne.any"):
        items = {
            item for type_ in given for item in (type_.args if type_.name == "Tuple" else [type_])
        }
        return len(items) == 1 and all(is_exact(t) or isinstance(t, EnumType) for t in items)
    if key in ("tensor.any", "tensor.leaf", "as_tensor.any"):
        return given[0].parts.isdisjoint([types.TENSOR, types.ANY, types.NUMBER])
    return key != "prim::id" or hasattr(types.without(given[0], types.NONE), "methods")


def why_beyond(node: Node, given: list[Type]) -> str | None:
    """The construct to warn of, for a call that is printed with arguments of these types."""
    key, name = _key(node), node.detail.name
    given = list(map(as_written, given))
    if key == "format" and node.inputs[0].is_constant:
        return (
            "a format field other than {}"
            if re.search("{[^}]|[^{]}", node.inputs[0].constant)
            else None
        )
    keys = (key, key.partition(".")[0])
    # PyTorch has the second namespace only once its quantization tools are imported.
    is_own = name.startswith(("embervm::", "quantized_decomposed::")) or not _OWN.isdisjoint(keys)
    is_longer = any(len(given) > _SHORTER.get(k, len(given)) for k in keys)
    iterates = any(value.type.name == "Iterable" for value in [*node.inputs, *node.outputs])
    has_outs = key.endswith("out") and len(node.outputs) > 1 and node.detail.functional
    if is_own or is_longer or iterates or has_outs or not _fits_pytorch(key, given):
        return f"the operator {name}({', '.join(map(repr, given))})"
    return None
