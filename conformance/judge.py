"""Exports samples, runs them, and says what became of each."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import vkdelegate as vkd
from conformance import comparison
from conformance.samples import Batch, Sample
from vkdelegate.edge import graphs, host

# Right on the device; right with the host's help; not exportable by PyTorch itself; an Error.
VERDICTS = ("device", "host", "unexportable", "refused", "wrong", "crashed")
DEVICE, HOST, NOT_EXPORTABLE, REFUSED, WRONG, CRASHED = VERDICTS

# What PyTorch's samples seed their random operators with.
_SEED = 42


@dataclass(frozen=True)
class Outcome:
    number: int
    verdict: str
    detail: str = ""


@dataclass(frozen=True)
class Setting:
    target: str
    dynamic: bool  # whether every size is, as far as PyTorch allows


def _brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


def _run(module: Any, batch: Batch) -> list[list[Any]]:
    inputs = batch.inputs()
    torch.manual_seed(_SEED)
    with torch.no_grad():
        return module(*inputs)


def _export(batch: Batch, setting: Setting) -> tuple[torch.export.ExportedProgram, list[list[Any]]]:
    expected = _run(batch, batch)
    inputs = batch.inputs()
    free = tuple([[torch.export.Dim.AUTO] * x.dim() for x in each] for each in inputs)
    shapes = (free,) if setting.dynamic and any(inputs) else None
    return torch.export.export(batch, inputs, dynamic_shapes=shapes), expected


def _agrees_with_eager(exported: torch.export.ExportedProgram, batch: Batch, want: Any) -> bool:
    """Whether PyTorch's own run of its export gives eager's result."""
    with contextlib.suppress(Exception):
        return not comparison.fault(batch.samples[0], _run(exported.module(), batch)[0], want[0])
    return False


def judge(samples: Sequence[Sample], setting: Setting) -> Iterator[Outcome]:
    """All in one export; those that are not plainly right there are then taken singly."""
    batch, alone = Batch(samples).eval(), len(samples) == 1
    try:
        exported, want = _export(batch, setting)
    except Exception as error:
        if alone:
            yield Outcome(samples[0].number, NOT_EXPORTABLE, _brief(error))
        else:
            yield from _in_halves(samples, setting)
        return
    try:
        outcomes = _compare(exported, batch, want, setting)
    except Exception as error:
        if not alone:
            yield from _in_halves(samples, setting)
            return
        verdict = REFUSED if isinstance(error, vkd.Error) else CRASHED
        outcomes = [Outcome(samples[0].number, verdict, _brief(error))]
    for sample, outcome in zip(samples, outcomes, strict=True):
        if outcome.verdict in (DEVICE, HOST):
            yield outcome
        elif not alone:
            yield from judge([sample], setting)
        elif _agrees_with_eager(exported, batch, want):
            yield Outcome(sample.number, outcome.verdict, f"{outcome.detail} {sample}")
        else:
            yield Outcome(sample.number, NOT_EXPORTABLE, "PyTorch's export differs from eager")


def _in_halves(samples: Sequence[Sample], setting: Setting) -> Iterator[Outcome]:
    yield from judge(samples[: len(samples) // 2], setting)
    yield from judge(samples[len(samples) // 2 :], setting)


def _compare(exported: Any, batch: Batch, want: list[list[Any]], setting: Setting) -> list[Outcome]:
    edge = vkd.to_edge(exported).to_backend(vkd.VulkanPartitioner(targets=[setting.target]))
    # A host operator of unknown origin counts against every sample.
    on_host: dict[int | None, str] = {}
    for node in graphs.all_nodes(edge.graph_module()):
        if host.is_operator(node):
            reason = f"{host.operator_of(node)}: {node.meta['refusal']}"
            on_host.setdefault(Batch.sample_of(node), reason)
    with vkd.load(
        edge.to_program("full_dynamic" if setting.dynamic else "upper_bound"), target=setting.target
    ) as module:
        got = _run(module, batch)
    outcomes = []
    for place, sample in enumerate(batch.samples):
        fault = comparison.fault(sample, got[place], want[place])
        left = on_host.get(place, on_host.get(None))
        verdict = WRONG if fault else HOST if left else DEVICE
        outcomes.append(Outcome(sample.number, verdict, fault or left or ""))
    return outcomes
