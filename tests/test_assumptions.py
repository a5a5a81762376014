"""What the code takes for granted about its libraries, where, and whether they promise it."""

import ctypes
import gc
import io
import pickle
import pickletools
import re
import struct
import threading
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from importlib import import_module
from pathlib import Path

import lark
import numpy as np
import pytest
from archives import zipped
from numpy.lib.stride_tricks import as_strided

from embervm.frontend.archive.container.writer import write_zip
from embervm.frontend.syntax.tokens import Token
from embervm.ops.core import allocator, dtypes

# NumPy


def test_python_numbers_are_weak_but_numpys_are_not():
    """NEP 50, on which every formula in `ops/kernels/` rests."""
    halves = np.ones(1, np.float16)
    assert (halves * 1e-3).dtype == (halves + 3).dtype == np.float16
    assert (halves * np.float32(1)).dtype == (halves * np.ones((), np.float32)).dtype == np.float32


def test_reshape_can_refuse_to_copy_without_reading():
    """`view` needs the refusal. Meta tensors need it to read nothing, which is undocumented."""
    ghost = as_strided(np.zeros(1, np.float32), (1 << 20, 1 << 20), (4, 4 << 20))
    assert ghost.T.reshape(-1, copy=False).ctypes.data == ghost.ctypes.data
    with pytest.raises(ValueError, match="copy"):
        ghost.reshape(-1, copy=False)


def test_one_errstate_decorator_serves_nested_calls_and_threads():
    """Each entry from Python has one. Threads are documented since 2.0; nested calls are not."""
    inside, leave = threading.Barrier(3), threading.Barrier(3)

    @np.errstate(all="ignore")
    def quiet(depth):
        if depth:
            return quiet(depth - 1)
        inside.wait(), leave.wait()
        return np.geterr()["divide"]

    with ThreadPoolExecutor(2) as pool, np.errstate(divide="raise"):
        calls = pool.map(quiet, [1, 2])
        inside.wait()
        here = np.geterr()["divide"]
        leave.wait()
        assert [here, *calls] == ["raise", "ignore", "ignore"]


def test_errstate_is_one_context_variable():
    """Undocumented. An eager call sets that variable itself."""
    ((variable, quiet),) = Context().run(np.errstate(all="ignore")(copy_context)).items()
    with np.errstate(all="raise"):
        token = variable.set(quiet)
        assert np.ones(1) / 0 == np.inf
        variable.reset(token)
        assert np.geterr()["divide"] == "raise"


def test_the_base_of_a_views_view_is_the_owner():
    """Undocumented. Pickling a tensor takes this one step."""
    owner = np.zeros(24)
    assert owner[2:].reshape(2, 11).T[1:].view(np.int64).base is owner
    assert np.ndarray((2,), np.uint8, owner[1:], 3).base is owner


@pytest.mark.parametrize(
    "view", [lambda a: as_strided(a, (2,), (0,)), lambda a: np.broadcast_to(a[::2], (3, 2))]
)
def test_bases_lead_from_strided_views_to_the_owner(view):
    """Only one step is documented. `ops/kernels/support/memory.py` follows them all."""
    link = view((owner := np.zeros(4))[1:])
    while link.base is not None:
        link = link.base
    assert link is owner


@pytest.mark.parametrize("view", [np.diagonal, lambda a: np.broadcast_to(a, (3, 2, 2))])
@pytest.mark.parametrize("source", [np.transpose, lambda a: as_strided(a)[::-1]])
def test_read_only_views_of_writable_memory_can_be_made_writable(view, source):
    """Documented under `ndarray.flags`. The results of `expand` and `diagonal` are writable."""
    result = view(source(owner := np.zeros((2, 2))))
    result.flags.writeable = True
    result[...] = 1
    assert owner.any()


def test_the_ufunc_behind_clip():
    """Private. `clamp` and `relu` call it, since `np.clip` costs more than a small array does."""
    clip, values = import_module("numpy._core.umath").clip, np.array([-2, 0.5, np.nan, 2])
    assert isinstance(clip, np.ufunc) and clip.__name__ == "clip"
    np.testing.assert_array_equal(clip(values, -1, 1), [-1, 0.5, np.nan, 1])
    assert clip(0, 2, 1) == 1


