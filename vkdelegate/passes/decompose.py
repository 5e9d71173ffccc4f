"""Decomposes what a backend does not take whole, where that gets it onto the device."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from vkdelegate.edge import constants, graphs, host, recurrent, scalars, torch_private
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

    Needs specs. Nested graphs are not entered.
    """
    for node in list(filter(host.is_operator, graph_module.graph.nodes)):
        if obstacle := _obstacle(node, refusal, 0):
            part, reason = obstacle
            needs = "" if part is node else f"it needs {host.operator_of(part)}, and "
            node.meta["refusal"] = needs + reason


def _obstacle(node: Node, refusal: Refusal, depth: int) -> tuple[Node, str] | None:
    """Replaces the node by parts that the backend takes; or gives the first that it does not."""
    reason = node.meta["refusal"] = refusal(node)
    if reason is None:
        return None
    try:
        parts = None if host.is_skipped(node) or depth == _MAX_DEPTH else _trace(node)
    except (_NotApplicable, torch_private.NewGuardError) as error:
        detail = f", and its decomposition fails here ({error})"
        return node, reason + (detail if reason == NO_LOWERING else "")
    if parts is None:
        return node, reason
    for part in list(filter(host.is_operator, graphs.all_nodes(parts))):
        if obstacle := _obstacle(part, refusal, depth + 1):
            return obstacle if reason == NO_LOWERING else (node, reason)
    _inline(node, parts)
    return None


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
    sources = node.all_input_nodes
    several = isinstance(node.meta["val"], tuple | list)
    used = {user.args[1] for user in node.users} if several else None

    def run(*values: Any) -> Any:
        given = dict(zip(sources, values, strict=True))
        args, kwargs = pytree.tree_map_only(
            Node, given.__getitem__, _plain((node.args, node.kwargs))
        )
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
        # Tracing tells tensors apart by identity, and two nodes may have the same fake one.
        examples = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, graphs.value_of(sources))
        parts: GraphModule = make_fx(run)(*examples)
        if any(map(graphs.mutates, parts.graph.nodes)):
            with _pytorch_may_refuse():
                parts = make_fx(torch.func.functionalize(parts))(*examples)
    nodes = parts.graph.nodes
    if any(graphs.mutates(n) or scalars.has_effect(n) or n.target in scalars.READS for n in nodes):
        return None
    constants.unlift(parts, {})
    graphs.erase_unused(parts.graph, keep=lambda _: False)
    MemoryFormatOpsPass()(parts)
    assign_specs(parts)
    return parts if _same_results(node, parts, used) else None


def _plain(argument: Any) -> Any:
    """With lists that a decomposition may change, which a node's are not."""
    if isinstance(argument, dict):
        return {key: _plain(value) for key, value in argument.items()}
    return list(map(_plain, argument)) if isinstance(argument, tuple | list) else argument


def _same_results(node: Node, parts: GraphModule, used: set[Any] | None) -> bool:
    """A few decompositions answer in another dtype or shape than their operator."""

    def kinds(values: Any) -> list[Any]:
        return [
            (value.dtype, str(value.shape)) if isinstance(value, torch.Tensor) else None
            for value in pytree.tree_leaves(values)
        ]

    expected, given = kinds(node.meta["val"]), kinds(graphs.value_of(graphs.outputs(parts)))
    if used is None:
        return expected == given
    return len(expected) == len(given) and all(expected[i] == given[i] for i in used)


def _inline(node: Node, parts: GraphModule) -> None:
    graph = node.graph
    for part in graphs.all_nodes(parts):
        part.meta["stack_trace"] = node.meta.get("stack_trace")
    copies = dict(zip(graphs.placeholders(parts), node.all_input_nodes, strict=True))
    with graph.inserting_before(node):
        for part in parts.graph.nodes:
            if part.op == "get_attr":
                copies[part] = graphs.add_nested(graph, graphs.submodule(part))
            elif part.op == "call_function":
                copies[part] = graph.node_copy(part, copies.__getitem__)
    results = [copies.get(result) for result in graphs.outputs(parts)]
    several = isinstance(node.meta["val"], tuple | list)
    for old in list(node.users) if several else [node]:
        new = results[old.args[1] if several else 0]  # type: ignore[index]
        assert new is not None
        if new not in node.all_input_nodes:
            # With the strides that eager gives.
            new.meta["val"], new.meta["spec"] = old.meta["val"], old.meta["spec"]
            if "dim_order" in new.kwargs:
                new.update_kwarg("dim_order", list(old.meta["spec"].dim_order))
        old.replace_all_uses_with(new)
        graph.erase_node(old)
    if several:
        graph.erase_node(node)
