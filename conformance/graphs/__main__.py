"""Compares random graphs with eager PyTorch on each target, and shrinks those that fail.

It uses the best GPU, or where there is none, the software drivers. It exits with 1 if a graph was
wrong, crashed or hung.
"""

import argparse
import math
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

from conformance.graphs.sweep import Sweep
from conformance.graphs.worker import Died
from scripts.drivers import layer_environment
from vkdelegate.errors import Error
from vkdelegate.tools.commands.arguments import positive


def _seeds(text: str) -> range:
    if not (match := re.fullmatch(r"(\d+)(?::(\d+))?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is neither one seed nor FIRST:END")
    if not (seeds := range(int(match[1]), int(match[2] or int(match[1]) + 1))):
        raise argparse.ArgumentTypeError(f"{text} has no seeds")
    return seeds


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m conformance.graphs", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=_seeds, default="0:2000", help="FIRST:END, or one seed; by default 0:2000")
    add("--jobs", type=positive, default=os.cpu_count(), help="worker processes")
    add("--seconds", type=float, default=math.inf, help="start nothing new after so long")
    add("--targets", nargs="+", default=[], help="by default, all the built-in ones that can run")
    add("--targets-per-graph", type=positive, help="a random choice of so many for each graph")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--device", help="an index, or part of a name")
    where("--drivers", nargs="+", default=[], help="swiftshader, lavapipe or lavapipe26")
    add("--patience", type=positive, default=300, help="seconds before a graph counts as hung")
    add("--shrink", type=int, default=60, help="the most tries at a smaller graph, per fault")
    add("--json", type=Path, help="write each graph's outcome and the reproducers here")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    layer = layer_environment() if os.environ.get("VKD_VALIDATE") else {}
    with (
        tempfile.TemporaryDirectory() as cache,  # no shader of a random graph is worth keeping
        mock.patch.dict(os.environ, layer, VKD_CACHE_DIR=cache),
    ):
        try:
            sweep = Sweep(options)
            sweep.save()
        except (Error, Died, OSError) as error:
            parser.error(str(error))
        print(*sweep.places, sep="\n", flush=True)
        try:
            sweep.run()
        finally:
            sweep.save()
            print(sweep.summary())
    return int(any(record["verdict"].is_fault for record in sweep.records))


if __name__ == "__main__":
    sys.exit(main())
