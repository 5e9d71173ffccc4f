"""Times each dispatch of a saved program on the device."""

import argparse
import dataclasses
import importlib
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

import vkdelegate as vkd
from vkdelegate.runtime.method import DispatchTime, Port
from vkdelegate.tools.timing import fastest, positive


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.vkd")
    parser.add_argument(
        "--input",
        action="append",
        metavar="FILE.npy",
        help="each input in turn (default: random floats, and ones for other dtypes)",
    )
    parser.add_argument("--method", default="forward")
    parser.add_argument("--target", help="force a target")
    parser.add_argument("--runs", type=positive, default=5, help="the best of so many (default: 5)")
    parser.add_argument("--each", action="store_true", help="a row per dispatch, in their order")
    parser.add_argument("--no-ceilings", action="store_true", help="do not measure the device")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _invented(port: Port) -> Any:
    if port.shape is None:
        raise vkd.InputError(
            f"the size of input '{port.name}' varies; give the inputs with --input"
        )
    if "float" not in port.dtype:
        return np.ones(port.shape, port.dtype)
    values = np.asarray(np.random.default_rng(0).standard_normal(port.shape))
    return values.astype(port.dtype.replace("bfloat16", "float32"))


def _read(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file)
    except ValueError as error:
        raise vkd.InputError(f"{path} is no .npy file of numbers: {error}") from error


def _ceilings(module: vkd.Module) -> dict[str, float] | None:
    try:
        ceilings = importlib.import_module("vkdelegate.tools.ceilings")
        return dataclasses.asdict(ceilings.measure(module.device, module.target))
    except (ModuleNotFoundError, vkd.ExportError) as error:
        print(f"vkdelegate: no ceilings, since measuring them exports: {error}", file=sys.stderr)
        return None


def _table(groups: Sequence[Sequence[DispatchTime]], ceilings: dict[str, float] | None) -> None:
    whole = sum(time.seconds for group in groups for time in group)

    def row(group: Sequence[DispatchTime], label: str) -> None:
        seconds = max(sum(time.seconds for time in group), 1e-9)
        operations, nbytes = sum(t.operations for t in group), sum(t.nbytes for t in group)
        share, rates = seconds / max(whole, 1e-9), (operations / seconds, nbytes / seconds)
        print(f"{seconds * 1e3:9.3f} {share:6.1%} {len(group):6}", *_giga(*rates), f" {label}")

    print(f"{'ms':>9} {'share':>6} {'count':>6} {'GFLOP/s':>9} {'GB/s':>9}  operator")
    for group in groups:
        row(group, group[0].label)
    row([time for group in groups for time in group], "in all")
    if ceilings:
        print(" " * 23, *_giga(*ceilings.values()), " the device's ceilings")


def _giga(*rates: float) -> list[str]:
    return [f"{rate / 1e9:9.1f}" for rate in rates]


def run(options: argparse.Namespace) -> None:
    with vkd.load(options.model, options.device, target=options.target) as module:
        method = module.methods[options.method]
        inputs = list(map(_read, options.input) if options.input else map(_invented, method.inputs))
        times = fastest(lambda: method.profile_flat(inputs), options.runs)
    ceilings = None if options.no_ceilings else _ceilings(module)
    if options.json:
        where = {"device": module.device.name, "target": module.target, "ceilings": ceilings}
        print(json.dumps({**where, "dispatches": list(map(dataclasses.asdict, times))}, indent=1))
        return
    by_label = defaultdict(list)
    for time in times:
        by_label[time.label].append(time)
    groups = sorted(by_label.values(), key=lambda group: -sum(time.seconds for time in group))
    print(f"{module.device}, target {module.target}")
    _table([[time] for time in times] if options.each else groups, ceilings)
