"""One call of an operator: made directly, or as the graph of a function."""

from embervm.ops.core import types
from embervm.ops.core.errors import DeclarationError
from embervm.ops.dispatch.checked import checked_call
from embervm.ops.registry import table
from embervm.ops.registry.variants import retyped
from embervm.vm.ir.graph import Block, Graph, Node, NodeKind, Value, operator_node
from embervm.vm.ir.primitives import primitive

REFUSALS = (RuntimeError, LookupError, ValueError, TypeError, ArithmeticError, AssertionError)


def attempt(operator, args):
    """Make a checked call; return why the operator refused the arguments, if it did."""
    try:
        checked_call(operator, args)
    except DeclarationError:
        raise
    except REFUSALS as refusal:
        return refusal
    return None


def call_graph(operator, args, copies=False):
    """A function that makes one call, and returns its results and its arguments.

    With `copies`, a call that writes to its first argument gets a clone of that.
    """
    surplus = len(args) - len(operator.schema.parameters)
    variables = {part for a in operator.schema.parameters for part in a.type.parts if part.is_open}
    operator = retyped(operator, operator.schema.substituted(dict.fromkeys(variables, types.INT)))
    inputs = [Value(p.type) for p in operator.schema.parameters]
    inputs += [Value(types.ANY) for _ in range(surplus)]
    nodes = []
    if copies and operator.written[:1] == (0,) and inputs[0].type is types.TENSOR:
        nodes += [none := Node(NodeKind.CONSTANT, [], [types.NONE])]
        nodes += [operator_node(table.lookup("aten::clone"), [inputs[0], *none.outputs], None)]
    call = operator_node(operator, nodes[-1].outputs + inputs[1:] if nodes else inputs, None)
    kinds = [value.type for value in call.outputs + inputs]
    pack = primitive("TupleConstruct", kinds, types.tuple_of(*kinds))
    packed = operator_node(pack, call.outputs + inputs, None)
    body = Block(inputs, [*nodes, call, packed, Node(NodeKind.RETURN, packed.outputs)])
    return Graph(operator.name, body, packed.outputs[0].type)
