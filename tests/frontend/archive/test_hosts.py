"""Files in real surroundings: odd streams, failing disks, and forks."""

import errno
import gzip
import io
import os
import subprocess
import sys

import pytest

import embervm
from embervm.jit import ArchiveError


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(("opener", "mode"), [(open, "ab"), (gzip.open, "wb")])
def test_a_stream_need_not_go_back(opener, mode, is_zip, tmp_path):
    with opener(tmp_path / "file", mode) as file:
        file.write(b"heading")
        embervm.save({"a": embervm.ones(2)}, file, _use_new_zipfile_serialization=is_zip)
    with opener(tmp_path / "file", "rb") as file:
        assert file.read(7) == b"heading" and embervm.load(file)["a"].tolist() == [1, 1]


def test_a_raw_stream_may_take_a_little_at_a_time():
    class Pipe(io.RawIOBase):
        def write(self, data):
            return received.write(data[:5])

    received = io.BytesIO()
    embervm.save(embervm.ones(9), Pipe())
    assert embervm.load(io.BytesIO(received.getvalue())).sum() == 9


class Failing(io.BytesIO):
    def __init__(self, content, reads, error):
        super().__init__(content)
        self.reads, self.error = reads, error

    def read(self, size=-1):
        self.reads -= 1
        if self.reads == 0:
            raise self.error
        return super().read(size)


@pytest.mark.parametrize("error", [OSError(errno.EIO, "disk"), TimeoutError(), MemoryError()])
@pytest.mark.parametrize("kind", ["archive", "checkpoint", "legacy"])
def test_a_failing_machine_is_no_damaged_file(kind, error):
    value = embervm.jit.script(embervm.nn.Linear(1, 1)) if kind == "archive" else embervm.ones(1)
    embervm.save(value, stream := io.BytesIO(), _use_new_zipfile_serialization=kind != "legacy")
    embervm.load(whole := Failing(stream.getvalue(), 0, error))
    for reads in range(2, 1 - whole.reads):
        with pytest.raises(type(error)) as caught:
            embervm.load(Failing(stream.getvalue(), reads, error))
        assert not isinstance(caught.value, ArchiveError)


FORKING = """
import io, os, signal, sys, threading, time
import embervm

def use():
    embervm.load(sys.argv[1])(embervm.ones(1, 8))

def keep_using():
    while True:
        use()

threading.Thread(target=keep_using, daemon=True).start()
for attempt in range(8):
    time.sleep(0.007 * attempt)
    if not (child := os.fork()):
        signal.alarm(60)
        use()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_loads_though_it_was_forked_during_a_load(tmp_path):
    embervm.jit.script(embervm.nn.LayerNorm(8)).save(tmp_path / "m.pt")
    subprocess.run([sys.executable, "-c", FORKING, tmp_path / "m.pt"], check=True, timeout=300)
