"""Times each dispatch of a model on the device, by operator and source line."""

import argparse
import dataclasses
import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import vkdelegate as vkd
from vkdelegate.errors import needing
from vkdelegate.program.files import replace_file
from vkdelegate.runtime.method import DispatchTime
from vkdelegate.tools.analysis.timing import fastest
from vkdelegate.tools.commands import arguments, subjects


def describe(parser: argparse.ArgumentParser) -> None:
    subjects.describe_run(parser)
    parser.add_argument(
        "--runs", type=arguments.positive, default=5, help="the best of so many (default: 5)"
    )
    parser.add_argument("--each", action="store_true", help="a row per dispatch, in their order")
    parser.add_argument("--no-ceilings", action="store_true", help="do not measure the device")
    parser.add_argument(
        "--trace", type=Path, metavar="FILE.json", help="write a trace for ui.perfetto.dev"
    )
    arguments.add_json(parser)


def _ceilings(module: vkd.Module) -> dict[str, float] | None:
    try:
        with needing("export"):
            from vkdelegate.tools.analysis.ceilings import measure
        return dataclasses.asdict(measure(module.device, module.target))
    except vkd.ExportError as error:
        arguments.say(f"no ceilings, since measuring them exports: {error}")
        return None


def _trace(times: Sequence[DispatchTime], module: vkd.Module, method: str) -> dict[str, Any]:
    """In the Trace Event Format. Profiled dispatches never overlap, so they lie end to end."""
    # Whole nanoseconds, or rounding would make one seem to start inside the last.
    ends = list(itertools.accumulate(round(time.seconds * 1e9) for time in times))

    def event(phase: str, name: str, **fields: Any) -> dict[str, Any]:
        return {"ph": phase, "name": name, "pid": 1, "tid": 1, **fields}

    events = [
        event("M", "process_name", args={"name": f"{module.device}, target {module.target}"}),
        event("M", "thread_name", args={"name": method}),
    ]
    for time, start, end in zip(times, [0, *ends], ends, strict=False):
        operator, _, source = time.label.rpartition(" at ")
        seconds = max(time.seconds, 1e-9)
        rates = {"GFLOP/s": time.operations / seconds / 1e9, "GB/s": time.nbytes / seconds / 1e9}
        span = {"ts": start / 1e3, "dur": (end - start) / 1e3}
        details = {"source": source, **rates}
        events.append(event("X", operator or source, cat="dispatch", **span, args=details))
    return {"traceEvents": events, "displayTimeUnit": "ns"}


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
    arguments.check_writable(options.trace, options.model)
    subject = subjects.Subject(options)
    with vkd.load(subject.for_the_device(), options.device, target=subject.target) as module:
        method = module.methods[options.method]
        inputs = subject.inputs(method)

        def profile() -> list[DispatchTime]:
            module.reset()  # or a cache would fill up
            return method.profile_flat(inputs)

        times = fastest(profile, options.runs)
    if options.trace:
        replace_file(options.trace, [json.dumps(_trace(times, module, method.name)).encode()])
        arguments.say(f"wrote {options.trace}")
    ceilings = None if options.no_ceilings else _ceilings(module)
    if options.json:
        where = {"device": module.device.name, "target": module.target, "ceilings": ceilings}
        arguments.print_json({**where, "dispatches": list(map(dataclasses.asdict, times))})
        return
    by_label = defaultdict(list)
    for time in times:
        by_label[time.label].append(time)
    groups = sorted(by_label.values(), key=lambda group: -sum(time.seconds for time in group))
    print(f"{module.device}, target {module.target}")
    _table([[time] for time in times] if options.each else groups, ceilings)