def test_a_title_follows_the_data_and_keeps_records_apart():
    """A field's title may be any object, and is a quantized tensor's `Quantizer`.

    The rest is undocumented. The collector does not see a cycle that passes through a dtype, so a
    `Quantizer` must not hold the dtype whose title it is.
    """
    first, second = (np.zeros(4, dtypes.quantized_element("q", np.int8, t)) for t in (0.5, 0.25))
    for result in (first[1:], first.copy(), first[[0]], np.concatenate([first, first])):
        assert result.dtype.fields["q"][-1] == 0.5
    assert first.dtype != second.dtype
    for refused in (np.add, lambda a, b: np.concatenate([a, b]), lambda a, _: a.astype(float)):
        with pytest.raises(TypeError):
            refused(first, second)


def test_a_cycle_through_an_array_subclass_is_collected():
    """Undocumented. Native regions hang their buffers on such arrays."""
    table = np.zeros(1).view(type("Table", (np.ndarray,), {}))
    table.held, reference = table, weakref.ref(table)
    del table
    gc.collect()
    assert reference() is None


def test_the_twister_is_seeded_and_stored_in_the_classic_way():
    """`RandomState` promises a stable stream; `ops/core/generator.py` also reads its state."""
    np.random.RandomState(twister := np.random.MT19937(0)).seed(5489)
    state = twister.state["state"]
    assert (state["key"][0], len(state["key"]), state["pos"]) == (5489, 624, 624)
    assert twister.random_raw(10_000)[-1] == 4123659995  # as C++ requires of std::mt19937


def test_a_private_mapping_outlives_its_file_and_never_writes_to_it(tmp_path):
    """Documented for `mode="c"`, which `load(mmap=True)` uses."""
    (path := tmp_path / "weights").write_bytes(b"abcd")
    with path.open("rb") as stream:
        stream.seek(2)
        mapped = np.memmap(stream, mode="c").view(np.ndarray)
    mapped[0] = ord("z")
    assert (mapped.tobytes(), path.read_bytes()) == (b"zbcd", b"abcd")


def test_the_memory_handler_is_where_numpys_header_says():
    """`ops/core/allocator.py` calls the setter and getter by their places in `_ARRAY_API`."""
    header = Path(np.get_include(), "numpy", "__multiarray_api.h").read_text()
    places = dict(re.findall(r"#define PyDataMem_([GS]et)Handler\W[^#]*?API\[(\d+)", header))
    assert places == {"Set": str(allocator._SET_HANDLER), "Get": str(allocator._GET_HANDLER)}


def test_the_memory_handler_hears_each_array_of_its_own_thread():
    """The handler's layout is NEP 49's. That it holds for one context is only in NumPy's source."""
    sizes = []
    with allocator.watching_arrays(lambda size: sizes.append(size)):
        (thread := threading.Thread(target=np.empty, args=[999])).start()
        thread.join()
        kept = np.empty(1001, np.uint8), np.zeros(1002, np.uint8)
        np.negative(kept[0])
    np.empty(1003)
    assert sizes == [1001, 1002, 1001] and not kept[1].any()


def test_a_refused_allocation_is_a_memory_error():
    """Undocumented. A memory limit is enforced by giving NumPy a null pointer."""

    def refuse(size):
        raise OverflowError(size)

    with pytest.raises(MemoryError) as caught, allocator.watching_arrays(refuse):
        np.empty(5, np.uint8)
    assert allocator.refusal_behind(caught.value).args == (5,)


# Lark


class Letters(lark.lexer.Lexer):
    def __init__(self, configuration):
        self.names = {each.pattern.value: each.name for each in configuration.terminals}

    def lex(self, text):
        return (Token(self.names[letter], letter, at, at + 1) for at, letter in enumerate(text))


class Texts:
    @staticmethod
    def start(children):
        return [child and child.text for child in children]


