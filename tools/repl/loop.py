"""The read-eval-print loop and its colon commands."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import numpy as np

import embervm
from embervm import jit, nn
from embervm.frontend.bindings.boundary import PYTHON, export_value
from embervm.frontend.bindings.callables import ScriptFunction
from embervm.frontend.syntax import parse_module
from embervm.ops.core.modes import state
from embervm.ops.core.tensor import Tensor, adopt, map_tensors
from embervm.tools import catalogue
from embervm.tools.debugger.console import Abandoned, Debugger
from embervm.tools.debugger.profiler import best_time
from embervm.tools.session.commands import Commands
from embervm.tools.session.entries import RESULT, Variable
from embervm.tools.session.inputs import ARRAY_FILES, read_file
from embervm.tools.session.queries import member_of
from embervm.tools.session.targets import is_exported, is_source
from embervm.tools.session.toplevel import Session, held, read_source
from embervm.tools.session.values import in_brief, mode_rows, shown, tensor_type
from embervm.tools.terminal import UsageError, counted, duration, report, say, say_table
from embervm.vm.bytecode.codegen import generate
from embervm.vm.bytecode.disassembler import disassemble
from embervm.vm.ir.graph import Graph
from embervm.vm.ir.objects import ScriptObject
from embervm.vm.ir.source import CompileError, Source
from embervm.vm.runtime.function import Function

Limits = Callable[[], AbstractContextManager[None]]

COMMANDS = Commands()
_UNCLOSED = re.compile(r"invalid syntax: '[(\[{]' is never closed")
_AS_IN_PYTHON = {"exit": ":quit", "quit": ":quit", "help": ":help"}
_BLOCKS = ast.FunctionDef | ast.ClassDef | ast.If | ast.For | ast.While | ast.With | ast.Try


def is_command(text: str) -> bool:
    return re.match(r"\s*:[a-z]", text) is not None


def is_open(text: str) -> bool:
    """Whether the text ends inside brackets or a long string."""
    try:
        parse_module(Source(text, ""))
    except CompileError as error:
        culprit = text[error.position.start : error.position.end] if error.position else ""
        return bool(_UNCLOSED.match(error.message)) or culprit.endswith(('"""', "'''"))
    return False


def is_complete(text: str) -> bool:
    """Whether Enter should run what has been typed. A block ends at an empty line."""
    last = text.rpartition("\n")[2]
    if is_command(text) or not text.strip():
        return True
    if is_open(text) or last.endswith("\\"):
        return False
    try:
        body = parse_module(Source(text, "")).body
        goes_on = "\n" in text and bool(body) and isinstance(body[-1], _BLOCKS | ast.Match)
    except CompileError as error:
        goes_on = "expected an indented block" in error.message or last.lstrip().startswith("@")
        goes_on = goes_on or last.partition("#")[0].rstrip().endswith(":")
    return not (goes_on and last.strip())


