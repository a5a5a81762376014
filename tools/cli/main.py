"""The `embervm` command: its arguments, and its exit statuses."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
from collections.abc import Callable, Sequence

from embervm import __version__

_INPUTS = """\
Each INPUT is [NAME=]VALUE[:DTYPE], where VALUE is one of
  '[[0.5, 1.0]]', 16000, hello   JSON, text or a script expression
  x.npy                          an array
  inputs.npz, inputs.json        arguments by name, or one argument
  -                              JSON from standard input
  random:1x3x224x224             normal random numbers of that shape
  random                         the same, of the shapes that the file records
and DTYPE converts its tensors, as in '[1, 2]:float32'.
"""
_OVERVIEW = """\
examples:
  embervm                                    start the REPL
  embervm inspect model.pt                   see what an archive holds
  embervm run model.pt random:1x3x224x224    try it
  embervm run model.pt x.npy -o y.npy        use it

The exit status is 0 for success, 1 for failure, and 2 for a mistake in the command.
"""
_CALLING = ("function", "inputs", "json", "limits")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+|inf", text) or not float(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number of seconds")
    return float(text)


def _bytes(text: str) -> float:
    found = re.fullmatch(r"(\d*\.?\d+|inf) ?(?:([kmgt])i?)?b?", text.lower())
    if not found or not float(found[1]):
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 500M or 2G")
    return float(found[1]) * (1 << 10 * " kmgt".index(found[2] or " "))


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    raw = argparse.RawDescriptionHelpFormatter
    description = "Run, inspect and debug TorchScript without PyTorch."
    top = argparse.ArgumentParser(
        "embervm", description=description, epilog=_OVERVIEW, formatter_class=raw
    )
    top.add_argument("--version", action="version", version=f"embervm {__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, summary: str, *traits: str) -> Callable[..., argparse.Action]:
        epilog = _INPUTS if "inputs" in traits else None
        parser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilog,
            formatter_class=raw,
        )
        parser.set_defaults(command=name)
        add = parser.add_argument
        if "function" in traits:
            add("file", metavar="FILE", help="an archive, a .pt2 file, or a .py source file")
            add(
                "-m",
                "--method",
                metavar="NAME",
                help="the method, function or submodule (default: forward)",
            )
        if "inputs" in traits:
            add(
                "inputs",
                metavar="INPUT",
                nargs="*",
                default=[],
                help="an argument for it; see below",
            )
            add("--eval", action="store_true", help="put the module in eval mode first")
            add("--seed", type=int, metavar="N", help="seed the random numbers")
        if "code" in traits:
            add("-O", "--optimised", action="store_true", help="as it is after the optimiser")
        if "json" in traits:
            add("--json", action="store_true", help="print JSON")
        if "limits" in traits:
            add("--seconds", type=_seconds, metavar="N", help="stop after this long")
            add("--memory", type=_bytes, metavar="SIZE", help="stop at this much, such as 500M")
        return add

    add = command("repl", "start the REPL, or run standard input as a script", "limits")
    add(
        "file",
        metavar="FILE",
        nargs="?",
        help="an archive (`model`), arrays (`data`) or a source file",
    )
    add = command("run", "call a model or a function, or run a source file", *_CALLING)
    add("-o", "--output", metavar="OUT", help="write the result to a .npy, .npz or .json file")
    add = command("inspect", "show what a model or a checkpoint holds", "json", "limits")
    add("file", metavar="FILE", help="a model or a checkpoint; none of its code runs")
    add(
        "--depth",
        type=_positive,
        default=3,
        metavar="N",
        help="levels of modules to show (default: 3)",
    )
    add = command("check", "verify every function, and list missing operators", "json", "limits")
    add("file", metavar="FILE", help="an archive, none of whose code runs, or a .py source file")
    add = command("dis", "show a function's bytecode or IR", "function", "code", "limits")
    add("--ir", action="store_true", help="show the IR")
    add = command("graph", "draw a function's data flow", "function", "code", "limits")
    add("--calls", action="store_true", help="draw a call as one box, not as its body")
    add("-o", "--output", metavar="OUT", help="a .dot file; with Graphviz, .svg, .png or .pdf")
    add = command("profile", "time a call by operator, by line and by module", *_CALLING)
    add("--repeat", type=_positive, default=5, metavar="N", help="calls to average (default: 5)")
    add("--top", type=_positive, default=10, metavar="N", help="rows in each table (default: 10)")
    add("--trace", metavar="OUT", help="write a JSON trace for ui.perfetto.dev")
    summary = "warm a call up, and show by line what runs as machine code"
    command("explain", summary, "function", "inputs", "limits")
    command("debug", "step through a call", "function", "inputs")
    add = command("ops", "list the operators, or describe some", "json")
    add(
        "patterns",
        metavar="NAME",
        nargs="*",
        default=[],
        help="a name such as add, or a pattern such as 'conv*'",
    )
    return top, commands.choices


def _parse(words: list[str]) -> argparse.Namespace:
    top, commands = _parsers()
    name, *rest = words or ["repl"]
    if name in commands:  # a subparser cannot take inputs on both sides of an option
        return commands[name].parse_intermixed_args(rest)
    if os.path.isfile(name):
        top.error(f"say what to do with the file, as in: embervm inspect {name}")
    top.parse_args(words)
    return top.error("a command is needed")


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(list(sys.argv[1:] if argv is None else argv))

    from embervm.tools.cli import actions  # the compiler, which --help has no need to wait for
    from embervm.tools.terminal import UsageError, report, script_output

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with script_output(sys.stdout):
            status = actions.perform(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough; keep the flush at exit quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if os.environ.get("EMBERVM_TRACEBACK"):
            raise
        report(error)
        return 2 if isinstance(error, UsageError) else 1
    return status
