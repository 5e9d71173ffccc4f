"""Searches tile sizes on a device, and writes a target file for `targets=`."""

import argparse
from pathlib import Path

from vkdelegate.errors import needing
from vkdelegate.tools.commands import arguments
from vkdelegate.tools.commands.arguments import positive


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", "-o", type=Path, required=True, metavar="TARGET.json", help="the file to write"
    )
    arguments.add_device(parser)
    parser.add_argument("--name", default="tuned", help="of the new target (default: tuned)")
    parser.add_argument(
        "--target", help="the target, or target file, to start from (default: the device's own)"
    )
    parser.add_argument("--candidates", type=positive, help="try only the first so many")
    parser.add_argument("--runs", type=positive, default=21, help="of each candidate (default: 21)")


def run(options: argparse.Namespace) -> None:
    arguments.check_writable(options.output)
    with needing("export"):
        from vkdelegate.backend.targets.files import save_target
        from vkdelegate.tools.tuning import search
    target = search.tuned(
        options.name, options.target, options.device, options.candidates, options.runs
    )
    save_target(target, options.output)
    print(f"wrote {options.output}; export with targets=[{str(options.output)!r}, 'portable']")