class Repl:
    def __init__(self, read: Callable[[str], str], limits: Limits = nullcontext) -> None:
        """`read` gets a line for the debugger; `limits` are entered to run code or to load it."""
        self.read, self.limits = read, limits
        self.session = Session()
        self.session.names.update(nn=nn, F=nn.functional)
        self.transcript: list[str] = []  # the code that has run, for `:save`
        self.entries = 0

    def enter(self, text: str, source: Source | None = None) -> bool:
        """Run code or a command; False if that failed."""
        self.entries += 1
        if (word := text.strip().removesuffix("()")) not in self.session.names:
            text = _AS_IN_PYTHON.get(word, text)
        try:
            if is_command(text):
                COMMANDS.dispatch(self, text)
            else:
                self._run(source or self._source(text))
        except Abandoned:
            pass
        except BrokenPipeError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            report(error)
            return False
        return True

    def _source(self, text: str) -> Source:
        return Source(text, f"<{self.entries}>")

    def _run(self, source: Source) -> None:
        with self.limits():
            for result in self.session.run(source, checks=True):
                self._echo(result)
        if source.text.strip():
            self.transcript.append(source.text.strip("\n"))

    def _echo(self, result: object) -> None:
        if result is not None and not (type(result) is Variable and result.value is None):
            say(shown(result))
            self.session.bind("_", result)

    def _named(self, text: str) -> object:
        """What a dotted name stands for, down to a module's methods. Nothing runs for this."""
        first, *rest = text.split(".")
        found = self.session.names.get(first)
        found = found.value if type(found) is Variable else found
        for name in rest:
            if isinstance(found, ScriptObject):
                found = member_of(found, name)
            elif isinstance(found, type) and found.__module__ == "__main__":
                cls = vars(jit.script(found)).get("_type_in_scripts")
                found = (hasattr(cls, "method") and cls.method(name)) or getattr(found, name, None)
            else:
                return None
        return found

    def _function(self, text: str) -> Function | None:
        found = self._named(text)
        if isinstance(found, ScriptObject):
            return found._script_type.method("forward")
        return found if isinstance(found, Function) else PYTHON.function(found)

    def _graph(self, text: str) -> Graph:
        flag, _, rest = text.partition(" ")
        if flag == "-O" and rest.strip():
            return self._subject(rest.strip()).optimised(state.modes)
        return self._subject(text).graph

    def _subject(self, text: str) -> Function:
        return (
            self._function(text) or self.session.statement_entry(self._source(text)).call.function
        )

    @COMMANDS(":type EXPRESSION", ":t")
    def type(self, text: str) -> None:
        """show a static type or a signature, without running anything"""
        found = self._named(text)
        if not isinstance(found, ScriptObject) and (function := self._function(text)):
            owner = self._named(text.rpartition(".")[0])
            say(
                ScriptFunction(function, *[owner] if isinstance(owner, ScriptObject) else []).schema
            )
            return
        outputs = self.session.statement_entry(self._source(text)).outputs
        if RESULT in outputs.statics:
            say(shown(outputs.statics[RESULT]))
        elif RESULT in outputs.returned:
            details = f"  {tensor_type(found)}" if isinstance(found, Tensor) else ""
            say(str(outputs.returned[RESULT][0]), (details, "dim"))
        else:
            raise UsageError("a statement has no type; give an expression")

    @COMMANDS(":ir [-O] CODE")
    def ir(self, text: str) -> None:
        """show the IR of a function, a module or a statement; -O optimises it"""
        say(str(self._graph(text)))

    @COMMANDS(":dis [-O] CODE")
    def dis(self, text: str) -> None:
        """show the bytecode, with the stack's depth and types after each instruction"""
        say_listing(disassemble(generate(self._graph(text))))

    @COMMANDS(":op NAME")
    def op(self, pattern: str) -> None:
        """show an operator's schemas, stack effects and tags; NAME may hold *"""
        for name in catalogue.matching(pattern):
            catalogue.say_operator(name)

    @COMMANDS(":modes")
    def modes(self, _: str) -> None:
        """show grad mode, autocast and the other switches"""
        say_table(mode_rows(), "<<")

    @COMMANDS(":vars")
    def vars(self, _: str) -> None:
        """list the variables"""
        variables = self.session.variables.items()
        say_table([(name, str(v.type), in_brief(v.value)) for name, v in variables], "<<<")

    @COMMANDS(":load FILE [NAME]", ":l")
    def load_command(self, text: str) -> None:
        """run a source file, or load an archive (as model) or arrays (as data); or as NAME"""
        path, *names = shlex.split(text)
        if len(names) > 1 or not all(name.isidentifier() for name in names):
            raise UsageError("usage: :load FILE [NAME]; put a path with spaces in quotes")
        self.load(str(Path(path).expanduser()), *names)

    def load(self, path: str, name: str | None = None) -> None:
        if path.lower().endswith(ARRAY_FILES):
            self._load_arrays(path, name or "data")
            return
        name = name or "model"
        if is_source(path):
            source, names = read_source(path), self.session.names
            names["__name__"] = Path(path).stem
            try:
                with self.limits():
                    list(self.session.run(source))
            finally:
                names["__name__"] = "__main__"
            self.transcript.append(source.text.strip("\n"))
            return
        with self.limits():
            load, spelling = (embervm.load, "load") if is_exported(path) else (jit.load, "jit.load")
            self.session.bind(name, held(model := load(path)))
        self.transcript.append(f"{name} = torch.{spelling}({path!r})")
        say(f"{name}: ", (model.original_name, "cyan"))
        if forward := model._c._script_type.method("forward"):
            say(f"  {ScriptFunction(forward, model._c).schema}")

    def _load_arrays(self, path: str, name: str) -> None:
        with self.limits():
            arrays = read_file(path)
        try:
            tensors = map_tensors(arrays, adopt, np.ndarray)
        except TypeError as error:
            raise UsageError(f"cannot read {path}: {error}") from None
        self.session.bind(name, held(tensors))
        self.transcript.append(f"# {name} was loaded from {path!r}")
        named = tensors.items() if isinstance(tensors, dict) else [(None, tensors)]
        for key, tensor in named:
            say(name, "" if key is None else f"[{key!r}]", ": ", (tensor_type(tensor), "cyan"))

    @COMMANDS(":save FILE [NAME]")
    def save(self, text: str) -> None:
        """save a module or function as an archive; to a .py file, the code so far"""
        path, name, *others = [*shlex.split(text), "model"]
        if len(others) > 1 or (others and is_source(path)):
            raise UsageError("usage: :save FILE.py, or :save FILE.pt [NAME]")
        target = Path(path).expanduser()
        if is_source(path):
            preamble = (
                "import embervm as torch\nimport embervm.nn.functional as F\nfrom embervm import nn"
            )
            target.write_text("\n\n".join([preamble, *self.transcript]) + "\n", encoding="utf-8")
        elif isinstance(found := self._named(name), ScriptObject):
            jit.save(export_value(found), target)
        elif function := PYTHON.function(found):
            jit.save(ScriptFunction(function), target)
        else:
            raise UsageError(f"'{name}' is no module or function; name one: :save FILE.pt NAME")
        say(f"saved {path}")

    @COMMANDS(":time CODE")
    def time(self, text: str) -> None:
        """run a statement repeatedly, and show its best time"""
        with self.limits():
            seconds, runs = best_time(self.session.statement_entry(self._source(text)).call)
        say(duration(seconds), (f"  best of {counted(runs, 'run')}", "dim"))

    @COMMANDS(":debug CODE")
    def debug(self, text: str) -> None:
        """step through a statement, such as a call"""
        session = self.session
        entry = session.statement_entry(self._source(text))
        self._echo(session.finish(entry, lambda call: Debugger(call, self.read, session).run()))

    @COMMANDS(":help", ":h")
    def help(self, _: str) -> None:
        """show this list"""
        say("Type script code; torch, nn, F, math and typing's names are there already.")
        say("An empty line ends a block. Tab completes, and _ is the last result.")
        say("dir(x), help(x), print(model.code) and model.state_dict() tell what is there.\n")
        COMMANDS.say_help()

    @COMMANDS(":quit", ":q")
    def quit(self, _: str) -> None:
        """leave, as Ctrl-D does"""
        raise SystemExit(0)


