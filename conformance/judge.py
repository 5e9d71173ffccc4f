"""Exports samples, runs them, and says what became of each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import vkdelegate as vkd
from conformance import comparison
from conformance.samples import Batch, Sample
from vkdelegate.edge import graphs, host

# Right on the device; right with the host's help; not exportable by PyTorch itself; a known limit.
VERDICTS = ("device", "host", "unexportable", "refused", "wrong", "crashed")
DEVICE, HOST, NOT_EXPORTABLE, REFUSED, WRONG, CRASHED = VERDICTS

# The limits that docs/conformance.md lists. Any other `Error` is a fault, as from a broken shader.
_LIMITS = (
    "a program holds only dense ones",
    r"a program cannot hold torch\.(uint64|complex32) tensors",
    "the model is in training mode",
    "reads the storage behind a view",
    "it reads beyond the storage",
    r"aten\.unique_consecutive\.default's result",
)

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
        got, on_host, alarm = _delegated(exported, batch, setting)
    except Exception as error:
        if alone:
            verdict = _verdict_on(error, exported, batch)
            yield Outcome(samples[0].number, verdict, f"{_brief(error)} {samples[0]}")
        else:
            yield from _in_halves(samples, setting)
        return
    drawing = {Batch.sample_of(node) for node in exported.graph.nodes if graphs.is_random(node)}
    for place, (sample, ours, eagers) in enumerate(zip(samples, got, want, strict=True)):
        left = on_host[place]
        fault = comparison.fault(sample, ours, eagers, is_random=place in drawing)
        is_right = not fault or _is_rounded_once(sample, ours, eagers)
        if is_right and not alarm:
            yield Outcome(sample.number, HOST if left else DEVICE, left)
        elif not alone:
            yield from judge([sample], setting)
        elif is_right:
            yield Outcome(sample.number, CRASHED, f"{alarm} {sample}")
        elif _follows_the_export(exported, batch, ours, eagers):
            yield Outcome(sample.number, NOT_EXPORTABLE, "PyTorch's export differs from eager")
        else:
            yield Outcome(sample.number, WRONG, f"{fault} {sample}")


def _verdict_on(error: Exception, exported: Any, batch: Batch) -> str:
    if isinstance(error, vkd.Error) and re.search("|".join(_LIMITS), str(error)):
        return REFUSED
    # An assertion that PyTorch put into its export in error fails in its own run too.
    if isinstance(error, vkd.InputError) and _reference(exported.module(), batch) is None:
        return NOT_EXPORTABLE
    return CRASHED


def _in_halves(samples: Sequence[Sample], setting: Setting) -> Iterator[Outcome]:
    yield from judge(samples[: len(samples) // 2], setting)
    yield from judge(samples[len(samples) // 2 :], setting)


def _delegated(
    exported: Any, batch: Batch, setting: Setting
) -> tuple[list[list[Any]], list[str], str]:
    """Each sample's results and first host operator, and the self-check's objection, if any."""
    edge = vkd.to_edge(exported).to_backend(vkd.VulkanPartitioner(targets=[setting.target]))
    # A host operator of unknown origin counts against every sample.
    on_host: dict[int | None, str] = {}
    for node in graphs.all_nodes(edge.graph_module()):
        if host.is_operator(node):
            reason = f"{host.operator_of(node)}: {node.meta['refusal']}"
            on_host.setdefault(Batch.sample_of(node), reason)
    program = edge.to_program("full_dynamic" if setting.dynamic else "upper_bound")
    try:
        module, alarm = vkd.load(program, target=setting.target, self_check=True), ""
    except vkd.LoadError as error:
        module, alarm = vkd.load(program, target=setting.target, self_check=False), _brief(error)
    with module:
        got = _run(module, batch)
    return got, [on_host.get(place, on_host.get(None, "")) for place in range(len(got))], alarm


def _reference(module: Any, batch: Batch) -> list[Any] | None:
    """PyTorch's results for a batch's only sample; None if it raises."""
    try:
        return _run(module, batch)[0]
    except Exception:
        return None


def _follows_the_export(exported: Any, batch: Batch, got: list[Any], want: list[Any]) -> bool:
    """Whether PyTorch's own run of its export is wrong, and in the same way."""
    sample, theirs = batch.samples[0], _reference(exported.module(), batch)
    if theirs is None or not comparison.fault(sample, theirs, want):
        return False
    return not comparison.fault(sample, got, theirs)


def _is_rounded_once(sample: Sample, got: list[Any], want: list[Any]) -> bool:
    """Whether a result for 16-bit floats is what eager gives in float32, rounded at the end.

    Eager rounds each step of a composite operator, and may be further from that than the tolerance.
    """
    if not any(tensor.dtype in comparison.HALVES for tensor in sample.tensors):
        return False
    batch = Batch([sample.widened(comparison.HALVES)]).eval()
    if (exact := _reference(batch, batch)) is None:
        return False
    pairs = zip(exact, want, strict=True)
    rounded = [x.to(like.dtype) if isinstance(x, torch.Tensor) else x for x, like in pairs]
    return not comparison.fault(sample, got, rounded)
