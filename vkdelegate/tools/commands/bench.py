"""Times a model's load and its calls, beside eager PyTorch if it is not a .vkd file."""

import argparse
import copy
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import vkdelegate as vkd
from vkdelegate.tools.commands import arguments, subjects

_LEAST_RUNS = 3


def describe(parser: argparse.ArgumentParser) -> None:
    subjects.describe_run(parser)
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--seconds", type=arguments.amount, default=3, help="of calls to time (default: 3)"
    )
    length.add_argument("--runs", type=arguments.positive, help="time just so many calls")
    arguments.add_json(parser)


def _milliseconds(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """With the wall time and the time of all threads."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, (time.perf_counter() - wall) * 1e3, (time.process_time() - cpu) * 1e3


def _timed(
    reset: Callable[[], None], bound: Callable[[], Callable[[], Any]], options: argparse.Namespace
) -> dict[str, float]:
    """`bound` gives a call on fresh inputs."""
    first, walls, cpus = _milliseconds(bound())[1], list[float](), list[float]()
    end = time.perf_counter() + (0 if options.runs else options.seconds)
    while len(walls) < (options.runs or _LEAST_RUNS) or time.perf_counter() < end:
        reset()  # or a cache would fill up
        _, wall, cpu = _milliseconds(bound())
        walls.append(wall)
        cpus.append(cpu)
    return {
        "runs": len(walls),
        "first_ms": first,
        "median_ms": statistics.median(walls),
        "min_ms": min(walls),
        "max_ms": max(walls),
        "cpu_ms": statistics.median(cpus),
    }


def run(options: argparse.Namespace) -> None:
    subject = subjects.Subject(options)
    source = subject.for_the_device()
    module, load, _ = _milliseconds(lambda: vkd.load(source, options.device, target=subject.target))
    with module:
        method = module.methods[options.method]
        inputs = subject.inputs(method)
        arguments.say(f"timing on {module.device}")

        def bound() -> Callable[[], Any]:
            return functools.partial(method.call_flat, copy.deepcopy(inputs))

        rows = {"vkdelegate": _timed(module.reset, bound, options)}
        held = module.statistics()
    if not subject.is_saved:
        arguments.say("timing eager PyTorch on the CPU")
        eager, leaves = subject.eager(), subject.captured.leaves
        rows["eager"] = _timed(eager.reset, lambda: eager.bound(leaves(inputs)), options)
    memory = held.constant_bytes + held.memory_bytes
    if options.json:
        where = {"device": module.device.name, "target": module.target}
        ours = {"load_ms": load, "device_bytes": memory, **rows["vkdelegate"]}
        return arguments.print_json({**where, **ours, "eager": rows.get("eager")})
    print(f"{module.device}, target {module.target}")
    print(f"loaded in {load:.0f} ms, with {memory / 1e6:.1f} MB on the device")
    headings = (key.replace("_", " ") for key in rows["vkdelegate"])
    print(" " * 10, *(f"{heading:>10}" for heading in headings))
    for name, row in rows.items():
        runs, *times = row.values()
        print(f"{name:10} {runs:10}", *(f"{each:10.3f}" for each in times))
    return None
