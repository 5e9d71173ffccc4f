"""Leaves the views at the end of a graph to PyTorch.

Code after a graph break may rely on their strides, or write through them.
"""

import torch
from torch.fx import Graph, GraphModule, Node

from vkdelegate.edge import graphs


def split_off_views(whole: GraphModule) -> tuple[GraphModule, GraphModule]:
    """The rest of the graph; and the views, which take its inputs and then its outputs."""
    output = whole.graph.output_node()
    inputs, views, roots = graphs.placeholders(whole), set[Node](), dict[Node, None]()
    pending = list(output.all_input_nodes)
    while pending:
        if (node := pending.pop()) in views or node.op == "placeholder":
            continue
        if graphs.is_view(node):
            views.add(node)
            pending += node.all_input_nodes
        else:
            roots[node] = None

    tail = Graph()
    copies = {node: tail.placeholder(node.name) for node in (*inputs, *roots)}
    for node in filter(views.__contains__, whole.graph.nodes):
        copies[node] = tail.node_copy(node, copies.__getitem__)
    tail.output(torch.fx.node.map_arg(output.args[0], copies.__getitem__))

    output.args = (tuple(roots),)
    graphs.erase_unused(whole.graph, keep=lambda node: node not in views)
    return whole, GraphModule({}, tail)
