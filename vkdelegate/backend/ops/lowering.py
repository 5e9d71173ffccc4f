"""Runs the registry's lowerings: on one call to see if it is supported, or on a whole partition."""

import operator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from vkdelegate.backend.algorithms import codes
from vkdelegate.backend.ir import dtypes
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.graph import Graph, Result, Unsupported, require
from vkdelegate.backend.ir.kernel import Pointwise
from vkdelegate.backend.ir.tensor import Source, Tensor
from vkdelegate.backend.kernels import glsl
from vkdelegate.backend.ops.registry import IMPLIED, REGISTRY, why_absent
from vkdelegate.backend.targets import PORTABLE, Target
from vkdelegate.edge import constants, graphs, sizes
from vkdelegate.edge.dim_order import aten_form
from vkdelegate.edge.sizes import Ranges, Shape
from vkdelegate.edge.torch_private import pytree
from vkdelegate.errors import ExportError


def packs(node: Node, position: int) -> bool:
    entry = REGISTRY.get(node.target)
    return entry is not None and entry.packs == position


def _shape(value: torch.Tensor, ranges: Ranges) -> Shape:
    return tuple(sizes.ranged(size, ranges) for size in value.shape)


def _input(graph: Graph, node: Node, ranges: Ranges, position: int = -1) -> Any:
    value = node.meta["val"]
    if not isinstance(value, torch.Tensor):
        return sizes.ranged(value, ranges)
    shape = _shape(value, ranges)
    buffer = graph.buffer(value.dtype, sizes.product(shape), Role.INPUT, position=position)
    buffer.is_state = "state" in node.meta
    return Tensor.stored_in(buffer, shape, node.meta.get("dim_order"))


def _lower_call(graph: Graph, node: Node, values: dict[Node, Any], ranges: Ranges) -> Any:
    graph.label = f"{aten_form(node.target)} at {graphs.source_line(node, short=True)}"
    expected = node.meta["val"]
    several = not isinstance(expected, torch.Tensor)
    used = {user.args[1] for user in node.users} if several else {0}
    graph.results = [
        Result(_shape(value, ranges), value.dtype, number in used)
        for number, value in enumerate(pytree.tree_leaves(expected))
    ]
    if all(0 in result.shape for result in graph.results):
        empty = [graph.convert(0, result.dtype).expand(result.shape) for result in graph.results]
        return empty if several else empty[0]
    named = graphs.named_arguments(node)
    given = [value for name, value in named.items() if name not in IMPLIED]
    graph.traced = graphs.value_of(given)
    arguments = list(torch.fx.node.map_arg(given, values.__getitem__))
    if all(result.dtype is torch.bool for result in graph.results):
        # A test must see what has overflowed or vanished in 16 bits.
        arguments = [
            graph.convert(x, traced.dtype) if isinstance(x, Tensor) else x
            for x, traced in zip(arguments, graph.traced, strict=True)
        ]
    if layer := node.meta.get("quantized"):
        weights = codes.weights(graph, layer.weights, arguments[layer.position].shape, layer.order)
        arguments[layer.position] = (
            weights if packs(node, layer.position) else graph.resident(weights)
        )
    return REGISTRY[aten_form(node.target)].lower(graph, *arguments)


def refusal(node: Node, ranges: Ranges) -> str | None:
    """Lowers the call on its own, so that what is supported and what is lowered cannot differ."""
    leaves = pytree.tree_leaves((node.meta.get("val"), graphs.value_of(node.all_input_nodes)))
    for value in leaves:
        if isinstance(value, torch.Tensor) and value.dtype not in dtypes.ON_DEVICE:
            return f"{dtypes.name(value.dtype)} tensors stay on the host"
    if aten_form(node.target) not in REGISTRY:
        return why_absent(aten_form(node.target))
    if any(
        isinstance(argument, complex) for argument in pytree.tree_leaves((node.args, node.kwargs))
    ):
        return "it has a complex argument"
    if not all(isinstance(v, torch.Tensor) for v in pytree.tree_leaves(node.meta.get("val"))):
        return "one of its results is not a tensor"
    graph = Graph(PORTABLE)
    try:
        values = {n: _input(graph, n, ranges) for n in node.all_input_nodes}
        lowered = _lower_call(graph, node, values, ranges)
        pairs = zip(lowered if isinstance(lowered, list) else [lowered], graph.results, strict=True)
        results = []
        for result, expected in ((a, b) for a, b in pairs if b.used):
            require(result.dtype is expected.dtype, f"it is not lowered for {expected.declared}")
            graph.buffer(result.dtype, result.count, Role.OUTPUT)
            results.append(result)
        roots = [e for kernel in graph.kernels for e in kernel.expressions]
        for term in ex.walk(*roots, *(result.source.body for result in results)):
            if isinstance(term, ex.Op) and term.name != "check":
                dtype = term.operands[0].dtype
                require(glsl.spelling(term), f"it needs '{term.name}' on {dtype}")
    except Unsupported as reason:
        return str(reason)
    return None