@pytest.fixture(params=["built", "restored"])
def parser(request):
    options = {"parser": "lalr", "lexer": Letters, "keep_all_tokens": True}
    built = lark.Lark('start: "a" ["b"] "c"', transformer=Texts(), **options)
    built.save(tables := io.BytesIO())
    return built if request.param == "built" else lark.Lark.load(io.BytesIO(tables.getvalue()))


def test_lark_takes_foreign_tokens_and_a_plain_transformer(parser):
    """Custom lexers, `keep_all_tokens` and `Lark.save` are documented. Not so: that a token needs
    only a type and positions, that a transformer may be any object, and that both are restored.
    """
    assert (parser.parse("abc"), parser.parse("ac")) == (["a", "b", "c"], ["a", None, "c"])


def test_lark_says_what_it_found_and_what_it_accepts(parser):
    """Syntax errors are worded from these, of which only `token` is documented."""
    with pytest.raises(lark.UnexpectedToken) as wrong:
        parser.parse("aa")
    assert (wrong.value.token.col_offset, wrong.value.accepts) == (1, {"B", "C"})
    with pytest.raises(lark.UnexpectedToken) as cut:
        parser.parse("ab")
    assert (cut.value.token.type, cut.value.accepts) == ("$END", {"C"})
    assert {each.name: each.pattern.value for each in parser.terminals}["C"] == "c"


# llvmlite. Machine code knows the layout of no Python object: it calls the C API.


@pytest.fixture
def jit(tmp_path, monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return import_module("embervm.vm.native.llvm.jit")


def test_every_call_into_llvm_takes_one_lock(jit):
    """Only in llvmlite's source, `binding/ffi.py`. The background compiler relies on it."""
    events = []
    hooks = (lambda: events.append("taken")), (lambda: events.append("released"))
    jit.llvm.ffi.register_lock_callback(*hooks)
    try:
        jit.llvm.get_process_triple()
    finally:
        jit.llvm.ffi.unregister_lock_callback(*hooks)
    assert events[0] == "taken" and events[-1] == "released"


def test_the_tuning_options_have_the_names_that_are_set(jit):
    """They are set as attributes, so a renamed one would be ignored in silence."""
    options = type(jit.llvm.create_pipeline_tuning_options(speed_level=2))
    assert isinstance(options.loop_vectorization, property)
    assert isinstance(options.slp_vectorization, property)


def test_the_passes_are_freed_exactly_once(jit, monkeypatch):
    """Closing a `ModulePassManager` leaks it in 0.45 and 0.50, so `_dispose` is called."""
    library, freed = jit.llvm.ffi.lib, []
    free = getattr(library, name := "LLVMPY_DisposeNewModulePassManger")
    monkeypatch.setitem(library._fntab, name, lambda passes: freed.append(free(passes)))
    jit.load_module("define void @f() { ret void }")
    gc.collect()
    assert len(freed) == 1


def test_machine_code_finds_pythons_functions_and_published_ones(jit):
    """`add_symbol` is documented; that other names resolve to the process's is not."""
    first = jit.load_module("define i64 @assumed.seven() { ret i64 7 }")
    first.publish(["assumed.seven"])
    second = jit.load_module(
        "declare i64 @assumed.seven() declare ptr @PyLong_FromLongLong(i64)"
        "define ptr @f() { %n = call i64 @assumed.seven()"
        " %object = call ptr @PyLong_FromLongLong(i64 %n) ret ptr %object }"
    )
    gc.collect()
    assert ctypes.PYFUNCTYPE(ctypes.py_object)(second.address("f"))() == 7


# zipfile


@pytest.fixture
def flipped():
    content = zipped({"member": b"a" * 100_000}).getvalue().replace(b"aaaa", b"aaab", 1)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        yield archive


def test_a_checksum_is_checked_at_the_members_end_and_no_sooner(flipped):
    """Undocumented, and the reason why a mapped weight is not checked."""
    with flipped.open("member") as member:
        assert member.read(4) == b"aaab"
        with pytest.raises(zipfile.BadZipFile, match="CRC"):
            member.read(100_000 - 4)


def test_an_entry_without_a_checksum_is_not_checked(flipped):
    """Undocumented. PyTorch can be told to write zeros for checksums."""
    del flipped.getinfo("member").CRC
    assert flipped.read("member").startswith(b"aaab")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_member_gives_no_more_than_its_declared_size(method):
    """Undocumented. The limits on an archive's size trust the declared sizes."""
    with zipfile.ZipFile(zipped({"member": bytes(100_000)}, method)) as archive:
        entry = archive.getinfo("member")
        entry.file_size = 10
        del entry.CRC
        assert len(archive.read(entry)) == 10


class Pipe(io.BytesIO):
    def seek(self, *where):
        raise OSError

    tell = seek


@pytest.mark.parametrize("stream_class", [io.BytesIO, Pipe])
@pytest.mark.parametrize("zip64_above", [zipfile.ZIP64_LIMIT, 100], ids=["zip", "zip64"])
def test_where_a_members_data_will_start_is_known_beforehand(
    stream_class, zip64_above, monkeypatch
):
    """The writer aligns data by the undocumented `start_dir`, `FileHeader` and `ZIP64_LIMIT`."""
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_above)
    members = {"é" * size: bytes([size]) * size for size in (3, 150, 7, 201)}
    write_zip(stream := stream_class(), members)
    content = stream.getvalue()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for entry, data in zip(archive.infolist(), members.values(), strict=True):
            lengths = struct.unpack_from("<HH", content, entry.header_offset + 26)
            start = entry.header_offset + 30 + sum(lengths)
            assert start % 64 == 0 and content.startswith(data, start)


