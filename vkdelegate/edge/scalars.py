"""Nodes that compute or check plain numbers. The runtime evaluates them; they are no operators."""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs, sizes, torch_private
from vkdelegate.edge.dim_order import library
from vkdelegate.moved import forward_names

forward_names(__name__)

aten = torch.ops.aten


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


# An assertion that PyTorch learns nothing from. It would reword one of its own, and narrow the
# ranges of its symbols as if no size could be 1.
library.define("require(Scalar condition, str message) -> ()")
library.impl("require", _require, "CompositeExplicitAutograd")
torch.library.register_fake("vkdelegate::require", lambda *_: None, lib=library)
REQUIRE = torch.fx.node.has_side_effect(torch.ops.vkdelegate.require.default)

READS = (aten.item.default, aten._local_scalar_dense.default)
ASSERTIONS = (
    aten._assert_scalar.default,
    aten._assert_async.msg,
    aten._assert_async.default,
    REQUIRE,
)
# What these say is in the program's ranges and assertions too, or is checked at its inputs.
REDUNDANT = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)


def symbolic(*definers: Any) -> Any:
    """The target of a node whose value is the expression in its `meta["val"]`.

    Its arguments are the nodes that give the expression's symbols their values.
    """
    raise NotImplementedError("a symbolic number is evaluated by the runtime")


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*sizes.SYMBOLIC, int, float))


def new_symbols(node: Node) -> set[Any]:
    """The symbols in a node's result that only running it can tell."""
    if not (found := sizes.symbols_of(node.meta.get("val"))):
        return found
    return found - sizes.symbols_of([source.meta.get("val") for source in node.all_input_nodes])


def is_checked_read(node: Node) -> bool:
    """Whether it reads a number that the model then asserts to be a constant. Tracing takes that
    constant for granted, and so leaves the assertions nothing to test."""
    value = node.meta.get("val")
    is_symbolic = node.target in READS and isinstance(value, sizes.SYMBOLIC)
    return is_symbolic and not sizes.symbols_of(value) and torch_private.was_unknown(value)


def is_arithmetic(node: Node) -> bool:
    """Whether the node gives a number that follows from sizes and other numbers."""
    if node.op != "call_function" or not is_number(node):
        return False
    if is_checked_read(node):
        return False
    if node.target in READS or node.target is operator.getitem:
        return not sizes.symbols_of(node.meta["val"])
    return node.target is symbolic or not new_symbols(node)


def detach_numbers(graph_module: GraphModule) -> None:
    """Replaces size arithmetic by `symbolic` nodes, so that no size keeps a tensor alive."""
    graph = graph_module.graph
    definers: dict[Any, Node | None] = {}
    for node in list(graph.nodes):
        if node.target in REDUNDANT:
            graph.erase_node(node)
        elif is_arithmetic(node):
            symbols = sorted(sizes.symbols_of(node.meta["val"]), key=str)
            node.target, node.kwargs = symbolic, {}
            node.args = tuple({definers[s]: None for s in symbols if definers.get(s)})
            if not symbols:
                graphs.replace_with_value(node, sizes.expression(node.meta["val"]))
        else:
            for symbol in sizes.symbols_of(node.meta.get("val")) - definers.keys():
                definers[symbol] = None if node.op == "placeholder" else node


def has_effect(node: Node) -> bool:
    """Whether a node must run even if nothing uses it."""
    attributes = [graphs.submodule(n) for n in node.all_input_nodes if n.op == "get_attr"]
    nested = [each for each in attributes if isinstance(each, GraphModule)]
    return (
        node.target in ASSERTIONS
        or is_checked_read(node)
        or graphs.is_random(node)
        or any(map(has_effect, (n for module in nested for n in module.graph.nodes)))
    )
