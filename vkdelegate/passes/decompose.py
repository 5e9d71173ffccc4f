"""Decomposes what a backend does not take whole, where that gets it onto the device."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs, host, metadata, parts, recurrent, scalars, torch_private
from vkdelegate.edge.delegate import NO_LOWERING
from vkdelegate.edge.dim_order import aten_form
from vkdelegate.edge.spec import specs_of
from vkdelegate.edge.torch_private import OpOverload
from vkdelegate.errors import ExportError
from vkdelegate.passes import sizes_from_data, tracing
from vkdelegate.passes.decompositions.complex_numbers import cancel_complex_pairs
from vkdelegate.passes.decompositions.tables import decomposes, on_complex

Refusal = Callable[[Node], str | None]
# The user's decomposition of a call, if there is one.
Given = Callable[[Node], Callable[..., Any] | None]

_MAX_DEPTH = 6


@decomposes(".rrelu_with_noise_functional")
def _rrelu_in_eval(
    x: torch.Tensor, noise: torch.Tensor, lower: float, upper: float, *_: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.nn.functional.leaky_relu(x, (lower + upper) / 2), noise.clone()


decomposes.functions.update({str(op): each for op, each in recurrent.DECOMPOSITIONS.items()})


def decompose(graph_module: GraphModule, refusal: Refusal, given: Given = lambda _: None) -> None:
    """Sets each operator's `meta["refusal"]` to why it stays whole on the host, or to None.

    Needs specs.
    """
    for node in list(filter(host.is_operator, graphs.all_nodes(graph_module))):
        if function := given(node):
            _apply_given(node, function)
    decomposer = _Decomposer(refusal)
    for node in list(filter(host.is_operator, graphs.all_nodes(graph_module))):
        if obstacle := decomposer.obstacle(node, 0):
            part, reason = obstacle
            needs = "" if part is node else f"it needs {host.operator_of(part)}, and "
            node.meta["refusal"] = needs + reason
    cancel_complex_pairs(graph_module)


def _as_it_was_called(node: Node, function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*values: Any) -> Any:
        args, kwargs = parts.arguments(node, dict(zip(node.all_input_nodes, values, strict=True)))
        kwargs.pop("dim_order", None)
        with tracing.pytorch_may_refuse():
            return function(*args, **kwargs)

    return run


def _apply_given(node: Node, function: Callable[..., Any]) -> None:
    name = f"the decomposition of {host.operator_of(node)} ({graphs.source_line(node)})"
    if node.target is host.FUNCTIONALIZED:
        raise ExportError(f"{name} cannot be used, since the operator writes to its arguments")
    try:
        traced = tracing.trace_call(node, _as_it_was_called(node, function))
    except tracing.NotApplicable as error:
        raise ExportError(f"{name} cannot be traced: {error}") from error
    if not tracing.is_plain(traced):
        raise ExportError(f"{name} may not read a tensor's value, assert or draw random numbers")
    if not tracing.finish(traced, node):
        raise ExportError(f"{name} gives other dtypes or shapes than the operator does")
    parts.inline(node, traced)


# A call that the backend does not take, and why.
_Obstacle = tuple[Node, str]


class _Decomposer:
    def __init__(self, refusal: Refusal) -> None:
        self._refusal, self._keys = refusal, metadata.CallKeys()
        self._outcomes: dict[Hashable, GraphModule | _Obstacle | str] = {}

    def obstacle(self, node: Node, depth: int) -> _Obstacle | None:
        """Replaces the node by parts that the backend takes, or gives one that it does not."""
        reason = node.meta["refusal"] = self._refusal(node)
        if reason is None:
            return None
        if host.is_skipped(node) or depth == _MAX_DEPTH:
            return node, reason
        new = frozenset(scalars.new_symbols(node))
        key = self._keys.of_call(node), tracing.used_results(node), new, depth
        if key not in self._outcomes:
            self._outcomes[key] = self._outcome(node, depth)
        outcome = self._outcomes[key]
        if isinstance(outcome, GraphModule):
            parts.inline(node, outcome)
            return None
        if reason != NO_LOWERING:
            return node, reason
        return (node, reason + outcome) if isinstance(outcome, str) else outcome

    def _outcome(self, node: Node, depth: int) -> GraphModule | _Obstacle | str:
        """Parts that the backend all takes, one that it does not, or a remark on having none."""
        try:
            traced = _trace(node)
        except tracing.NotApplicable as error:
            return f", and its decomposition fails here ({error})"
        if traced is None or not tracing.finish(traced, node):
            return ""
        for part in list(filter(host.is_operator, graphs.all_nodes(traced))):
            if obstacle := self.obstacle(part, depth + 1):
                return obstacle
        return traced


def _trace(node: Node) -> GraphModule | None:
    """The graph of a node's decomposition, with a placeholder per input node; or None. Our own come
    before PyTorch's."""
    if not isinstance(node.target, OpOverload) or graphs.is_random(node):
        return None
    if sizes_from_data.is_sized_by_data(node):
        return sizes_from_data.trace(node)
    if scalars.new_symbols(node):
        return None
    operator = aten_form(node.target)
    is_complex = any(spec.dtype.is_complex for spec in specs_of([node, *node.all_input_nodes]))
    if own := (on_complex.find(operator) if is_complex else None) or decomposes.find(operator):
        # Most of ours are written for real numbers, and PyTorch refuses some steps on others.
        with tracing.pytorch_may_refuse() if is_complex else contextlib.nullcontext():
            traced = tracing.trace_call(node, lambda *x: own(*tracing.in_schema_order(node, x)))
    elif theirs := torch_private.decomposition_of(operator):
        traced = tracing.trace_call(node, _as_it_was_called(node, theirs))
    else:
        return None
    return traced if tracing.is_plain(traced) else None
