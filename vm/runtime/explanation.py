"""What has become of a function's calls, in words and by source line."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from textwrap import indent
from typing import TYPE_CHECKING

from embervm.ops.core.modes import Mode, Modes
from embervm.vm.ir.source import Position, printable
from embervm.vm.native.llvm.host import obstacle
from embervm.vm.runtime.tiering import Stage, Tier

if TYPE_CHECKING:
    from embervm.vm.runtime.variant import Variant

_SETTINGS = {Mode.INFERENCE: "in inference mode", Mode.LIMITED: "under limits"}


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _place(position: Position | None) -> str:
    """The author's own file and line, with its text if that is known."""
    if position is None:
        return "(no source)"
    origin = position.origin or position
    shown = origin if origin.source.text else position
    text = shown.source.text[slice(*shown.source.line_span(shown.start))].strip()
    return printable(f"{origin.source.filename}:{origin.line}: {text}")


def _listed(names: Counter[str]) -> str:
    return ", ".join(name + f" ({count} times)" * (count > 1) for name, count in names.items())


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (indent(line, "  ") for line in lines)


def _variant(variant: Variant) -> Iterator[str]:
    native = sum(not note.reason for note in variant.notes)
    yield (
        f"a variant has served {_counted(variant.calls, 'call')}: {native} of "
        f"{_counted(len(variant.notes), 'operator')} in {_counted(variant.regions, 'region')} "
        "of machine code"
    )
    places: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for position, operator, reason in variant.notes:
        places[_place(position)][reason][operator.removeprefix("aten::")] += 1
    for place, outcomes in places.items():
        yield f"  {place}"
        for reason, names in outcomes.items():
            how = f"NumPy, as {reason}" if reason else "machine code"
            yield f"    {how}: {_listed(names)}"


def _stage(stage: Stage) -> Iterator[str]:
    for variant in stage.variants:
        yield from _variant(variant)
    if refusal := stage.refusal:
        yield f"{'it is split' if stage.split else 'it is not specialised'}, as {refusal}"
        if refusal.site and refusal.site.position:
            yield f"  {_place(refusal.site.position)}"
    elif not stage.variants:
        yield "it is not hot yet, and runs operator by operator"
    yield from _pieces(stage.pieces)


def _pieces(pieces: Iterable[Tier]) -> Iterator[str]:
    for piece in pieces:
        for stage in list(piece.stages.values()) if piece.is_active else ():
            yield "a piece:"
            yield from _indented(_stage(stage))


def _setting(modes: Modes) -> str:
    words = [words for mode, words in _SETTINGS.items() if modes.values[mode]]
    return ", ".join([f"with gradients {'on' if modes.grad else 'off'}", *words])


def explanation(tier: Tier) -> Iterator[str]:
    name = printable(tier.function.name)
    if tier.engine == "interpreter":
        yield f"{name} is interpreted, as EMBERVM_ENGINE asks"
    elif not tier.is_active:
        loops = f"stay in Python, as {obstacle()}" if obstacle() else "become machine code"
        yield f"{name} has nothing to specialise; its hot loops on numbers {loops}"
    elif not tier.stages:
        yield f"{name} has had no call that could be specialised"
    else:
        for modes, stage in list(tier.stages.items()):
            yield f"{name}, {_setting(modes)}:"
            yield from _indented(_stage(stage))
        yield from _indented(_pieces(tier.function.pieces))
