"""Traces a function that stands for one call, into a graph that can take the call's place."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import constants, graphs, parts, scalars, sizes, torch_private
from vkdelegate.edge.primitives import UNLESS
from vkdelegate.edge.torch_private import pytree
from vkdelegate.passes.memory_format import MemoryFormatOpsPass
from vkdelegate.passes.spec_prop import assign_specs


class NotApplicable(Exception):
    """A decomposition does not take these arguments."""


@contextlib.contextmanager
def pytorch_may_refuse() -> Iterator[None]:
    """PyTorch has no one error for "not for these arguments". So this goes around its code alone:
    a fault in ours must not pass for an operator that the device cannot run."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise NotApplicable(f"{type(error).__name__}: {reason}") from error


def used_results(node: Node) -> frozenset[Any] | None:
    several = parts.has_several_results(node)
    return frozenset(parts.taken_results(node).values()) if several else None


def in_schema_order(node: Node, values: Sequence[Any]) -> list[Any]:
    """All the arguments of a call, with these values for its input nodes."""
    given = dict(zip(node.all_input_nodes, values, strict=True))
    named = torch.fx.node.map_arg(graphs.named_arguments(node), given.__getitem__)
    return [
        None if name == "dim_order" else list(value) if isinstance(value, list) else value
        for name, value in named.items()
    ]


def trace_call(node: Node, function: Callable[..., Any], more: Sequence[Any] = ()) -> GraphModule:
    """`function` takes the values of the node's input nodes and then `more`, which are fake. Its
    results that the node's users do not take are dropped."""
    used = used_results(node)
    failures: list[tuple[torch.Tensor, str]] = []

    def note_failure(info: torch.Tensor, name: str, **_: Any) -> None:
        failures.append((info != 0, "NotPositiveDefinite" if "cholesky" in name else "Singular"))

    def run(*values: Any) -> Any:
        result = function(*values)
        if result is NotImplemented:
            raise NotApplicable("it is not implemented for these arguments")
        results = [result] if used is None else pytree.tree_leaves(result)
        for failure in failures:
            results = [x if x is None else UNLESS(x, *failure) for x in results]
        return [x if used is None or n in used else None for n, x in enumerate(results)]

    values = [*graphs.value_of(node.all_input_nodes), *more]
    checks = {torch.ops.aten._linalg_check_errors.default: note_failure}
    try:
        # A decomposition that assumes something of a size would be wrong for other sizes.
        with torch_private.tracing(torch_private.fake_mode_of([node]), new_guards=False):
            traced = parts.trace_values(run, values, decomposition_table=checks)
            if any(map(graphs.mutates, traced.graph.nodes)):
                with pytorch_may_refuse():
                    traced = parts.trace_values(torch.func.functionalize(traced), values)
    except (torch_private.NewGuardError, torch_private.DataDependentError) as error:
        raise NotApplicable(str(error).partition("\n")[0]) from error
    return traced


def is_plain(traced: GraphModule, may_draw: bool = False) -> bool:
    """Whether it only computes its results."""
    return not any(
        graphs.mutates(node)
        or node.target in scalars.READS
        or (scalars.has_effect(node) and not (may_draw and graphs.is_random(node)))
        for node in traced.graph.nodes
    )


def finish(traced: GraphModule, node: Node) -> bool:
    """Brings a traced graph into the form of an edge graph, and says whether it has the node's
    results. A few decompositions answer in another dtype or shape than their operator."""
    constants.unlift(traced, {})
    graphs.erase_unused(traced.graph, keep=lambda each: each.target in scalars.READS)
    MemoryFormatOpsPass()(traced)
    assign_specs(traced)

    def kinds(values: Any) -> list[Any]:
        return [
            (value.dtype, [str(sizes.normal(n)) for n in sizes.shape_of(value)])
            if isinstance(value, torch.Tensor)
            else None
            for value in pytree.tree_leaves(values)
        ]

    expected, given = kinds(node.meta["val"]), kinds(graphs.value_of(graphs.outputs(traced)))
    if (used := used_results(node)) is None:
        return expected == given
    return len(expected) == len(given) and all(expected[i] == given[i] for i in used)
