import re
from pathlib import Path

from embervm.ops.registry import table
from embervm.tools.generate import reference

COMMITTED = Path(__file__).parents[2] / "docs" / "operators.md"


def listed_names(page):
    first_cells = re.findall(r"^\| (`.*?`) \|", page, re.MULTILINE)
    return {name for cell in first_cells for name in re.findall(r"`(.*?)`", cell)}


def test_the_committed_page_lists_the_operators_of_the_table():
    built_in = {name.partition(".")[0] for name in table.FAMILIES if "::" in name}
    assert listed_names(COMMITTED.read_text()) == built_in, reference.__doc__


def test_a_row_has_the_names_and_facts_of_an_operator():
    page = reference.page()
    arithmetic = page.partition("\n## pointwise.arithmetic\n")[2].partition("\n## ")[0]
    (row,) = [line for line in arithmetic.splitlines() if line.startswith("| `aten::mul` ")]
    names, overloads, kind, gradient, _ = row[2:-2].split(" | ")
    assert {"`aten::mul_`", "`aten::multiply`"} < set(names.split())
    assert "`.Tensor(Tensor self, Tensor other) -> Tensor`" in overloads.split("<br>")
    assert (kind, gradient) == ("pointwise", "yes")
    assert re.search(r"^\| `aten::rand` .* nondeterministic_seeded \|$", page, re.MULTILINE)
