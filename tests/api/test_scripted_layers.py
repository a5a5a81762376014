"""Every layer, and every function of `nn.functional`, does in a script what it does in Python."""

import copy
import inspect

import pytest
from layer_cases import CASES, Library
from scripts import define, outcome

import embervm
import embervm.nn.functional as F
from embervm.frontend.bindings.boundary import PYTHON
from embervm.frontend.semantics.values import infer_type

pytestmark = pytest.mark.filterwarnings("ignore")


def captured(*args, **keywords):
    return args, keywords


def parent_of(layer, args, keywords):
    """A module that hands its arguments on to the layer."""
    names = [f"arg{at}" for at in range(len(args))]
    passed = ", ".join([*names, *(f"{name}={name}" for name in keywords)])
    parameters = ", ".join(f"{name}: types[{name!r}]" for name in [*names, *keywords])
    values = dict(zip(names, args)) | keywords
    cell = define("types = {}")
    cell.types.update({name: infer_type(value, PYTHON) for name, value in values.items()})
    parent = define(
        f"class Parent(nn.Module):\n"
        f"    def forward(self, {parameters}):\n"
        f"        return self.layer({passed})\n",
        prelude=f"from embervm import nn\nfrom {cell.__name__} import types",
    ).Parent()
    parent.layer = layer
    return parent, list(values.values())


@pytest.mark.parametrize(("layer", "arguments"), CASES)
def test_layer_alone_and_in_a_parent(layer, arguments):
    evaluate = Library(embervm)
    module = evaluate(layer)
    args, keywords = evaluate(f"captured({arguments})", captured=captured)
    parent, values = parent_of(module, args, keywords)

    def run(module, scripts, *args, **keywords):
        module = copy.deepcopy(module)
        module = embervm.script(module) if scripts else module
        return [
            outcome(lambda: module.train(training)(*copy.deepcopy(args), **keywords), [])[0]  # noqa: B023
            for training in (True, False)
        ]

    expected = run(module, False, *args, **keywords)
    assert not any(str(result).startswith("raises") for result in expected)
    assert run(parent, True, *values) == expected
    assert run(module, True, *args, **keywords) == expected


def test_the_cases_name_every_layer():
    named = " ".join(layer for layer, _ in CASES)
    layers = (name for name, cls in vars(embervm.nn).items() if "forward" in dir(cls))
    abstract = {"Module", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"}
    abstract |= {"RNNBase", "RNNCellBase", "TransformerEncoder", "TransformerDecoder"}
    abstract |= set(embervm.nn.modules.lazy.__all__)  # which become others before scripting
    assert {name for name in layers if f"{name}(" not in named} <= abstract


# A value for each parameter of `nn.functional` that has no default, by name.
ARGUMENTS = {
    **dict.fromkeys(("kernel_size", "output_size", "norm_type", "size", "num_groups"), "2"),
    **dict.fromkeys(("threshold", "value"), "0.5"),
    **dict.fromkeys(("running_mean", "running_var"), "x[0, :, 0, 0].abs()"),
    "normalized_shape": "[4]",
    "pad": "[1, 2]",
}
SPECIAL_CALLS = """
    affine_grid(x[:,0,:2,:3],x.size()) grid_sample(x,x[...,:2]) fold(F.unfold(x,2),4,2)
    embedding(at,x[0,0]) embedding_bag(at[None],x[0,0]) interpolate(x,2) upsample(x,2)
    upsample_nearest(x,2) upsample_bilinear(x,2) gaussian_nll_loss(x,x,x.abs())
    cross_entropy(x[0,0,:3],at) nll_loss(x[0,0,:3],at) multi_margin_loss(x[0,0,:3],at)
    multilabel_margin_loss(x[0,0,0,:3],at) binary_cross_entropy(x.sigmoid(),x.sigmoid())
    linear_cross_entropy(x[0,0,:3],x[0,0],at)
    cosine_embedding_loss(x[0,0],x[1,0],x[0,0,0].sign())
    ctc_loss(x[0].log_softmax(2)[:,:1],at[None,:1],[4],[1])
    max_unpool1d(*F.max_pool1d(x[0],2,return_indices=True),2)
    max_unpool2d(*F.max_pool2d(x,2,return_indices=True),2)
    max_unpool3d(*F.max_pool3d(x,2,return_indices=True),2)
    fractional_max_pool2d(x,2,2) fractional_max_pool3d(x,2,2)
    fractional_max_pool2d_with_indices(x,2,2) fractional_max_pool3d_with_indices(x,2,2)
    multi_head_attention_forward(x[0],x[0],x[0],4,2,x[0].view(-1,4)[:12],None,None,None,False,0.1,x[0,0],None)
"""


def call_of(name):
    special = {call.partition("(")[0]: call for call in SPECIAL_CALLS.split()}
    parameters = inspect.signature(getattr(F, name)).parameters.values()
    tensor = "x[0]" if "1d" in name else "x"
    required = (p.name for p in parameters if p.default is p.empty)
    return special.get(name) or f"{name}({', '.join(ARGUMENTS.get(p, tensor) for p in required)})"


WRITTEN_IN_PYTHON = [n for n in dir(F) if n[0] != "_" and inspect.isfunction(getattr(F, n))]


@pytest.mark.parametrize("name", WRITTEN_IN_PYTHON)
def test_function(name):
    main = define(f"def main(x, at):\n    return F.{call_of(name)}\n").main
    inputs = [Library(embervm)("x(2,4,4,4)"), embervm.tensor([2, 0, 1])]
    expected = outcome(main, copy.deepcopy(inputs))
    assert not str(expected[0]).startswith("raises")
    assert outcome(embervm.script(main), inputs) == expected
