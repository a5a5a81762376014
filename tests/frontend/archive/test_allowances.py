"""A small file cannot make `load` take long, or take much memory."""

import io
import math
import pickle
import struct
import zipfile

import pytest
from archives import handmade, members_of, zipped

import embervm
from embervm import LimitError, limits
from embervm.frontend.archive.container import allowances
from embervm.jit import ArchiveError, load

EMPTY = "class M(Module):\n  pass\n"
MIB = 1 << 20


def refusal(stream, door=load):
    with pytest.raises(LimitError) as caught:
        door(stream)
    assert isinstance(caught.value, ArchiveError)
    return str(caught.value)


def restoring(*lines):
    heading = "class M(Module):\n  def __setstate__(self: __torch__.M, state: int) -> NoneType:\n"
    code = heading + "".join(f"    {line}\n" for line in [*lines, "return None"])
    return handmade(code, b"\x80\x02c__torch__\nM\n)\x81K\x01b.")


def checkpoint(opcodes, **storages):
    members = {f"m/data/{key}": content for key, content in storages.items()}
    return zipped({"m/data.pkl": b"\x80\x02" + opcodes + b".", **members})


def deflated(**members):
    members = {f"m/{name}": content for name, content in members.items()}
    return zipped(members_of(handmade(EMPTY).read()) | members, zipfile.ZIP_DEFLATED)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(allowances, "_SECONDS", (0.1, 0))


def test_an_endless_setstate_is_stopped(impatient, engine):
    message = refusal(restoring("while True:", "  state = torch.add(state, 1)"))
    assert "M.__setstate__ failed: the time limit of 0.1 s" in message


def test_an_endless_hash_is_stopped(impatient):
    key = "class K:\n  def __hash__(self: __torch__.K) -> int:\n    while True:\n      pass\n"
    assert "time limit" in refusal(handmade(EMPTY + key, b"\x80\x02}c__torch__\nK\n)\x81Ns."))


def test_a_greedy_setstate_is_stopped(engine):
    assert "memory limit of 1 GiB" in refusal(restoring("print(torch.ones([2000000000]))"))


def test_the_callers_limits_replace_the_defaults(monkeypatch):
    monkeypatch.setattr(allowances, "_SECONDS", (1e-9, 0))
    monkeypatch.setattr(allowances, "_MEMORY", (MIB, 0))
    line = "assert torch.numel(torch.ones([1000000])) == 1000000"
    with limits(seconds=math.inf):
        assert "memory limit" in refusal(restoring(line))
    with limits(memory=math.inf):
        assert "time limit" in refusal(restoring(line))
    with limits(seconds=math.inf, memory=math.inf):
        assert isinstance(load(restoring(line)), embervm.ScriptModule)


def test_members_are_counted():
    with zipfile.ZipFile(stream := handmade(EMPTY), "a") as archive:
        for number in range(allowances.MOST_MEMBERS):
            archive.writestr(zipfile.ZipInfo(f"m/{number}"), b"")
    assert "100,004 members, and the limit is 100,000" in refusal(stream)


def test_code_is_measured():
    padding = {"code/more.py": b" " * allowances.MOST_CODE}
    assert "of code, and the limit is 64 MiB" in refusal(deflated(**padding))


def declaring(size, stream):
    """The archive, whose directory now gives its last member this size."""
    content = bytearray(stream.read())
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, size)
    return io.BytesIO(content)


@pytest.mark.parametrize("door", [load, embervm.load])
def test_a_file_that_unpacks_to_far_more_is_refused(door):
    assert "it unpacks to 2 GiB" in refusal(declaring(2 << 30, deflated(zeros=b"")), door)


def test_a_member_does_not_inflate_past_its_stated_size():
    stream = declaring(10, deflated(**{"code/more.py": b" " * MIB}))
    with pytest.raises(ArchiveError, match="CRC"):
        load(stream)


def test_weights_count_towards_the_callers_limit_unless_mapped(tmp_path):
    embervm.save(embervm.ones(MIB), path := tmp_path / "weights.pt")
    with limits(memory=MIB):
        assert "memory limit of 1 MiB" in refusal(path, embervm.load)
        assert embervm.load(path, mmap=True)[5] == 1


DOUBLED = b"K\1" + b"2\x86" * 60  # a tuple of a tuple twice, 60 times over


@pytest.mark.parametrize(
    ("opcodes", "reason"),
    [
        (b"})" + b"\x85" * 200_000 + b"Ns", "nest deeper"),  # hashing it overflows the C stack
        (b"}" + DOUBLED + b"Ns", "repeats its containers"),
        (b"\x8f(" + DOUBLED + b"\x90", "repeats its containers"),
        (b"cbuiltins\nset\n]" + DOUBLED + b"a\x85R", "repeats its containers"),
    ],
    ids=["deep key", "doubled key", "doubled item", "doubled argument"],
)
def test_containers_are_measured_before_they_are_walked(opcodes, reason):
    assert reason in refusal(checkpoint(opcodes), embervm.load)


def test_a_long_pickle_heeds_the_memory_limit():
    with limits(memory=8 * MIB):
        assert "memory limit" in refusal(checkpoint(b"\x8f" * 5_000_000), embervm.load)


def tensor(size, stride):
    storage = b"(Vstorage\nctorch\nFloatStorage\nVa\nVcpu\nK\1tQ"
    layout = (pickle.dumps(part, 1)[:-1] for part in (0, (size,), (stride,)))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"".join(layout) + b"tR"


def test_one_element_may_stand_for_many_but_not_for_any_number():
    assert embervm.load(checkpoint(tensor(1000, 0), a=bytes(4))).shape == (1000,)
    assert "memory limit" in refusal(checkpoint(tensor(10**15, 0), a=bytes(4)), embervm.load)


@pytest.mark.parametrize(
    "opcodes",
    [tensor(10**10, "text"), tensor(1, 1) + b"K\0K\1s", b"\x96" + struct.pack("<Q", 10**10)],
    ids=["a stride that repeats", "an item of a tensor", "a buffer"],
)
def test_a_pickle_cannot_compute(opcodes):
    with pytest.raises(ArchiveError) as caught:
        embervm.load(checkpoint(opcodes, a=bytes(4)))
    assert "MemoryError" not in str(caught.value)
