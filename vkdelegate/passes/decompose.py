"""Decomposes what a backend does not take whole, where that gets it onto the device."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import (
    constants,
    graphs,
    host,
    metadata,
    parts,
    recurrent,
    scalars,
    torch_private,
)
from vkdelegate.edge.delegate import NO_LOWERING
from vkdelegate.edge.dim_order import aten_form
from vkdelegate.edge.torch_private import OpOverload, pytree
from vkdelegate.passes.memory_format import MemoryFormatOpsPass
from vkdelegate.passes.spec_prop import assign_specs

Refusal = Callable[[Node], str | None]

_MAX_DEPTH = 6


def _rrelu_in_eval(
    x: torch.Tensor, noise: torch.Tensor, lower: float = 1 / 8, upper: float = 1 / 3, *_: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.nn.functional.leaky_relu(x, (lower + upper) / 2), noise.clone()


# These come before PyTorch's. No call that draws random numbers is decomposed.
_OWN: dict[Any, Callable[..., Any]] = {
    **recurrent.DECOMPOSITIONS,
    torch.ops.aten.rrelu_with_noise_functional.default: _rrelu_in_eval,
}


class _NotApplicable(Exception):
    """PyTorch's decomposition does not take these arguments."""


@contextlib.contextmanager
def _pytorch_may_refuse() -> Iterator[None]:
    """PyTorch has no one error for "not for these arguments". So this goes around its code alone:
    a fault in ours must not pass for an operator that the device cannot run."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise _NotApplicable(f"{type(error).__name__}: {reason}") from error


def decompose(graph_module: GraphModule, refusal: Refusal) -> None:
    """Sets each operator's `meta["refusal"]` to why it stays whole on the host, or to None.

    Needs specs.
    """
    decomposer = _Decomposer(refusal)
    for node in list(filter(host.is_operator, graphs.all_nodes(graph_module))):
        if obstacle := decomposer.obstacle(node, 0):
            part, reason = obstacle
            needs = "" if part is node else f"it needs {host.operator_of(part)}, and "
            node.meta["refusal"] = needs + reason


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
        key = self._keys.of_call(node), _used_results(node), depth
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
        except (_NotApplicable, torch_private.NewGuardError) as error:
            return f", and its decomposition fails here ({error})"
        if traced is None:
            return ""
        for part in list(filter(host.is_operator, graphs.all_nodes(traced))):
            if obstacle := self.obstacle(part, depth + 1):
                return obstacle
        return traced


def _used_results(node: Node) -> frozenset[Any] | None:
    several = parts.has_several_results(node)
    return frozenset(user.args[1] for user in node.users) if several else None


def _trace(node: Node) -> GraphModule | None:
    """The graph of a node's decomposition, with a placeholder per input node; or None."""
    if (
        not isinstance(node.target, OpOverload)
        or graphs.is_random(node)
        or scalars.new_symbols(node)
    ):
        return None
    operator = aten_form(node.target)
    function = _OWN.get(operator) or torch_private.decomposition_of(operator)
    if function is None:
        return None
    sources, used = node.all_input_nodes, _used_results(node)

    def run(*values: Any) -> Any:
        args, kwargs = parts.arguments(node, dict(zip(sources, values, strict=True)))
        kwargs.pop("dim_order", None)
        with contextlib.nullcontext() if operator in _OWN else _pytorch_may_refuse():
            result = function(*args, **kwargs)
        if result is NotImplemented:
            raise _NotApplicable("it is not implemented for these arguments")
        if used is None:
            return result
        return [each if number in used else None for number, each in enumerate(result)]

    # A decomposition that assumes something of a size would be wrong for other sizes.
    with torch_private.tracing(torch_private.fake_mode_of([node]), new_guards=False):
        traced = parts.trace(run, sources)
        if any(map(graphs.mutates, traced.graph.nodes)):
            with _pytorch_may_refuse():
                traced = parts.trace(torch.func.functionalize(traced), sources)
    nodes = traced.graph.nodes
    if any(graphs.mutates(n) or scalars.has_effect(n) or n.target in scalars.READS for n in nodes):
        return None
    constants.unlift(traced, {})
    graphs.erase_unused(traced.graph, keep=lambda _: False)
    MemoryFormatOpsPass()(traced)
    assign_specs(traced)
    return traced if _same_results(node, traced, used) else None


def _same_results(node: Node, traced: GraphModule, used: frozenset[Any] | None) -> bool:
    """A few decompositions answer in another dtype or shape than their operator."""

    def kinds(values: Any) -> list[Any]:
        return [
            (value.dtype, str(value.shape)) if isinstance(value, torch.Tensor) else None
            for value in pytree.tree_leaves(values)
        ]

    expected, given = kinds(node.meta["val"]), kinds(graphs.value_of(graphs.outputs(traced)))
    if used is None:
        return expected == given
    return len(expected) == len(given) and all(expected[i] == given[i] for i in used)