def say_listing(listing: str) -> None:
    """A disassembly, with its source lines and its stacks set off from the instructions."""
    for line in listing.split("\n"):
        parts = re.fullmatch(r"( *\d+  .*? )(\d+ \[(?:[A-Z_a-z].*)?\])", line)
        say(*([parts[1], (parts[2], "dim")] if parts else [(line, "cyan")]))


def echoing_reader(numbered: Iterator[tuple[int, str]]) -> Callable[[str], str]:
    """Answers prompts from a script's lines, and shows the exchange as a terminal would."""

    def read(prompt: str) -> str:
        for _, line in numbered:
            say(prompt + line.rstrip())
            return line
        raise EOFError

    return read


def run_piped(lines: Iterable[str], path: str | None, limits: Limits) -> int:
    """Run code and commands as a script, up to the first error. Return the exit status."""
    numbered = enumerate(lines, 1)
    repl, code, first = Repl(echoing_reader(numbered), limits), "", 1
    if path:
        repl.load(path)
    for number, line in numbered:
        if not is_command(line) or is_open(code):
            first, code = first if code else number, code + line
        elif repl.enter(code, Source(code, "<stdin>", first)) and repl.enter(line):
            code = ""
        else:
            return 1
    return int(not repl.enter(code, Source(code, "<stdin>", first)))


def run_interactive(path: str | None, limits: Limits) -> int:
    from embervm.tools.repl import prompt  # prompt_toolkit takes a while to import

    repl = Repl(prompt.debugger_reader(), limits)
    say(("embervm", "bold"), ("  :help lists the commands, and Ctrl-D leaves", "dim"))
    if path:
        repl.load(path)
    read = prompt.entry_reader(repl.session, list(COMMANDS), is_complete)
    while True:
        try:
            with suppress(KeyboardInterrupt):
                if (text := read()).strip():
                    repl.enter(text)
        except EOFError:
            return 0
