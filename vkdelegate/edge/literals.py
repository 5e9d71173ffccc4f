"""Carries the tensor literals of nested graphs through functionalization, which fails on them.

`torch.export` lifts a literal to an input only in the outermost graph. In a branch or a loop it
stays an attribute, so a call that gives a tensor of its kind stands in for it meanwhile.
"""

import torch
from torch.fx import GraphModule

from vkdelegate.edge import graphs
from vkdelegate.edge.dim_order import library

library.define(
    "literal(int number, int[] shape, int[] strides, ScalarType dtype, Device device) -> Tensor"
)
torch.library.register_fake(
    "vkdelegate::literal",
    lambda _, shape, strides, dtype, device: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    ),
    lib=library,
)
_LITERAL = torch.ops.vkdelegate.literal.default


def hide(graph_module: GraphModule) -> list[torch.Tensor]:
    """Replaces the literals in the result of `graphs.copy_module`, and returns them."""
    hidden: list[torch.Tensor] = []
    for module in list(graphs.nested_modules(graph_module))[1:]:
        for node in module.graph.find_nodes(op="get_attr"):
            if isinstance(tensor := graphs.submodule(node), torch.Tensor):
                kind = list(tensor.shape), list(tensor.stride()), tensor.dtype, tensor.device
                node.replace_all_uses_with(
                    graphs.insert(node, _LITERAL, (len(hidden), *kind), node)
                )
                module.graph.erase_node(node)
                delattr(module, node.target)
                hidden.append(tensor)
    return hidden


def restore(graph_module: GraphModule, hidden: list[torch.Tensor]) -> None:
    for module in graphs.nested_modules(graph_module):
        for node in module.graph.find_nodes(op="call_function", target=_LITERAL):
            module.register_buffer(node.name, hidden[node.args[0]])
            with module.graph.inserting_before(node):
                attribute = module.graph.get_attr(node.name)
            node.replace_all_uses_with(attribute, propagate_meta=True)
            module.graph.erase_node(node)
