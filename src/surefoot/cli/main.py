"""Choosing a command, and turning how it ends into an exit status. Only the chosen command imports JAX."""

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence

import surefoot
from surefoot.cli import process
from surefoot.errors import SurefootError, nearest
from surefoot.training.interrupts import Interrupts

COMMANDS = {
    "check": ("surefoot.cli.check", "Try an environment out, and say which algorithms fit."),
    "train": ("surefoot.cli.train", "Train a policy."),
    "resume": ("surefoot.cli.resume", "Carry on with a run, or extend it."),
    "eval": ("surefoot.cli.evaluate", "Score a policy on fresh episodes."),
    "tune": ("surefoot.cli.tune", "Search for better settings."),
    "report": ("surefoot.cli.report", "Compare runs: a page, figures and a table."),
    "export": ("surefoot.cli.export", "Write a policy as ONNX."),
    "adapt": ("surefoot.cli.adapt", "Adapt a policy to new tasks, by gradient steps."),
    "diagnose": ("surefoot.cli.diagnose", "Measure the noise of a policy's gradient."),
    "graph": ("surefoot.cli.graph", "Answer questions from a knowledge graph: train, eval, ask, adapt."),
    "list": ("surefoot.cli.listing", "Show the algorithms and environments."),
}
"""Each module has `run(words) -> Report`."""

_DONE, _MISTAKE, _INTERRUPTED = 0, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status. Without `argv`, the line is the process's own."""
    try:
        with process.interruptible(), process.short_warnings():
            _run(list(sys.argv[1:] if argv is None else argv), owns_process=argv is None)
    except SurefootError as error:
        process.say(f"surefoot: error: {error}", sys.stderr)
        return _MISTAKE
    except KeyboardInterrupt:
        process.say("surefoot: interrupted", sys.stderr)
        return _INTERRUPTED
    return _DONE


def _run(words: list[str], *, owns_process: bool) -> None:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    name = words[0].lower() if words else "--help"
    if name in ("-h", "--help"):
        process.say(_overview(), sys.stdout)
    elif name in ("-v", "--version"):
        process.say(f"surefoot {surefoot.__version__}", sys.stdout)
    elif name in COMMANDS:
        _run_command(COMMANDS[name][0], words[1:], owns_process=owns_process)
    else:
        otherwise = f"Start with one of: {', '.join(COMMANDS)}."
        advice = nearest(name, [*COMMANDS, "--help", "--version"], otherwise=otherwise)
        raise SurefootError(f"There is no command named {words[0]!r}. {advice}")


def _run_command(module: str, words: list[str], *, owns_process: bool) -> None:
    if owns_process:
        # Importing JAX and tracing make a million objects that last, and each collection would walk them all again.
        gc.set_threshold(100_000, 10, 10)
        atexit.register(gc.freeze)
    # An interrupt inside an extension's import comes out as an ImportError, or a crash.
    with Interrupts().held(second_too=True):
        command = importlib.import_module(module)
        from surefoot.cli.flags import HelpWanted, wants_json
    if wants_json(words):
        with process.reserved_stdout(for_good=owns_process) as stdout:
            process.say(command.run(words).to_json(), stdout)
        return
    try:
        process.say(command.run(words).text, sys.stdout)
    except HelpWanted as wanted:
        process.say(str(wanted), sys.stdout)


def _overview() -> str:
    parser = argparse.ArgumentParser(
        "surefoot",
        usage="surefoot COMMAND ...",
        description="Train reinforcement-learning policies with JAX.",
        epilog="For example:\n  surefoot train trpo CartPole-v1\n  surefoot train trpo --help",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_argument_group("commands")
    for name, (_, summary) in COMMANDS.items():
        commands.add_argument(name, help=summary)
    return parser.format_help().rstrip()
