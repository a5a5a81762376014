"""What `save` writes without a warning, PyTorch loads."""

import io
import warnings

import pytest

from embervm.frontend.bindings.callables import ScriptFunction
from embervm.ops.core import types
from embervm.ops.registry import table
from embervm.ops.registry.schema import REQUIRED
from embervm.ops.registry.variants import instantiated
from embervm.vm.ir.graph import Block, Graph, Node, NodeKind, Value, constant_node, operator_node
from embervm.vm.runtime.function import Function

# These need builds or packages that plain PyTorch does not include.
ELSEWHERE = ("torchvision::", "prepacked::")


def calling(operator, with_defaults):
    """A function that only calls the operator, with int wherever any type will do."""
    parameters, nodes, inputs = [], [], []
    for parameter in operator.schema.parameters:
        type_ = types.replace(
            parameter.type, lambda leaf: types.INT if leaf.is_open or leaf is types.ANY else leaf
        )
        present = type_ if type_ is types.NONE else types.without(type_, types.NONE)
        if with_defaults and parameter.default is not REQUIRED:
            default = parameter.default
            nodes.append(constant_node(default, types.NONE if default is None else present))
            inputs += nodes[-1].outputs
        else:
            parameters.append(Value(present))
            inputs.append(parameters[-1])
    call = operator_node(instantiated(operator, [value.type for value in inputs]), inputs, None)
    nodes += [call] if call.outputs else [call, constant_node(None, types.NONE)]
    result = nodes[-1].outputs[0]
    body = Block(parameters, [*nodes, Node(NodeKind.RETURN, [result])])
    return ScriptFunction(Function.of_graph(Graph("f", body, result.type)))


def loads_or_warns(scripted):
    import torch

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        content = scripted.save_to_buffer()
    try:
        return caught or torch.jit.load(io.BytesIO(content)) is not None
    except RuntimeError:
        return False


@pytest.mark.torch
def test_each_operator_loads_in_pytorch_or_is_warned_of():
    unwarned = {
        operator.full_name
        for operator in table.operators()
        for with_defaults in (True, False)
        if not operator.name.startswith(ELSEWHERE)
        and not loads_or_warns(calling(operator, with_defaults))
    }
    assert not unwarned, " ".join(sorted(unwarned))
