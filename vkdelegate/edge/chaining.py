"""Makes one method of two, so that the result of the first never leaves the device."""

import dataclasses

from torch.fx import Node

from vkdelegate.edge import graphs, ports, signature
from vkdelegate.edge.method import Method
from vkdelegate.edge.spec import TensorSpec


def chain(first: Method, second: Method) -> Method:
    """The one result of `first` becomes the first input of `second`, which has fixed sizes, no
    state and no control flow. The method takes the inputs of `first`, and then the others."""
    module = graphs.copy_module(first.graph_module)
    graph, output = module.graph, module.graph.output_node()
    result, *updates = graphs.outputs(module)
    joint, *others = graphs.placeholders(second.graph_module)
    copies: dict[Node, Node] = {joint: result}
    specs: dict[TensorSpec, TensorSpec] = {}
    body = next(node for node in graph.nodes if node.op != "placeholder")
    for node in second.graph_module.graph.nodes:
        if node is not joint and node.op != "output":
            with graph.inserting_before(body if node.op == "placeholder" else output):
                copies[node] = graphs.copy_node(graph, node, copies.__getitem__, specs)
    results = [copies[node] for node in graphs.outputs(second.graph_module)]
    output.args = ((*results, *updates),)
    own = module.meta["ports"]
    names = [ports.input_names(second.graph_module)[node] for node in others]
    module.meta["ports"] = dataclasses.replace(own, inputs=(*own.inputs, *names))
    inputs = {name: graphs.value_of(node) for node, name in ports.input_names(module).items()}
    described = signature.flat_signature(inputs, graphs.value_of(results))
    described |= {"result": second.signature["result"], "mutated_inputs": []}
    return dataclasses.replace(first, graph_module=module, signature=described)