def lower(program: ExportedProgram, target: Target) -> tuple[Graph, int]:
    """The kernels of a partition with prepack nodes, and the number of its inputs and outputs."""
    graph, ranges = Graph(target), program.range_constraints
    values: dict[Node, Any] = {}
    position = 0
    for node in program.graph.nodes:
        try:
            if (tensor := constants.constant_of(node)) is not None:
                half = node.meta.get("half")
                data = tensor if half is None else half
                values[node] = graph.constant(data, rounded=data is half)
            elif node.op == "placeholder":
                values[node] = _input(graph, node, ranges, position)
                position += isinstance(values[node], Tensor)
            elif node.op == "output":
                results = graphs.outputs(program.graph_module)
                for result, order in zip(results, node.meta["dim_orders"], strict=True):
                    graph.output(values[result], result.meta["val"].dtype, order, position)
                    position += 1
            else:
                values[node] = _lower_node(graph, node, values, ranges)
        except Unsupported as reason:
            raise ExportError(
                f"{graph.label} cannot be lowered for the target '{target.name}': {reason}; leave "
                "it on the host with skip_ops"
            ) from reason
    _gather_from_packed_weights(graph)
    return graph, position


def _gather_from_packed_weights(graph: Graph) -> None:
    """An embedding that is tied to a layer reads that one's weights, and needs no copy."""

    def moved(load: ex.Load) -> ex.Expr:
        find = load.buffer.copy_of and graph.repacked.get(load.buffer.copy_of)
        return find(load.index) if find and load.parts else load

    for number, kernel in enumerate(graph.kernels if graph.repacked else ()):
        if isinstance(kernel, Pointwise) and any(b.copy_of in graph.repacked for b in kernel.reads):
            graph.kernels[number] = kernel.rewritten(ex.Rewriter(on_load=moved))


def _lower_node(graph: Graph, node: Node, values: dict[Node, Any], ranges: Ranges) -> Any:
    if node.target is operator.getitem:
        result = values[node.all_input_nodes[0]][node.args[1]]
    else:
        count = len(graph.kernels)
        result = _lower_call(graph, node, values, ranges)
        if node.target is not constants.PREPACK:
            _note_operators(graph, count, [values[n] for n in node.all_input_nodes], result)
    if isinstance(result, Tensor):
        result = graph.shallow(result)
    if node.meta.get("may_round") and graph.target.packs_halves and result.dtype is torch.float32:
        result.source.may_round = not result.source.in_memory
    if len(node.users) > 1 and isinstance(result, Tensor):
        graph.share(result)
    return result


def _note_operators(graph: Graph, count: int, arguments: list[Any], result: Any) -> None:
    """Hands the call, and the lazy ones that it read, to its kernels (those from `count` on) and
    to its lazy results."""

    def sources(values: Any) -> list[Source]:
        return [x.source for x in pytree.tree_leaves(values) if isinstance(x, Tensor)]

    read = sources(arguments)
    operators = (*dict.fromkeys(name for source in read for name in source.operators), graph.label)
    made = [kernel for kernel in graph.kernels[count:] if not kernel.operators]
    for kernel in made:
        kernel.operators = operators
    for source in sources(result):
        if not source.in_memory and source not in read:
            source.operators = (graph.label,) if made else operators
