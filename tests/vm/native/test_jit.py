import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from embervm.vm import cache

pytest.importorskip("llvmlite")

from embervm.vm.native.llvm import jit


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return cache.cache_folder()


def exp_plus(offset, effort=jit.Effort.FULL):
    text = f"""
    declare double @llvm.exp.f64(double)
    define double @f(double %x) {{
      %e = call double @llvm.exp.f64(double %x)
      %sum = fadd double %e, {offset}.0
      ret double %sum
    }}"""
    library = jit.Library(jit.compile_module(text, effort))
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.address("f"))(0.0)


@pytest.mark.parametrize("effort", jit.Effort)
def test_code_is_compiled_once(effort, monkeypatch):
    assert exp_plus(2, effort) == 3
    monkeypatch.delattr(jit, "_compile")
    assert exp_plus(2, effort) == 3


def test_a_damaged_cache_costs_only_time(folder):
    exp_plus(2)
    [file] = folder.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert exp_plus(2) == 3


def test_an_unusable_cache_costs_only_time(folder):
    folder.write_text("not a folder")
    assert exp_plus(2) == 3


def test_threads_compile_at_once():
    offsets = [0, 1, 2, 3] * 3
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(exp_plus, offsets)) == [offset + 1 for offset in offsets]


def test_the_least_recently_used_files_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 250_000)
    for age, name in enumerate(["used", "unused"]):
        cache.write_cached(name, os.urandom(100_000))
        os.utime(folder / name, (age, age))
    cache.read_cached("used")
    cache.write_cached("new", os.urandom(100_000))
    assert {file.name for file in folder.iterdir()} == {"used", "new"}


def test_a_missing_symbol_is_named():
    with pytest.raises(KeyError, match="absent"):
        jit.load_module("").address("absent")


def test_the_vector_unit_is_known():
    assert jit.vector_unit()[:2] in {(64, 32), (32, 16), (16, 16), (16, 32)}
