import copy
import io
import os
import pickle
import struct
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Optional

import pytest
import saved_programs as programs
from archives import code_of, members_of, plain, portable, reloaded, with_forward
from saved_programs import EXTENDED, PORTABLE, arguments, scripted

import embervm
from embervm import Tensor, nn


def results(module, calls, library=embervm):
    return [plain(module(*arguments(call, library))) for call in calls]


def name_of(value):
    return getattr(value, "__name__", "")


@pytest.mark.parametrize(("program", "calls"), PORTABLE, ids=name_of)
def test_a_program_survives_two_round_trips(program, calls, engine):
    original = scripted(program)
    loaded = reloaded(reloaded(original))
    assert results(loaded, calls) == results(original, calls)


@pytest.mark.torch
@pytest.mark.parametrize(("program", "calls"), PORTABLE, ids=name_of)
def test_pytorch_agrees(program, calls):
    import torch

    original = scripted(program)
    archives = portable(original), portable(reloaded(original))
    expected = results(original, calls)
    for content in archives:
        assert results(torch.jit.load(io.BytesIO(content)), calls, torch) == expected


@pytest.mark.parametrize(("program", "construct", "calls"), EXTENDED, ids=name_of)
def test_a_program_beyond_torchscript_warns_and_survives(program, construct, calls, engine):
    original = scripted(program)
    with pytest.warns(UserWarning, match=construct):
        loaded = embervm.jit.load(io.BytesIO(original.save_to_buffer()))
    again = pickle.loads(pickle.dumps(loaded))
    assert results(loaded, calls) == results(again, calls) == results(original, calls)


def test_the_first_format_still_loads(engine):
    extra = {"note": ""}
    module = embervm.jit.load(Path(__file__).with_name("format_1.pt"), _extra_files=extra)
    x = embervm.tensor([1.0, -2.0, 4.0])
    (y, column), words, (doubled, total) = module(x)
    assert (y.tolist(), column.tolist()) == ([5.0, 17.0, -7.0], [5.0, 8.0, 11.0])
    assert (words, extra) == (["a", "b"], {"note": b"kept"})
    assert not doubled.requires_grad and total.item() == 3
    (log, closed, areas), items, (low, full), texts = module.extensions(x)
    assert log[2:] == ["6", "done", "3", "done", "'three'", "done"]
    assert (closed, areas, items) == ((18, 2), [0.0, 4.0], [1, 3, 7])
    assert (low.dtype, full.dtype) == (embervm.bfloat16, embervm.float32)
    assert texts == ("  3.00 3.0", "3.0", -1)


def test_a_raised_error_keeps_its_class_and_text():
    def check(n: int):
        if n < 0:
            raise programs.Refusal(f"{n}")
        assert n, "zero"

    module = reloaded(embervm.jit.script(check))
    with pytest.raises(KeyError, match="-1") as caught:
        module(-1)
    assert type(caught.value).__name__ == "Refusal"
    with pytest.raises(AssertionError, match="zero"):
        module(0)


def test_the_bytes_depend_on_the_module_alone():
    module = scripted(programs.Everything)
    before = portable(module)
    assert module.calls == 0 and module.tally.twice == 4
    script = "import sys, saved_programs as p; p.scripted(p.Everything).save(sys.stdout.buffer)"
    paths = os.pathsep.join([str(Path(programs.__file__).parent), *sys.path])
    env = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": paths}
    piped = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, check=True)
    assert portable(module) == before
    assert members_of(piped.stdout) == members_of(before)
    assert os.fsencode(Path(programs.__file__).parent) not in before


def test_every_member_is_aligned():
    content = portable(scripted(programs.Everything))
    for entry in zipfile.ZipFile(io.BytesIO(content)).infolist():
        lengths = struct.unpack_from("<HH", content, entry.header_offset + 26)
        assert (entry.header_offset + 30 + sum(lengths)) % 64 == 0


def test_hooks_properties_and_exports_reach_python():
    module = reloaded(scripted(programs.Everything))
    hooked = getattr(module.layers, "class")
    x = embervm.ones(1)
    assert (hooked(x).item(), hooked.forward(x).item(), module.calls) == (-3, 2, 0)
    assert [name for name, _ in module.named_buffers()] == ["rows", "column"]
    assert module.weight.requires_grad


def test_python_enums_and_objects_can_be_passed_to_what_was_saved_with_them():
    def describe(side: programs.Side, tally: programs.Tally):
        return side.value, tally.twice

    assert reloaded(scripted(describe))(programs.Side.LEFT, programs.Tally(4)) == ("l", 8)


class Link:
    following: Optional["Link"]

    def __init__(self):
        self.following = None


def test_an_object_may_refer_to_itself():
    class Ring(nn.Module):
        def __init__(self):
            super().__init__()
            self.link = Link()

        def forward(self, close: bool):
            if close:
                self.link.following = self.link
            return self.link.following is self.link

    module = embervm.jit.script(Ring())
    assert module(True)
    with pytest.warns(UserWarning, match="refers to itself"):
        assert embervm.jit.load(io.BytesIO(module.save_to_buffer()))(False)


@embervm.jit.ignore
def in_python(x: Tensor) -> Tensor:
    return x + 1


