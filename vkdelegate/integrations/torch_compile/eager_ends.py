"""The ends of a graph that are left to PyTorch: floats at its start, and views at its end."""

import torch
from torch.fx import Graph, GraphModule, Node

from vkdelegate.edge import graphs, scalars


def split_off_floats(whole: GraphModule) -> GraphModule:
    """Removes the work on float64 scalars, which is how TorchDynamo passes a float that may vary.

    The result takes the graph's inputs, and gives those that it now has after them.
    """
    inputs, head = graphs.placeholders(whole), Graph()
    copies = {node: head.placeholder(node.name) for node in inputs}
    known = set(filter(_is_float64_scalar, inputs))
    for node in whole.graph.nodes:
        sources = node.all_input_nodes
        is_scalar = getattr(node.meta.get("val"), "shape", None) == ()
        touches = any(map(_is_float64_scalar, (node, *sources))) and not scalars.has_effect(node)
        if node.op == "call_function" and is_scalar and touches and known.issuperset(sources):
            known.add(node)
            copies[node] = head.node_copy(node, copies.__getitem__)
    moved = [node for node in copies if node.op != "placeholder"]
    passed = [node for node in moved if not known.issuperset(node.users)]
    head.output(tuple(copies[node] for node in passed))
    first_call = next(node for node in whole.graph.nodes if node.op != "placeholder")
    for node in passed:
        with whole.graph.inserting_before(first_call):
            node.replace_all_uses_with(whole.graph.placeholder(node.name), propagate_meta=True)
    graphs.erase_unused(whole.graph, keep=lambda node: node not in known)
    return GraphModule({}, head)


def _is_float64_scalar(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.dtype is torch.float64 and not value.dim()


def split_off_views(whole: GraphModule) -> GraphModule:
    """Removes the last views: code after a graph break may rely on their strides, or write through
    them. The result takes the graph's inputs and then its new outputs, and gives the old ones."""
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
    return GraphModule({}, tail)
