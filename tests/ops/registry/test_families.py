"""A family of operators is imported at its first use, so these tests need fresh processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from embervm.tools.generate import index

ROOT = Path(__file__).parents[3]


def output_of(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_index_is_current():
    text = output_of("from embervm.tools.generate.index import index; print(index(), end='')")
    assert text == (ROOT / index.PATH).read_text(), "run `python -m embervm.tools.generate.index`"


def test_a_family_is_imported_only_once_it_is_used():
    program = """
import sys, embervm
from embervm.ops.registry import table
def imported():
    return sorted({f.split("kernels.")[1] for f in table.FAMILIES.values() if f in sys.modules})
print(imported())
embervm.special.bessel_j0(embervm.ones(2))
print("special.bessel" in imported(), "linalg.lu" in imported())
embervm.eye(2).lu()
print("linalg.lu" in imported())
"""
    assert output_of(program).splitlines() == ["['shape.storages']", "True False", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks for each family")
def test_each_family_stands_alone():
    program = """
import os, embervm
from embervm.ops.registry import table
families = {}
for name, family in table.FAMILIES.items():
    families.setdefault(family, []).append(name)
for family, names in families.items():
    if not os.fork():
        for name in names:
            owner, _, member = name.partition(".")
            if "::" in name:
                assert table.overloads(owner), name
            elif owner in ("embervm", "Tensor"):
                assert callable(getattr(embervm if owner == "embervm" else embervm.Tensor, member))
        os._exit(0)
    assert os.wait()[1] == 0, family
print(len(families))
"""
    assert int(output_of(program)) > 50


def test_an_interrupted_import_is_made_again():
    program = """
import embervm
from embervm.ops.registry import table
add = table.add
def interrupted(operator):
    add(operator)
    if operator.name == "aten::cummax":
        table.add = add
        raise KeyboardInterrupt
table.add = interrupted
x = embervm.tensor([2, 1, 3])
try:
    x.cummax(0)
except KeyboardInterrupt:
    print(x.cummax(0).values.tolist(), x.cumsum(0).tolist())
"""
    assert output_of(program) == "[2, 2, 3] [2, 3, 6]\n"
