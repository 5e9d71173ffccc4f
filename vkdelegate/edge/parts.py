"""Traces what one call is made of, and puts those parts in its place."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from vkdelegate.edge import graphs, torch_private
from vkdelegate.edge.spec import TensorSpec
from vkdelegate.edge.torch_private import pytree

# Where in the model a node comes from.
ORIGIN = ("stack_trace", "nn_module_stack")


def trace(function: Callable[..., Any], sources: Sequence[Node], **options: bool) -> GraphModule:
    """The graph of a function of the sources' fake values. It needs `torch_private.tracing`."""
    return trace_values(function, graphs.value_of(list(sources)), **options)


def trace_values(
    function: Callable[..., Any], values: Sequence[Any], **options: Any
) -> GraphModule:
    # Tracing tells tensors apart by identity, and two nodes may have the same fake one.
    values = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, values)
    with torch_private.lazy_modules():
        traced: GraphModule = make_fx(lambda *given: function(*given), **options)(*values)
    return traced


def arguments(node: Node, values: Mapping[Node, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Those of a call, in lists that the callee may change, which a node's are not."""

    def plain(argument: Any) -> Any:
        if isinstance(argument, dict):
            return {key: plain(value) for key, value in argument.items()}
        if isinstance(argument, tuple | list):
            return (list if isinstance(argument, list) else tuple)(map(plain, argument))
        return argument

    args, kwargs = plain(torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__))
    return list(args), kwargs


def has_several_results(node: Node) -> bool:
    return isinstance(node.meta.get("val"), tuple | list)


def splice(graph: Graph, parts: GraphModule, inputs: Sequence[Any], like: Node | None) -> list[Any]:
    """Copies the parts to where the graph inserts, and gives their results.

    The copies take the source line of `like`, if that is given.
    """
    origin = {key: like.meta[key] for key in ORIGIN if key in like.meta} if like else {}
    copies = dict(zip(graphs.placeholders(parts), inputs, strict=True))
    specs: dict[TensorSpec, TensorSpec] = {}
    for part in parts.graph.nodes:
        if part.op == "get_attr":
            attribute = graphs.submodule(part)
            if isinstance(attribute, GraphModule):
                attribute = graphs.copy_module(attribute)
                for inner in graphs.all_nodes(attribute):
                    inner.meta.update(origin)
            copies[part] = graphs.add_attribute(graph, attribute)
            copies[part].meta.update(part.meta)
        elif part.op == "call_function":
            copies[part] = graphs.copy_node(graph, part, copies.__getitem__, specs)
            copies[part].meta.update(origin)
    return list(torch.fx.node.map_arg(graphs.outputs(parts), copies.__getitem__))


def taken_results(node: Node) -> dict[Node, int]:
    """The nodes that stand for a call's single results, each with its place among all of those."""
    if not has_several_results(node):
        return {node: 0} if node.users else {}
    found: dict[Node, int] = {}
    for user in (each for each in node.users if each.target is operator.getitem):
        index: Any = user.args[1]
        before = len(pytree.tree_leaves(node.meta["val"][:index]))
        inner = taken_results(user) if has_several_results(user) else {user: 0}
        found |= {each: before + place for each, place in inner.items()}
    return found


def replace(node: Node, results: Sequence[Any]) -> None:
    """Gives the users of a call these flat results in place of its own, and erases it."""
    taken = taken_results(node)
    for old, place in taken.items():
        if isinstance(new := results[place], Node):
            old.replace_all_uses_with(new)
            old.graph.erase_node(old)
        else:
            graphs.replace_with_value(old, new)
    if node not in taken:
        for old in list(node.users):
            old.args = ()  # a list that nothing takes from, or a size, which finds its source again
            if old.target is operator.getitem:
                old.graph.erase_node(old)
        node.graph.erase_node(node)


def inline(node: Node, parts: GraphModule, more: Sequence[Node] = ()) -> None:
    """Replaces a call by parts that have a placeholder for each of its input nodes, and for `more`.

    The results keep the call's fake values and specs, and so the strides that eager gives.
    """
    with node.graph.inserting_before(node):
        results = splice(node.graph, parts, [*node.all_input_nodes, *more], like=node)
    for old, place in taken_results(node).items():
        if isinstance(new := results[place], Node) and new not in node.all_input_nodes:
            new.meta.update({key: old.meta[key] for key in ("val", "spec") if key in old.meta})
            if "dim_order" in new.kwargs:
                new.update_kwarg("dim_order", list(old.meta["spec"].dim_order))
    replace(node, results)
