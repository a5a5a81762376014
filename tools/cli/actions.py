"""What each command of the command line does. One that returns nothing has succeeded."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import embervm
from embervm.frontend.archive.container.identify import Format
from embervm.frontend.archive.container.reader import format_of
from embervm.frontend.archive.torchscript.loader import read_inert
from embervm.frontend.bindings.wrappers import wrapper_of
from embervm.ops.core.modes import Mode, state, switched
from embervm.tools import catalogue
from embervm.tools.cli import outputs, survey, weights
from embervm.tools.debugger import drawing, profiler
from embervm.tools.debugger.console import Abandoned, Debugger
from embervm.tools.repl.loop import echoing_reader, run_interactive, run_piped, say_listing
from embervm.tools.session.calls import Call
from embervm.tools.session.targets import (
    Target,
    is_exported,
    is_script,
    is_source,
    open_target,
    source_functions,
    source_session,
)
from embervm.tools.session.values import in_full
from embervm.tools.terminal import UsageError, say, script_output, with_progress
from embervm.vm.bytecode.codegen import generate
from embervm.vm.bytecode.disassembler import disassemble
from embervm.vm.ir.graph import Graph, copy_graph
from embervm.vm.passes.dead_code import remove_dead_code
from embervm.vm.passes.inline import inline_calls
from embervm.vm.runtime import background
from embervm.vm.runtime.explanation import explanation
from embervm.vm.runtime.tiering import Tier


def _say_json(value: object) -> None:
    say(json.dumps(value))


def _output(path: str | None, kinds: Sequence[str]) -> Path | None:
    """Checked before the work that it is to hold."""
    if path is None:
        return None
    if Path(path).suffix.lower() not in kinds:
        raise UsageError(f"{path}: the output must be {' or '.join(kinds)}")
    if not Path(path).parent.is_dir():
        raise UsageError(f"{path}: there is no folder {Path(path).parent}")
    return Path(path)


@contextmanager
def _calling(options: Namespace) -> Iterator[tuple[Target, Call]]:
    """Under `--json`, standard output is for the JSON alone."""
    with script_output(sys.stderr if getattr(options, "json", False) else sys.stdout):
        if options.seed is not None:
            embervm.manual_seed(options.seed)
        target = open_target(options.file, options.method)
        if options.eval and target.receiver:
            wrapper_of(target.receiver).eval()
        with target.called_with(options.inputs) as call:
            yield target, call


def _graph(options: Namespace) -> Graph:
    function = open_target(options.file, options.method, runs=False).function
    if not options.optimised:
        return function.graph
    with switched(Mode.GRAD, False):
        return function.optimised(state.modes)


def _stdin_lines() -> list[str]:
    return sys.stdin.buffer.read().decode("utf-8-sig").splitlines(keepends=True)


def _limits(options: Namespace) -> AbstractContextManager[None]:
    given = [getattr(options, name, None) for name in ("seconds", "memory")]
    return embervm.limits(*given) if any(given) else nullcontext()


def perform(options: Namespace) -> int:
    """Limits are for the whole command, except that the REPL applies them to each entry."""
    with nullcontext() if options.command == "repl" else _limits(options):
        return globals()[options.command](options) or 0


def repl(options: Namespace) -> int:
    limits = partial(_limits, options)
    if sys.stdin.isatty():
        return run_interactive(options.file, limits)
    return run_piped(_stdin_lines(), options.file, limits)


def run(options: Namespace) -> None:
    output = _output(options.output, outputs.FILE_TYPES)
    asks_for_result = options.inputs or options.method or options.json or output
    if is_source(options.file) and not asks_for_result and is_script(options.file):
        if options.seed is not None:
            embervm.manual_seed(options.seed)
        source_session(options.file, "__main__")
        return
    with _calling(options) as (target, call):
        result = target.run(call)
    if output:
        outputs.write_result(result, output)
    if options.json:
        _say_json(outputs.plain(result))
    elif not output and result is not None:
        say(in_full(result, target.function.result))


def inspect(options: Namespace) -> None:
    format_ = format_of(options.file)
    if format_ in (Format.TORCHSCRIPT, Format.EXPORTED):
        is_archive = format_ is Format.TORCHSCRIPT
        found = (survey.inspect_archive if is_archive else survey.inspect_exported)(options.file)
        _say_json(found) if options.json else survey.say_inspection(found, options.depth)
    else:
        contents = weights.inspect_weights(options.file, format_)
        (_say_json if options.json else weights.say_contents)(contents)


def check(options: Namespace) -> int:
    problems = []
    if is_source(options.file):
        with script_output(sys.stderr):
            session = source_session(options.file, Path(options.file).stem)
        functions, missing = list(source_functions(session).values()), []
    elif is_exported(options.file):
        cls = embervm.export.load(options.file).module()._c._script_type
        functions, missing = list(cls.methods.values()), sorted(dict(cls.lacking))
        problems = [
            survey.problem(functions[0], f"embervm does not have {n}", at) for n, at in cls.lacking
        ]
    else:
        program, _ = read_inert(options.file)
        functions, missing = list(program.functions()), survey.missing_operators(program)
    problems += survey.check_functions(functions)
    ok = not (problems or missing)
    found = survey.Check(
        ok=ok, functions=len(functions), missing_operators=missing, problems=problems
    )
    (_say_json if options.json else survey.say_check)(found)
    return int(not found["ok"])


def dis(options: Namespace) -> None:
    if options.ir:
        say(str(_graph(options)))
    else:
        say_listing(disassemble(generate(_graph(options))))


def graph(options: Namespace) -> None:
    output = _output(options.output, (".dot", ".svg", ".png", ".pdf"))
    drawn = copy_graph(_graph(options))
    if not options.calls:
        inline_calls(drawn)
    remove_dead_code(drawn)
    dot = drawing.as_dot(drawn)
    if output is None:
        say(dot.rstrip())
    else:
        kind = output.suffix.lower()[1:]
        output.write_bytes(dot.encode() if kind == "dot" else drawing.rendered(dot, kind))


def profile(options: Namespace) -> None:
    trace, recording = _output(options.trace, (".json",)), profiler.Profile()
    with _calling(options) as (_, call):
        profiler.Profile().record(call)  # kernels make their plans at the first call
        for _ in with_progress(range(options.repeat), "profiling"):
            recording.record(call)
        summary = recording.summary(profiler.best_time(call)[0])
    if trace:
        trace.write_text(json.dumps(recording.trace()), encoding="utf-8")
    if options.json:
        _say_json(summary)
    else:
        profiler.say_summary(summary, options.top)


def explain(options: Namespace) -> None:
    with _calling(options) as (target, call):
        tier = Tier(call.function, *call.arguments[: target.receiver is not None])
        background.settle(partial(call.run, tier))
    say("\n".join(explanation(tier)))


def debug(options: Namespace) -> None:
    with _calling(options) as (target, call), suppress(Abandoned):
        if sys.stdin.isatty():
            from embervm.tools.repl.prompt import (
                debugger_reader,  # prompt_toolkit is slow to import
            )

            read = debugger_reader()
        else:
            read = echoing_reader(enumerate(_stdin_lines()))
        say(in_full(Debugger(call, read).run(), target.function.result))


def ops(options: Namespace) -> None:
    patterns = options.patterns or ["*"]
    names = dict.fromkeys(name for pattern in patterns for name in catalogue.matching(pattern))
    if options.json:
        _say_json({name: catalogue.overload_facts(name) for name in names})
        return
    for name in names:
        (catalogue.say_operator if options.patterns else say)(name)
