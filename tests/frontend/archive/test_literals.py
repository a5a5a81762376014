"""An archive's defaults and class constants are read as data."""

import pytest
from archives import handmade

from embervm.jit import ArchiveError, load

OTHERS = """
class Side(Enum):
  LEFT = -1.5
class Pair(NamedTuple):
  a : int
  b : float
def one() -> int:
  return 1
"""


def with_constant(text):
    return handmade(f"class M(Module):\n  c : Final[Any] = {text}\n{OTHERS}")


@pytest.mark.parametrize(
    ("annotation", "text", "shown"),
    [
        ("int", "-9223372036854775808", "-9223372036854775808"),
        ("Tuple[float, float, float]", "(-0., -inf, nan)", "(-0.0, -inf, nan)"),
        ("complex", "-1.-2.j", "(-1-2j)"),
        ("complex", "1.-infj", "(1-infj)"),
        ("Optional[Device]", 'torch.device("cpu")', "device(type='cpu')"),
        ("Dict[str, List[int]]", '{"a": annotate(List[int], [])}', "{'a': []}"),
        ("Set[int]", "annotate(Set[int], set())", "set()"),
        ("__torch__.Side", "__torch__.Side.LEFT", "<Side.LEFT: -1.5>"),
        ("__torch__.Pair", "__torch__.Pair(1, 2.)", "Pair(a=1, b=2.0)"),
    ],
)
def test_the_forms_that_are_written_are_read(annotation, text, shown):
    heading = f"def forward(self: __torch__.M, a: {annotation}={text}) -> {annotation}:"
    assert repr(load(handmade(f"class M(Module):\n  {heading}\n    return a\n{OTHERS}"))()) == shown


@pytest.mark.parametrize(
    "text",
    [
        *("torch.ones([1000000, 1000000])", '"a" * 10', "__torch__.one()", "__torch__.M()"),
        *("[i for i in range(9)]", "(lambda: 1)()", "1 if True else 2", 'f"{1}"', "print"),
        *("__torch__.M.__new__(__torch__.M)", "[*[1]]", "{**{}}", "__torch__.one"),
    ],
)
def test_nothing_else_is_evaluated(text):
    with pytest.raises(ArchiveError, match="must be plain data"):
        load(with_constant(text))


@pytest.mark.parametrize(
    "text",
    ["{[]: 1}", 'torch.device("?")', "__torch__.Pair(1)", "9" * 30, "9" * 400 + "+1j"],
    ids=len,
)
def test_an_invalid_literal_is_shown(text):
    with pytest.raises(ArchiveError, match=r"line 2.*\n.*Final"):
        load(with_constant(text))
