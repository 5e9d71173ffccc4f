"""Searches tile sizes on a device, and writes a target file for `targets=`."""

import argparse
import importlib
from pathlib import Path

import vkdelegate as vkd
from vkdelegate.tools.timing import positive


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", "-o", type=Path, required=True, metavar="TARGET.json")
    parser.add_argument("--name", default="tuned", help="of the new target (default: tuned)")
    parser.add_argument(
        "--target", help="the target, or target file, to start from (default: the device's own)"
    )
    parser.add_argument("--candidates", type=positive, help="try only the first so many")
    parser.add_argument("--runs", type=positive, default=5, help="the best of so many (default: 5)")


def run(options: argparse.Namespace) -> None:
    if not options.output.parent.is_dir() or options.output.is_dir():
        raise vkd.Error(f"cannot write {options.output}; name a file in a folder that exists")
    _ = vkd.Target  # says what to install if exporting is not
    search = importlib.import_module("vkdelegate.tools.search")
    target = search.tuned(
        options.name, options.target, options.device, options.candidates, options.runs
    )
    search.save_target(target, options.output)
    print(f"wrote {options.output}; export with targets=[{str(options.output)!r}, 'portable']")
