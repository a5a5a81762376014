"""Hot calls on awkward hosts. Each situation has a process of its own, and default settings."""

import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

import embervm

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they use Linux's interfaces")

PRELUDE = """
import ctypes, itertools, os, sys, threading, time

def hot():
    import embervm as torch
    unit = torch.jit.CompilationUnit("def f(x): return ((x @ x) * 0).tanh() + x")
    function, x = unit.f, torch.ones(200, 200)
    torch.jit.warm_up(function, x)

    def call():
        assert function(x).equal(x)

    call()
    return call, torch.jit.explain(function)
"""
SITUATIONS = {
    "an interrupt at any moment": """
        call, _ = hot()
        for moment in range(1, 30):
            entered = itertools.count(1)
            def interrupt(*_):
                if next(entered) == moment:
                    raise KeyboardInterrupt
            try:
                sys.settrace(interrupt)
                call()
                sys.settrace(None)
            except KeyboardInterrupt:
                pass
            call()""",
    "gevent": """
        import gevent.monkey
        gevent.monkey.patch_all()
        hot()""",
    "no thread may start": """
        def refuse(thread):
            raise RuntimeError("can't start new thread")
        threading.Thread.start = refuse
        assert "still being compiled" not in hot()[1]""",
    "one core of many": """
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        os.cpu_count = lambda: 64
        import embervm
        assert embervm.get_num_threads() == 1""",
    "a quota of half a core": """
        from pathlib import Path
        from embervm.ops.core import threads
        Path("cpu.max").write_text("50000 100000")
        threads._CGROUP = Path()
        assert threads.get_num_threads() == 1""",
    "a number of threads in the environment": """
        os.environ["OMP_NUM_THREADS"] = "3"
        import embervm
        assert embervm.get_num_threads() == 3
        hot()""",
    "no executable memory": """
        is_refused = not ctypes.CDLL(None).prctl(65, 1, 0, 0, 0)
        assert "machine code: " not in hot()[1] or not is_refused""",
    "an old llvmlite": """
        open("llvmlite.py", "w").write("__version__ = '0.36.0'")
        assert "too old" in hot()[1]""",
    "a zip file": """
        import embervm
        assert "bundle.zip" in embervm.__file__
        embervm.jit.CompilationUnit("def f(x): return x").f.save("f.pt")
        embervm.jit.load("f.pt")(embervm.ones(1))
        hot()""",
    "forks while another thread draws numbers and adds up gradients": """
        import embervm, signal
        weight = embervm.zeros(300_000, requires_grad=True)
        def step():
            (weight * embervm.rand(300_000)).sum().backward()
        step()
        threading.Thread(target=lambda: [step() for _ in iter(int, 1)], daemon=True).start()
        for _ in range(8):
            step()
            if not os.fork():
                signal.alarm(20)
                step()
                os._exit(0)
            assert not os.wait()[1]
        os._exit(0)""",
    "a fork, and an exit, while the compiler is at work": """
        from embervm.vm.runtime import background
        background.submit(threading.Event().wait)
        if not os.fork():
            os._exit("still being compiled" in hot()[1])
        assert not os.wait()[1]""",
}


def bundle(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("", "ops", "vm", "frontend"):
            folder = Path(sys.modules[f"embervm.{name}".rstrip(".")].__file__).parent
            for file in folder.rglob("*") if name else ():
                if file.is_file() and file.suffix != ".pyc":
                    archive.write(file, Path("embervm", name, file.relative_to(folder)))
        folder, taken = Path(embervm.__file__).parent, set(archive.namelist())
        for file in folder.rglob("*.py"):
            if (name := f"embervm/{file.relative_to(folder)}") not in taken:
                archive.write(file, name)
    return f"sys.path.insert(0, '{path}')"


@pytest.mark.parametrize("name", SITUATIONS)
def test_situation(name, tmp_path):
    if name == "gevent":
        pytest.importorskip("gevent")
    setup = bundle(tmp_path / "bundle.zip") if name == "a zip file" else ""
    code = "\n".join([PRELUDE, setup, textwrap.dedent(SITUATIONS[name])])
    settings = {
        k: v for k, v in os.environ.items() if k not in ("EMBERVM_ENGINE", "OMP_NUM_THREADS")
    }
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=settings, capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr.decode()
