"""Exports whole models unchanged, and compares them with eager on each driver.

A model passes as one partition with no host operator, and an error of at most a thousandth of
its largest output.
"""

import argparse
import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence

import torch

import vkdelegate as vkd
from conformance import architectures
from conformance.pretrained import PRETRAINED, Built
from scripts.drivers import drivers_to_test
from vkdelegate.edge.torch_private import pytree

TOLERANCE = 1e-3

MODELS: dict[str, Callable[[], Built]] = {
    **{name: functools.partial(architectures.build, name) for name in architectures.ARCHITECTURES},
    **PRETRAINED,
}


def errors_of(
    name: str, drivers: Sequence[str], targets: Sequence[str] | None = None
) -> list[float]:
    """On each driver, the largest error of any output relative to that output's largest value."""
    model, inputs = MODELS[name]()
    program = vkd.export(model, (), inputs, require_full=True, targets=targets)
    if "1 partition(s)" not in program.summary():
        raise vkd.Error(f"it is not one partition:\n{program.summary()}")
    with torch.no_grad():
        expected = pytree.tree_leaves(model(**inputs))
    errors = []
    for driver in drivers:
        os.environ["VK_ICD_FILENAMES"] = str(drivers_to_test()[driver])
        with warnings.catch_warnings(action="error"):  # that of a false alarm
            module = vkd.load(program, device=0, self_check=True)
        with module:
            pairs = zip(pytree.tree_leaves(module(**inputs)), expected, strict=True)
            each = [(got - want).abs().max() / want.abs().max() for got, want in pairs]
        errors.append(float(torch.stack(each).max()))
    return errors


def main() -> None:
    # The newest goes first: the libraries that it brings serve the others too, but not vice versa.
    known = list(reversed(drivers_to_test()))
    parser = argparse.ArgumentParser("python -m conformance.models", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--drivers", nargs="+", choices=known, default=known)
    options = parser.parse_args()
    if unknown := set(options.models) - MODELS.keys():
        parser.error(f"there is no model {min(unknown)}")
    print("| Model", *options.drivers, sep=" | ", end=" |\n")
    print("|---" * (len(options.drivers) + 1) + "|")
    failed = []
    for name in options.models or MODELS:
        try:
            errors = errors_of(name, options.drivers)
            print(f"| {name}", *(f"{error:.0e}" for error in errors), sep=" | ", end=" |\n")
            failed += [] if all(error <= TOLERANCE for error in errors) else [name]
        except vkd.Error as error:
            print(f"| {name} | {' '.join(str(error).split())[:600]} |")
            failed.append(name)
        sys.stdout.flush()
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
