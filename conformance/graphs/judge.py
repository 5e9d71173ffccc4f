"""Exports a case, runs it, and compares it with eager."""

import functools
import logging
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from logging.handlers import BufferingHandler
from typing import Any

import torch
from torch.export import ExportedProgram

import vkdelegate as vkd
from conformance.graphs import reference
from conformance.graphs.case import Case, Outcome, Place, Verdict
from conformance.graphs.reference import Value
from conformance.graphs.script import definitions
from scripts.drivers import environment
from vkdelegate.backend.emit.glslang import CompileError
from vkdelegate.errors import ExportError, InputError, LoadError
from vkdelegate.program.program import Program


def _brief(error: object) -> str:
    return " ".join(str(error).split())[:400]


def _raised(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name}: {_brief(error)}"


def _compile(exported: torch.export.ExportedProgram, names: dict[str, Any]) -> Program:
    options = dict(names["OPTIONS"])
    planning = options.pop("memory_planning", "upper_bound")
    partitioner = vkd.VulkanPartitioner(targets=names["TARGETS"], **options)
    return vkd.to_edge(exported).to_backend(partitioner).to_program(planning)


def _difference(results: Sequence[torch.Tensor], wanted: Sequence[Value], call: int) -> str | None:
    for got, want in zip(results, wanted, strict=True):
        try:
            torch.testing.assert_close(got, want.tensors[call], rtol=0, atol=want.tolerance(call))
        except AssertionError as error:
            return f"{want} in call {call}: {_brief(error)}"
    return None


def _is_refused_by(exported: ExportedProgram, inputs: Sequence[Any]) -> bool:
    """As when a size that the graph derives is below 2."""
    try:
        exported.module()(*inputs)
    except AssertionError as error:
        return "Guard failed" in str(error)
    return False


def _run(
    case: Case,
    exported: ExportedProgram,
    program: Program,
    calls: Sequence[Any],
    wanted: Sequence[Value],
    place: Place,
) -> Outcome | None:
    """None if all is right."""
    load, alarm = functools.partial(vkd.load, program, place.device, target=place.target), None
    with environment(place.environment):
        try:
            module = load(self_check=True)
        except LoadError as error:
            # A wrong result says more than the self-check's objection to it.
            module, alarm = load(self_check=False), Outcome(Verdict.CRASHED, _raised(error), place)
    with module:
        for call, inputs in enumerate(calls):
            try:
                results = module(*inputs)
            except InputError as error:
                # Tracing takes each dynamic size to be at least 2, and the program checks that.
                small = any(extent[call] < 2 for extent in case.dynamic_sizes)
                fair = "out of range" not in str(error) and (
                    small or _is_refused_by(exported, inputs)
                )
                verdict = Verdict.REFUSED if fair else Verdict.WRONG
                return alarm or Outcome(verdict, _brief(error), place)
            if difference := _difference([*results, *inputs], wanted, call):
                return Outcome(Verdict.WRONG, difference, place)
    return alarm


def _judge(
    case: Case, wanted: Sequence[Value], places: Sequence[Place], tell: Callable[[Outcome], None]
) -> Outcome:
    names: dict[str, Any] = {}
    exec(definitions(case, places), names)
    try:
        model, example = names["Model"](), names["calls"]()[0]
        exported = torch.export.export(model, example, dynamic_shapes=names["SHAPES"])
    except Exception as error:
        return Outcome(Verdict.NOT_EXPORTABLE, _raised(error))
    try:
        with environment(case.environment):
            program = _compile(exported, names)
    except Exception as error:
        if isinstance(error, ExportError) and not isinstance(error, CompileError):
            return Outcome(Verdict.REFUSED, _brief(error))
        return Outcome(Verdict.CRASHED, _raised(error))

    left = sorted(set(program.host_ops) - set(case.options.get("skip_ops", ())))
    outcome = Outcome(Verdict.HOST, ", ".join(left)) if left else Outcome(Verdict.DEVICE)
    for place in places:
        tell(Outcome(Verdict.CRASHED, place=place))
        # The validation layer's messages arrive here.
        log, logger = BufferingHandler(1 << 20), logging.getLogger("vkdelegate")
        logger.addHandler(log)
        try:
            outcome = _run(case, exported, program, names["calls"](), wanted, place) or outcome
        except Exception as error:
            outcome = Outcome(Verdict.CRASHED, _raised(error), place)
        finally:
            logger.removeHandler(log)
        if errors := [each for each in log.buffer if each.levelno >= logging.ERROR]:
            return Outcome(Verdict.CRASHED, _brief(errors[0].getMessage()), place)
        if outcome.verdict.is_fault:
            break
    return outcome


def judge(
    case: Case, places: Sequence[Place], tell: Callable[[Outcome], None] = lambda _: None
) -> Outcome:
    """The first fault, if there is one. Before each stage, `tell` gets the outcome that holds if
    the process dies in it."""
    try:
        wanted = reference.expected(case)
    except reference.Unsuitable as error:  # shrinking can make such a case
        return Outcome(Verdict.NOT_EXPORTABLE, _brief(error))
    tolerances = tuple(tuple(each.tolerance(c) for each in wanted) for c in range(case.calls))
    tell(Outcome(Verdict.CRASHED, tolerances=tolerances))
    outcome = _judge(case, wanted, places, lambda o: tell(replace(o, tolerances=tolerances)))
    return replace(outcome, tolerances=tolerances)
