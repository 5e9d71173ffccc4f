"""Runs a model beside eager PyTorch, and names the first operator that diverges."""

import argparse
import dataclasses
import math
from typing import Any

import vkdelegate as vkd
from vkdelegate.errors import needing
from vkdelegate.tools.commands import arguments, subjects

# As vkd-run's, for an output that is not as expected.
_DIVERGES = 3
_TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "int8": 5e-2, "int4": 3e-1}


def describe(parser: argparse.ArgumentParser) -> None:
    subjects.describe_run(parser, saved=False)
    usual = ", ".join(f"{value:g} for {name}" for name, value in _TOLERANCES.items())
    parser.add_argument(
        "--tolerance",
        type=arguments.amount,
        help=f"as a share of a tensor's largest value (default: {usual})",
    )
    arguments.add_json(parser)


def _plain(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def run(options: argparse.Namespace) -> int:
    subject = subjects.Subject(options)
    captured = subject.captured
    with needing("export"):
        from vkdelegate.tools.analysis import divergence
    usual = _TOLERANCES[options.weights or options.precision or "fp32"]
    is_given = options.tolerance is not None
    tolerance = divergence.Tolerance(options.tolerance if is_given else usual, is_given)
    with vkd.load(subject.for_the_device(), options.device) as module:
        inputs = subject.inputs(module.methods["forward"])
        outputs = divergence.compare_outputs(captured, module, inputs, tolerance)
    agrees, culprit = all(each.is_within for each in outputs), None
    if not agrees:
        arguments.say("the outputs differ; looking for the first operator that does")
        chosen = {**subject.partitioner_options, "targets": subject.device_target}
        search = divergence.Search(chosen, module.device, tolerance)
        culprit = search.in_program(captured.exported, captured.leaves(inputs))

    if options.json:
        report = {
            "device": module.device.name,
            "target": module.target,
            "agrees": agrees,
            "outputs": [
                {**dataclasses.asdict(each), "is_within": each.is_within} for each in outputs
            ],
            "first_divergence": culprit and dataclasses.asdict(culprit),
        }
        arguments.print_json(_plain(report))
        return 0 if agrees else _DIVERGES
    print(f"{module.device}, target {module.target}", *outputs, sep="\n")
    if agrees:
        print("all outputs agree with eager" if outputs else "the model has no outputs to compare")
    else:
        print(
            culprit
            or "no single operator diverges, which points at state or at the memory plan; try "
            "again with VKD_REUSE=0"
        )
    return 0 if agrees else _DIVERGES
