"""The `embervm` command on a pseudo-terminal, seen through a terminal emulator."""

import os
import signal
import sys
import time
from pathlib import Path

import pexpect
import pyte

ROOT = Path(__file__).parents[2]
PATIENCE = 60  # seconds; only a failing test waits this long
ENTER, TAB, UP, BACKSPACE, CTRL_C, CTRL_D = "\r", "\t", "\x1b[A", "\x7f", "\x03", "\x04"


class Terminal:
    def __init__(self, *args, cache, columns=120, rows=300, **variables):
        inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        self.child = pexpect.spawn(
            sys.executable,
            ["-m", "embervm", *map(str, args)],
            cwd=ROOT,
            env=inherited | {"TERM": "xterm", "XDG_CACHE_HOME": str(cache), **variables},
            dimensions=(rows, columns),
            # A shell starts a job in the background with Ctrl-C ignored, which children inherit.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.child.delaybeforesend = None
        self.screen = pyte.Screen(columns, rows)
        self.screen.write_process_input = self.child.send  # answers "where is the cursor?"
        self.stream = pyte.ByteStream(self.screen)

    @property
    def lines(self):
        """Those down to the cursor's."""
        rows = (self.screen.buffer[y] for y in range(self.screen.cursor.y + 1))
        return ["".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in rows]

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                self.stream.feed(self.child.read_nonblocking(65536, timeout=0.02))
            except (pexpect.TIMEOUT, pexpect.EOF) as silence:
                if condition():
                    return
                if isinstance(silence, pexpect.EOF) or time.monotonic() > deadline:
                    raise AssertionError("the screen shows:\n" + "\n".join(self.lines)) from None

    def wait_for_line(self, line):
        self.wait_until(lambda: self.lines[-1] == line)

    def enter(self, keys, prompt=">>>", ending=ENTER):
        """Type the keys and Enter; return the lines from below that one to the next prompt."""
        row = self.screen.cursor.y
        self.child.send(keys + ending)
        self.wait_until(lambda: self.screen.cursor.y > row and self.lines[-1] == prompt)
        return self.lines[row + 1 : -1]

    def colours(self):
        return {cell.fg for row in self.screen.buffer.values() for cell in row.values()}

    def exit_status(self):
        self.wait_until(lambda: not self.child.isalive())
        return self.child.exitstatus

    def close(self):
        self.child.close(force=True)