class Square(embervm.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * x


class Ignoring(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(embervm.arange(4.0))
        self.register_buffer("tail", self.weight.detach()[2:])

    def forward(self, x):
        return in_python(x) * self.weight


def test_calls_out_to_python_are_refused_by_name(tmp_path):
    def squaring(x):
        return Square.apply(x)

    for program, name in [(Ignoring, "in_python"), (squaring, "Square.apply")]:
        with pytest.raises(embervm.jit.ArchiveError, match=name):
            scripted(program).save(tmp_path / "m.pt")
    assert not any(tmp_path.iterdir())


def test_only_scripts_are_archives(tmp_path):
    with pytest.raises(TypeError, match="script it first"):
        embervm.jit.save(nn.ReLU(), tmp_path / "m.pt")
    with pytest.raises(TypeError, match="path or a binary file"):
        embervm.jit.save(scripted(nn.ReLU), None)
    with pytest.raises(FileNotFoundError, match="absent"):
        embervm.jit.save(scripted(nn.ReLU), tmp_path / "absent" / "m.pt")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "m.pt"
    path.write_bytes(b"old")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        scripted(nn.ReLU).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_killed_save_leaves_the_old_file(tmp_path):
    (path := tmp_path / "m.pt").write_bytes(b"old")
    script = (  # it ends after its first member, without any cleanup
        "import os, sys, zipfile, embervm\n"
        "zipfile._ZipWriteFile.close = lambda member: os._exit(9)\n"
        "embervm.save([embervm.ones(100_000)], sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    assert path.read_bytes() == b"old"


def test_saving_over_the_mapped_file(tmp_path):
    (path := tmp_path / "m.pt").touch(0o640)
    (link := tmp_path / "link.pt").symlink_to(path)
    embervm.save(embervm.jit.script(nn.Linear(64, 64)), path)
    mapped = embervm.load(path, mmap=True)
    before = mapped.weight.tolist()
    mapped.bias.data.zero_()
    assert embervm.load(path).bias.any()
    mapped.save(link)
    assert mapped.weight.tolist() == embervm.load(path).weight.tolist() == before
    assert not embervm.load(path).bias.any()
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640


def test_a_loaded_branch_with_an_unknown_operator_is_kept():
    lines = "if rare:", "  x = ops.elsewhere.blur(x)", "return x"
    module = embervm.jit.load(with_forward("x: Tensor, rare: bool", "Tensor", *lines))
    assert "ops.elsewhere.blur(x)" in code_of(portable(module))
    assert reloaded(module).code == module.code


class Wrapper(nn.Module):
    def __init__(self, old, new):
        super().__init__()
        self.old, self.new = old, new

    def forward(self, x):
        return self.old(x), self.new(x), x / 2


def halving(version):
    archive = with_forward("x: Tensor", "Tensor", "return torch.div(x, 2)", version=version)
    return embervm.jit.load(archive)


def test_an_old_archive_keeps_its_version_and_meaning():
    assert members_of(portable(halving(3)))["archive/version"] == b"3\n"
    assert reloaded(halving(3))(embervm.tensor([5])).tolist() == [2]


@pytest.mark.parametrize("library", ["embervm", pytest.param("torch", marks=pytest.mark.torch)])
def test_archives_of_different_versions_mix(library):
    library = __import__(library)
    content = portable(embervm.jit.script(Wrapper(halving(3), halving(4))))
    halves = library.jit.load(io.BytesIO(content))(library.tensor([5]))
    assert [half.item() for half in halves] == [2, 2.5, 2.5]


def test_code_is_printed_from_the_ir():
    def clip(x, limit: float = 1.0):
        if x.max() > limit:
            x = x / limit
        return x

    assert embervm.jit.script(clip).code == (
        "def clip(x: Tensor,\n"
        "    limit: float=1.0) -> Tensor:\n"
        "  if bool(torch.gt(torch.max(x), limit)):\n"
        "    x0 = torch.div(x, limit)\n"
        "  else:\n"
        "    x0 = x\n"
        "  return x0\n"
    )


def test_a_deep_copy_is_independent_and_keeps_what_is_shared():
    module = scripted(Ignoring)
    module.note = "mine"
    twin = copy.deepcopy(module)
    twin.tail.zero_()
    assert twin(embervm.ones(4)).tolist() == [0, 2, 0, 0]
    assert module(embervm.ones(4)).tolist() == [0, 2, 4, 6]
    assert type(twin.weight) is nn.Parameter and twin.weight.requires_grad and twin.note == "mine"


def test_a_deep_copy_has_its_own_containers_and_submodules():
    module = scripted(programs.Everything)
    twin = copy.deepcopy(module)
    twin(embervm.ones(3))
    twin.eval()
    assert (module.calls, twin.calls, module.stage.training) == (0, 1, True)
    assert copy.deepcopy(twin).last.tolist() == twin.last.tolist()


def test_a_shallow_copy_shares_tensors_but_not_attributes():
    module = scripted(programs.Everything)
    twin = copy.copy(module)
    twin.large = 1
    assert twin.weight is module.weight and module.large == -(2**40)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))]
)
def test_functions_and_methods_are_copied(clone):
    function = clone(scripted(programs.factorial))
    assert isinstance(function, embervm.jit.ScriptFunction)
    assert (function.name, function(4), clone(function)(3)) == ("factorial", 24, 6)
    assert clone(embervm.jit.script(programs.Shift(2)).forward)(embervm.ones(1)).item() == 3


def test_parameters_keep_their_names():
    module = reloaded(scripted(programs.reserved_names))
    assert module(embervm.ones(1), range=2, str="t") == ([1], 3, "t")
