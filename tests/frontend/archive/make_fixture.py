"""Wrote format_1.pt, which every later release must load. For a new format, add a new file.

PYTHONPATH=tests/support python tests/frontend/archive/make_fixture.py NAME.pt
"""

import sys

import saved_programs as programs

import embervm
from embervm import Tensor, nn


class Fixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.everything = programs.Everything()
        self.packed = programs.Packed()

    def forward(self, x: Tensor):
        return self.everything(x)[:2], self.packed(x), programs.leaving_a_block(x, True)

    @embervm.jit.export
    def extensions(self, x: Tensor):
        calls = programs.catching(3), programs.closing(3), programs.inheriting(2.0)
        return calls, programs.distinct([3, 1]), programs.casting(x), programs.formatting(3.0)


if __name__ == "__main__":
    embervm.jit.script(Fixture()).save(sys.argv[1], {"note": "kept"})
