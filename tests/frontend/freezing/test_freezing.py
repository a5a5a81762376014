import io
from typing import Dict, List, Optional

import pytest

import embervm as torch
from embervm import Tensor, nn
from embervm.vm.ir.graph import NodeKind, walk


def frozen_pair(module, *preserved):
    scripted = torch.jit.script(module.eval())
    return torch.jit.freeze(scripted, list(preserved)), scripted


def steps(function):
    nodes = walk(function.graph.body.nodes)
    return [
        n.detail.name if n.operator else n.kind.value for n in nodes if n.kind != NodeKind.CONSTANT
    ]


def attributes(module):
    return set(module._c.slots)


def convolutional():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.Dropout(), nn.ReLU())


@pytest.mark.parametrize("traces", [False, True])
def test_layers_become_constants(traces, engine):
    plain, x = convolutional().eval(), torch.randn(2, 2, 4)
    frozen = torch.jit.freeze(torch.jit.trace(plain, x) if traces else torch.jit.script(plain))
    expected = plain(x)
    assert not attributes(frozen) and not {"call", "prim::GetAttr"} & set(steps(frozen))
    with torch.no_grad():
        plain[0].weight.zero_()
    assert torch.allclose(frozen(x), expected) and not frozen(x).requires_grad
    assert frozen(x.requires_grad_()).requires_grad


def test_what_cannot_be_frozen():
    with pytest.raises(RuntimeError, match="eval"):
        torch.jit.freeze(torch.jit.script(convolutional()))
    with pytest.raises(RuntimeError, match="ScriptModule"):
        torch.jit.freeze(convolutional().eval())
    with pytest.raises(RuntimeError, match=r"Unknown name: 0\.nothing"):
        frozen_pair(convolutional(), "0.nothing")


def test_optimize_for_inference_freezes_once():
    frozen = torch.jit.optimize_for_inference(torch.jit.script(convolutional()))
    assert not attributes(frozen)
    assert torch.jit.optimize_for_inference(frozen) is frozen


class Stateful(nn.Module):
    seen: List[int]
    table: Dict[str, int]
    last: Optional[Tensor]

    def __init__(self):
        super().__init__()
        self.calls, self.seen, self.table, self.last = 0, [], {"a": 2}, None
        self.register_buffer("total", torch.zeros(2))
        self.window = self.total[:1]  # never written by this name
        self.rows = [torch.zeros(1), torch.zeros(1)]
        self.scale = torch.ones(1)

    def forward(self, x):
        self.calls += 1
        self.seen.append(self.calls)
        self.last = x
        self.total.view(2, 1).add_(1)
        for row in self.rows:
            row += 1
        y = x * self.scale
        y += self.window + self.rows[1]
        return y * self.table["a"] + len(self.seen)

    @torch.jit.export
    def rescale(self):
        self.scale.mul_(2)


def test_written_attributes_stay_and_are_copies(engine):
    frozen, scripted = frozen_pair(nn.Sequential(Stateful()))
    inner = getattr(frozen, "0")
    assert attributes(inner) == {"calls", "seen", "last", "total", "window", "rows"}
    assert list(frozen.state_dict()) == ["0.total"]
    results = [frozen(torch.ones(1)).item() for _ in range(3)]
    assert (inner.calls, scripted[0].calls, scripted[0].total.sum().item()) == (3, 0, 0)
    assert results == [scripted(torch.ones(1)).item() for _ in range(3)] == [7, 12, 17]


def test_a_preserved_method_keeps_what_it_writes(engine):
    assert not hasattr(frozen_pair(Stateful())[0], "rescale")
    frozen, scripted = frozen_pair(Stateful(), "rescale")
    frozen.rescale()
    assert (frozen(torch.ones(1)).item(), scripted(torch.ones(1)).item()) == (9, 7)


def test_preserved_attributes_and_submodules(engine):
    plain = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    frozen, _ = frozen_pair(plain, "0.weight")
    first, x = getattr(frozen, "0"), torch.ones(1)
    assert attributes(first) == {"weight"} and not list(frozen.parameters())
    first.weight = torch.zeros(1, 1)
    assert torch.allclose(frozen(x), plain(x * 0))
    frozen, _ = frozen_pair(plain, "1.forward")
    assert attributes(frozen) == {"1"}
    assert torch.allclose(getattr(frozen, "1")(x), plain[1](x))


@torch.jit.interface
class Step(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        pass


class Search(nn.Module):
    def __init__(self):
        super().__init__()
        self.limit, self.rounds = 10.0, 0

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(100):
            self.rounds += 1
            if x.sum() > self.limit:
                return x
            x = x * 2
        return -x


class Outer(nn.Module):
    step: Step

    def __init__(self):
        super().__init__()
        self.step, self.other, self.bias = Search(), Search(), 1.0

    def forward(self, x):
        return self.other(self.step(x) / 4) + self.bias


def test_calls_that_cannot_be_inlined_are_frozen_too(engine):
    frozen, scripted = frozen_pair(Outer())
    assert frozen(torch.ones(1)).item() == scripted(torch.ones(1)).item() == 17
    assert attributes(frozen.step) == attributes(frozen.other) == {"rounds"}
    assert (frozen.step.rounds, frozen.other.rounds) == (5, 3)


class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = 1.0

    @torch.jit.ignore
    def bump(self) -> None:
        self.gain += 1

    def forward(self, x):
        self.bump()
        return x * self.gain


def test_a_module_that_python_sees_keeps_its_attributes(engine):
    for module in (Leaky(), nn.Sequential(Leaky())):
        frozen, scripted = frozen_pair(module)
        assert [m(torch.ones(1)).item() for m in (frozen, frozen, scripted)] == [2, 3, 2]


@pytest.mark.parametrize(
    ("make", "preserved"),
    [(Stateful, ["rescale"]), (Outer, []), (Outer, ["other"]), (Outer, ["step"])],
)
def test_freezing_before_saving_and_after_loading(make, preserved, engine):
    def reloaded(module):
        torch.jit.save(module, buffer := io.BytesIO())
        return torch.jit.load(io.BytesIO(buffer.getvalue()))

    frozen, scripted = frozen_pair(make(), *preserved)
    modules = [reloaded(frozen), torch.jit.freeze(reloaded(scripted), preserved), scripted]
    for _ in range(2):
        assert len({module(torch.ones(1)).item() for module in modules}) == 1


def test_hooks_are_kept(engine):
    def negate(module, args: tuple[Tensor], output: Tensor) -> Tensor:
        return -output

    plain, x = nn.Linear(2, 2), torch.ones(2)
    plain.register_forward_hook(negate)
    assert torch.allclose(frozen_pair(plain)[0](x), plain(x))
