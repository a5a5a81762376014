"""The two loops of the loop IR. A body is built once, on inputs that stand for any round's."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from embervm.ops.symbolic.dims import example, is_static, loop_variable
from embervm.ops.symbolic.loops import Expr, Input, Loop, Pick, require

_BLOCK = 48  # rows; a multiple of every tile's height


class Blocks(Loop):
    """For each matrix of a batch, the body on a block of rows at a time. Rounds are independent.

    The first `cut` operands are cut into such blocks; the body sees the others' whole matrices.
    """

    def __init__(
        self, body: Callable[..., Expr], cut: Sequence[Expr], whole: Sequence[Expr]
    ) -> None:
        *batch, length, _ = cut[0].shape
        fits = all(list(x.shape[:-2]) == batch for x in (*cut, *whole))
        require(fits and all(x.shape[-2] == length for x in cut), "batches that differ")
        self.cut, self.block = len(cut), _BLOCK
        is_one_block = is_static(length) and length <= 2 * _BLOCK
        typical = min(example(length), _BLOCK)
        self.rows = None if is_one_block else loop_variable(typical, _BLOCK, 1)
        rows = self.rows.dim if self.rows else length
        self.parameters = [Input((rows, x.shape[-1]), x.dtype) for x in cut]
        self.parameters += [Input(x.shape[-2:], x.dtype) for x in whole]
        self.results = [body(*self.parameters)]
        shape = (*batch, length, self.results[0].shape[-1])
        super().__init__(shape, self.results[0].dtype, *cut, *whole)


class Scan(Loop):
    """A recurrence over packed rows: those of each step follow those of the step before.

    Operands: the rows, each step's number of them (if not all), the state, and what `step` reads
    whole. The results are the first part of the state after each step, and the final state. A
    step with fewer rows leaves the rest of the state as it is.
    """

    def __init__(
        self,
        step: Callable[..., Sequence[Expr]],
        data: Expr,
        counts: Expr | int,
        state: Sequence[Expr],
        whole: Sequence[Expr],
        reverse: bool,
    ) -> None:
        batch = state[0].shape[0]
        is_packed = isinstance(counts, Expr)
        self.steps = counts.shape[0] if isinstance(counts, Expr) else counts
        require(is_packed or self.steps * batch == data.shape[0], "rows that are not whole steps")
        self.reverse, self.states = reverse, len(state)
        self.rows = loop_variable(example(batch), batch, 1) if is_packed else None
        rows = self.rows.dim if self.rows else batch
        self.parameters = [Input((rows, x.shape[1]), x.dtype) for x in (data, *state)]
        self.parameters += [Input(x.shape, x.dtype) for x in whole]
        self.results = step(*self.parameters)
        fits = all(a.shape == b.shape for a, b in zip(self.results, self.parameters[1:]))
        require(fits and all(x.shape[0] == batch for x in state), "a state that changes its shape")
        operands = [data, *state, *whole, *([counts] if isinstance(counts, Expr) else [])]
        super().__init__((data.shape[0], state[0].shape[1]), state[0].dtype, *operands)

    def outputs(self) -> list[Expr]:
        like = [self, *self.operands[1 : 1 + self.states]]
        return [Pick(self, index, x.shape, x.dtype) for index, x in enumerate(like)]
