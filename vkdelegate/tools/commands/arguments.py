"""What the subcommands' options and output have in common."""

import argparse
import json
import math
import os
from pathlib import Path
from typing import Any

from vkdelegate.errors import Error
from vkdelegate.tools.console import say as say


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def amount(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of at least 0")
    return value


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="an index or part of a name (default: the best)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_number_formats(group: Any) -> None:
    group.add_argument("--precision", choices=("fp32", "fp16"), help="(default: fp32)")
    group.add_argument("--weights", choices=("int8", "int4"), help="quantize those of layers")
    group.add_argument("--activations", choices=("int8",), help="quantize those layers' inputs too")


def add_generating(group: Any) -> None:
    """For the export of a model that generates."""
    group.add_argument(
        "--cache",
        choices=("fp32", "fp16", "int8"),
        help="how keys and values are stored (default: as --precision)",
    )
    group.add_argument(
        "--calibration",
        type=Path,
        metavar="FILE",
        help="text in UTF-8 for which to round int4 weights",
    )


def generating_options(options: argparse.Namespace) -> dict[str, Any]:
    try:
        text = options.calibration and options.calibration.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot read {options.calibration} as text in UTF-8: {error}") from error
    return {"cache": options.cache, "calibration": text}


def check_writable(path: Path | None, source: str = "") -> None:
    """Before the long work whose result goes there."""
    if path is None:
        return
    if not path.parent.is_dir() or path.is_dir() or not os.access(path.parent, os.W_OK):
        raise Error(f"cannot write {path}; name a file in a folder that exists and is writable")
    if path.exists() and os.path.exists(source) and path.samefile(source):
        raise Error(f"{path} is the model itself; name another file to write")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))