# pickle


def test_the_python_unpickler_runs_each_opcode_from_a_table():
    """Private. The public class cannot change or meter an opcode."""

    class Reader(pickle._Unpickler):
        dispatch = pickle._Unpickler.dispatch | {pickle.NONE[0]: lambda self: self.stack.append(7)}
        del dispatch[pickle.NEWTRUE[0]]

    assert Reader(io.BytesIO(pickle.dumps([None, (None,) * 4], 2))).load() == [7, (7,) * 4]
    with pytest.raises((KeyError, pickle.UnpicklingError)):
        Reader(io.BytesIO(pickle.dumps(True, 2))).load()


def test_a_mark_starts_a_new_stack():
    """Private. The unpickler's own handlers read `stack` and call `pop_mark`."""
    seen = []

    class Reader(pickle._Unpickler):
        dispatch = pickle._Unpickler.dispatch | {
            pickle.SETITEMS[0]: lambda self: seen.extend(
                [self.stack, self.pop_mark(), self.stack[:]]
            )
        }

    Reader(io.BytesIO(pickle.dumps({1: 2, 3: 4}, 2))).load()
    assert seen == [[1, 2, 3, 4], [1, 2, 3, 4], [{}]]


def test_pickle_has_no_opcode_that_was_not_considered():
    """A new opcode must be reviewed before an archive may use it."""
    assert len(pickle._Unpickler.dispatch) == len(pickletools.opcodes) == 68


@pytest.mark.parametrize("naming", [b"cm\nn\n", b"\x8c\x01m\x8c\x01n\x93", b"(im\nn\n"])
def test_every_opcode_that_names_a_global_asks_find_class(naming):
    """Documented, and all that keeps an archive from Python's classes."""
    asked = []

    class Reader(pickle._Unpickler):
        def find_class(self, *name):
            asked.append(name)
            return list

    Reader(io.BytesIO(naming + pickle.STOP)).load()
    assert asked == [("m", "n")]


@pytest.mark.parametrize(
    ("value", "opcode"),
    [
        (None, "NONE"),
        (True, "NEWTRUE"),
        (255, "BININT1"),
        (256, "BININT2"),
        (-(2**31), "BININT"),
        (0.5, "BINFLOAT"),
    ],
)
def test_an_atom_is_one_opcode_that_torchscript_knows(value, opcode):
    """Undocumented. The pickler leaves these values to `pickle.dumps`."""
    written = pickletools.genops(pickletools.optimize(pickle.dumps(value, 2)))
    assert [code.name for code, _, _ in written] == ["PROTO", opcode, "STOP"]
