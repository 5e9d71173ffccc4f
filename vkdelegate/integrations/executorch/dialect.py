"""From ExecuTorch's Edge dialect back to ATen's operators."""

from typing import Any

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs
from vkdelegate.edge.dim_order import WITH_DIM_ORDER
from vkdelegate.edge.torch_private import OpOverload

aten = torch.ops.aten

_BY_NAME = {
    "dim_order_ops._to_dim_order_copy.default": WITH_DIM_ORDER[aten._to_copy.default],
    "dim_order_ops._clone_dim_order.default": WITH_DIM_ORDER[aten.clone.default],
    "dim_order_ops._empty_dim_order.default": WITH_DIM_ORDER[aten.empty.memory_format],
    # What it reads was a dense copy, and may now be a view.
    "aten.view_copy.default": aten.reshape.default,
}


def aten_operator(target: Any) -> Any:
    """The Edge dialect copies where ATen has a view, which costs the device nothing."""
    operator = target._op if isinstance(target, EdgeOpOverload) else target
    if not isinstance(operator, OpOverload) or str(operator) in _BY_NAME:
        return _BY_NAME.get(str(operator), operator)
    space, name, overload = str(operator).split(".")
    if space == "aten" and name.endswith("_copy"):
        view = getattr(getattr(aten, name.removesuffix("_copy"), None), overload, None)
        return view if view is not None and view.is_view else operator
    return operator


def as_aten(graph_module: GraphModule) -> GraphModule:
    """A copy, with ATen's operators for the Edge dialect's."""
    copy = graphs.copy_module(graph_module)
    for node in graphs.all_nodes(copy):
        if node.op == "call_function":
            node.target = aten_operator(node.target)
        if node.target is WITH_DIM_ORDER[aten.clone.default]:
            node.kwargs = {"dim_order": node.kwargs.get("dim_order")}
    return copy


def originals_of(copy: GraphModule, original: GraphModule) -> dict[Node, Node]:
    """For each node of a fresh copy, nested ones included, the node that it is the copy of."""
    ours, theirs = ([n for n in m.graph.nodes if n.op != "get_attr"] for m in (copy, original))
    found = dict(zip(ours, theirs, strict=True))
    for node, source in zip(ours, theirs, strict=True):
        for new, old in zip(node.args, source.args, strict=True):
            inner = graphs.submodule(old) if getattr(old, "op", None) == "get_attr" else None
            if isinstance(inner, GraphModule):
                found |= originals_of(graphs.submodule(new), inner)
    return found
