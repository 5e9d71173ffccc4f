"""Parses the command line. Each subcommand is a module with `describe` and `run`."""

import argparse
import sys
from collections.abc import Sequence

from vkdelegate.errors import Error
from vkdelegate.tools import generate, profile, tune


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("vkdelegate", description="A Vulkan delegate for PyTorch.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, tool in {"generate": generate, "profile": profile, "tune": tune}.items():
        command = commands.add_parser(name, help=tool.__doc__, description=tool.__doc__)
        command.add_argument("--device", help="an index or part of a name (default: the best)")
        command.set_defaults(run=tool.run)
        tool.describe(command)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (Error, OSError) as error:
        print(f"vkdelegate: {error}", file=sys.stderr)
        return 1
    return 0
