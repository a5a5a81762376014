import io
import pickle
import random
import shutil
import subprocess
import zipfile

import pytest
import saved_programs as programs
from archives import handmade, members_of, plain, portable, with_forward, zipped

import embervm
from embervm.jit import ArchiveError, load

EMPTY = "class M(Module):\n  pass\n"


class Small(embervm.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = embervm.arange(100.0, 108.0)

    def forward(self):
        return self.weight * programs.swapping(5)[0]


@pytest.fixture(scope="module")
def content():
    return portable(embervm.jit.script(Small()))


def outcome(stream):
    try:
        module = load(stream)
    except ArchiveError:
        return None
    return plain(module())


def test_every_cut_is_refused(content):
    assert not any(outcome(io.BytesIO(content[:end])) for end in range(0, len(content), 7))


def test_a_flipped_bit_is_refused_or_harmless(content):
    expected, chooser = outcome(io.BytesIO(content)), random.Random(0)
    for _ in range(400):
        damaged = bytearray(content)
        damaged[chooser.randrange(len(damaged))] ^= 1 << chooser.randrange(8)
        assert outcome(io.BytesIO(damaged)) in (None, expected)


def test_a_flipped_weight_is_caught_by_its_checksum(content):
    damaged = bytearray(content)
    damaged[content.index(Small().weight.numpy().tobytes())] ^= 1
    with pytest.raises(ArchiveError, match=r"data/0.*CRC"):
        load(io.BytesIO(damaged))


def test_every_needed_member_is_missed(content):
    members = members_of(content)
    for name in members.keys() - {"archive/byteorder", "archive/.data/serialization_id"}:
        with pytest.raises(ArchiveError):
            load(zipped({other: members[other] for other in members if other != name}))


def test_an_archive_zipped_by_another_tool_loads(content, tmp_path):
    extras = {"archive/": b"", "archive/code/": b"", "archive/.DS_Store": b"\xff"}
    extras |= {"__MACOSX/archive/._data.pkl": b"\xff", "archive/code/._a.py": b"\xff"}
    path = tmp_path / "m.pt"
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        path.write_bytes(zipped(extras | members_of(content), method).read())
        assert plain(load(path)()) == plain(load(path, mmap=True)()) == plain(Small()())


@pytest.mark.parametrize(("top", "separator"), [("", "/"), ("", "\\"), ("a/b/", "/"), ("a/", "\\")])
def test_the_top_folder_and_the_separator_do_not_matter(content, top, separator):
    members = {"archive/code/": b"", **members_of(content)}
    names = (name.replace("archive/", top, 1).replace("/", separator) for name in members)
    assert outcome(zipped(dict(zip(names, members.values())))) == plain(Small()())


@pytest.mark.skipif(not shutil.which("zip"), reason="Info-ZIP is not installed")
@pytest.mark.parametrize("flags", ["-r", "-r0", "-r9D", "-r -fz", "-r -fd"])  # zip64, descriptors
@pytest.mark.parametrize("folder", [".", "archive"])
def test_an_archive_zipped_by_info_zip_loads(content, flags, folder, tmp_path):
    zipfile.ZipFile(io.BytesIO(content)).extractall(tree := tmp_path / "tree")
    for name in (".DS_Store", "archive/code/.DS_Store", "__MACOSX/archive/._data.pkl"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(b"\xff")
    path = tmp_path / "m.pt"
    subprocess.run(["zip", "-q", *flags.split(), path, "."], cwd=tree / folder, check=True)
    assert plain(load(path)()) == plain(load(path, mmap=True)()) == plain(Small()())


def zeroed(content, names, field):
    """With one field of these members' entries in the directory set to zero."""
    damaged = bytearray(content)
    for name in names:
        start = content.rindex(name.encode()) - 46 + {"checksum": 16, "size": 24}[field]
        damaged[start : start + 4] = bytes(4)
    return io.BytesIO(damaged)


def test_checksums_may_be_left_out_only_all_together(content):
    assert outcome(zeroed(content, members_of(content), "checksum")) == plain(Small()())
    with pytest.raises(ArchiveError, match=r"data/0.*CRC"):
        load(zeroed(content, ["archive/data/0"], "checksum"))


def test_a_member_that_has_lost_its_size_is_not_taken_as_empty():
    content = handmade(EMPTY, **{"extra/note": "kept"}).read()
    with pytest.raises(ArchiveError, match=r"extra/note.*CRC"):
        load(zeroed(content, ["m/extra/note"], "size"), _extra_files={"note": ""})


@pytest.mark.parametrize(
    ("start", "what"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html>", "HTML page"),
        (b"\x08\x08\x12\x07pytorch", "ONNX"),
        (b"\x20\0\0\0PTMF\0\0", "flatbuffer"),
        (pickle.dumps({}), "Python pickle"),
        (zipped({"m/model.json": "{}"}).read(), "legacy model.json"),
        (zipped({"notes.txt": ""}).read(), "no data.pkl"),
        (handmade(EMPTY, version=11).read(), "version is '11'"),
        (handmade(EMPTY, version=" " * 30 + "12").read(), "version is '12'"),
        (handmade(EMPTY, byteorder="big").read(), "big-endian"),
        (b"weights", "not a zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("door", [load, embervm.load])
def test_other_files_are_told_what_they_are(start, what, door):
    with pytest.raises(ArchiveError, match=what):
        door(io.BytesIO(start))


def test_a_missing_file_is_both_kinds_of_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.pt") as caught:
        load(tmp_path / "absent.pt")
    assert isinstance(caught.value, ArchiveError)


def test_mapping_needs_a_file(content):
    with pytest.raises(ArchiveError, match="mmap=True needs"):
        load(io.BytesIO(content), mmap=True)


def test_mapped_weights_are_read_when_used(content, tmp_path):
    (path := tmp_path / "m.pt").write_bytes(content)
    mapped, copied = load(path, mmap=True), load(path)
    with path.open("r+b") as file:
        file.seek(content.index(Small().weight.numpy().tobytes()))
        file.write(bytes(4))
    assert (mapped.weight[0].item(), copied.weight[0].item()) == (0, 100)


def test_an_unknown_cpp_class_is_named():
    code = "class M(Module):\n  x : __torch__.torch.classes.elsewhere.Thing\n"
    with pytest.raises(ArchiveError, match=r"elsewhere\.Thing"):
        load(handmade(code))


@pytest.mark.parametrize("name", ["os\nmkdir", "builtins\nopen", "builtins\neval", "torch\nload"])
@pytest.mark.parametrize("member", ["data.pkl", "constants.pkl"])
def test_a_pickle_cannot_name_what_is_outside(name, member, tmp_path):
    call = f"c{name}\n(V{tmp_path / 'made'}\ntR.".encode()
    with pytest.raises(ArchiveError, match=name.replace("\n", ".")):
        load(handmade(EMPTY, **{member: call}))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("target", [b"ctorch\ndevice\n", b"ctorch\ndevice\n(Vcpu\ntR"])
def test_a_pickle_cannot_set_attributes(target):
    with pytest.raises(ArchiveError, match="sets attributes"):
        load(handmade(EMPTY, data=target + b"(Vtype\nVother\ndb."))


@pytest.mark.parametrize(
    ("count", "offset", "size", "stride"), [(5, 0, 1, 1), (4, 4, 1, 1), (4, 0, 3, 2), (4, 3, 2, -1)]
)
def test_a_tensor_must_lie_in_its_storage(count, offset, size, stride):
    storage = f"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI{count}\ntQ"
    data = f"ctorch._utils\n_rebuild_tensor_v2\n({storage}I{offset}\n(I{size}\nt(I{stride}\nttR."
    with pytest.raises(ArchiveError, match="storage"):
        load(handmade(EMPTY, data=data, **{"data/0": bytes(16)}))


@pytest.mark.parametrize(
    "expression",
    [
        "open(path, 'w')",
        "__import__('os').mkdir(path)",
        "eval(path)",
        "torch.save(1, path)",
        "torch.jit.load(path)",
        "self.__class__",
        "getattr(self, '_script_type')",
        "Tensor.__init__",
        "ValueError.__subclasses__()",
        "torch.add.__call__",
        "path.__class__",
        "math.pi",
        "SystemExit(1)",
        "ops.embervm.PythonCall(print, path)",
        "ops.embervm.Closure(print)",
        "ops.embervm.Exception(Tensor, path)",
        "ops.embervm.restoring_grad.apply",
        "ops.aten.format('{0.__class__}', path)",
    ],
)
def test_code_cannot_reach_python(expression, engine, tmp_path):
    module = load(with_forward("path: str", "Any", f"return {expression}"))
    with pytest.raises(RuntimeError):
        module(str(tmp_path / "made"))
    assert not any(tmp_path.iterdir())


def test_names_are_only_text(engine):
    name = "a'] or open('made', 'w') or ['"
    code = f"""class M(Module):
  __annotations__["{name}"] = int
  def forward(self: __torch__.M) -> int:
    return getattr(self, "{name}")
"""
    data = f"c__torch__\nM\n)\x81(V{name}\nI7\ndb.".encode("latin-1")
    module = load(handmade(code, data=data))
    assert module() == load(io.BytesIO(portable(module)))() == 7


@pytest.mark.parametrize(
    "code",
    [
        "class M(__torch__.M):\n  pass\n",
        "class M(Enum):\n  _x_ = 1\n",
        "class M(NamedTuple):\n  a : __torch__.M\n",
        "class M(Module):\n  a : __torch__.M\n",
    ],
)
def test_a_malformed_class_is_named(code):
    with pytest.raises(ArchiveError, match="malformed"):
        load(handmade(code))


@pytest.mark.parametrize(
    "call", ["torch.tolist()", "ops.prim.RaiseException()", "ops.embervm.zip(None)"]
)
def test_a_form_of_the_dialect_checks_its_arguments(call, engine):
    with pytest.raises(NotImplementedError, match=r"needs a tensor|arguments"):
        load(with_forward("n: int", "Any", f"return {call}"))(1)


def test_a_false_cast_of_a_constant_is_not_folded(engine):
    lines = ["if n > 0:", '  n = unchecked_cast(int, "text")', "return n"]
    assert load(with_forward("n: int", "int", *lines))(0) == 0
