"""Parses the command line. Each subcommand is a module with `describe` and `run`."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from vkdelegate.errors import Error
from vkdelegate.runtime.native import library, text
from vkdelegate.tools.commands import (
    bench,
    compare,
    devices,
    doctor,
    export,
    generate,
    inspect,
    profile,
    tune,
)
from vkdelegate.tools.console import say

_TOOLS = (devices, doctor, export, inspect, compare, bench, profile, tune, generate)
_INTERRUPTED = 130


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print(f"vkdelegate {text(library().vkd_version())}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("vkdelegate", description="A Vulkan delegate for PyTorch.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for tool in _TOOLS:
        name = tool.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=tool.__doc__, description=tool.__doc__)
        command.set_defaults(run=tool.run)
        tool.describe(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = _parser().parse_args(arguments)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            return options.run(options) or 0
    except (Error, OSError) as error:
        print(f"vkdelegate: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
