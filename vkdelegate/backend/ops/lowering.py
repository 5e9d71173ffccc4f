"""Runs the registry's lowerings: on one call to see if it is supported, or on a whole partition."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import Graph as FxGraph
from torch.fx import Node

from vkdelegate.backend.ir import dtypes
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.calls import Call, Catalog, Origin
from vkdelegate.backend.ir.graph import Graph, Result, Unsupported, require
from vkdelegate.backend.ir.tensor import Source, Tensor, dense_order
from vkdelegate.backend.ops.registry import IMPLIED, aten, entry_of, why_absent
from vkdelegate.edge import constants, graphs, sizes
from vkdelegate.edge.delegate import NO_LOWERING
from vkdelegate.edge.dim_order import DimOrder, aten_form
from vkdelegate.edge.sizes import Ranges, Shape
from vkdelegate.edge.spec import DEDICATED, TensorSpec, specs_of
from vkdelegate.edge.torch_private import pytree
from vkdelegate.moved import forward_names

forward_names(__name__)

_CONVOLUTIONS = [op.default for op in (aten.conv1d, aten.conv2d, aten.conv3d, aten.convolution)]


@dataclass(frozen=True)
class Lowered:
    """A partition as kernels that know no target."""

    calls: Sequence[Call]
    input_count: int  # of tensors
    output_count: int
    # What a run must check before it starts, and the message if that fails.
    assumptions: dict[Any, str]
    # The scratch that holds all of a node's result, and the order of its axes there.
    contents: Mapping[Buffer, tuple[Node, DimOrder]] = field(default_factory=dict)


def _described(node: Node) -> Any:
    """A tensor's spec, or a symbolic number."""
    return node.meta["spec"] or node.meta["val"]


def _as_real(spec: TensorSpec) -> TensorSpec:
    """A complex tensor is a real one with a last axis of 2."""
    if spec.dtype is not torch.complex64:
        return spec
    order = (*spec.dim_order, len(spec.shape))
    return replace(spec, dtype=torch.float32, shape=(*spec.shape, 2), dim_order=order)


class _Lowering:
    def __init__(self, ranges: Ranges, operand_type: torch.dtype = torch.float32) -> None:
        self.graph, self.values = Graph(operand_type=operand_type), dict[Node, Any]()
        self._ranges, self._shapes = ranges, dict[Shape, Shape]()
        self.input_count = 0

    def assume_pixels(self, nodes: Iterable[Node]) -> None:
        """A `Dim` may be 0 by default, but PyTorch convolves no image without pixels. Knowing that
        spares a guard on each load, which would hide the rows that it reaches."""
        for node in nodes:
            if aten_form(node.target) not in _CONVOLUTIONS:
                continue
            x, weight = (specs_of(each)[0] for each in node.args[:2])
            for size in map(sizes.expression, x.shape[2 - len(weight.shape) :]):
                if (
                    size in self._ranges
                    and (ends := sizes.ends(self._ranges[size]))[0] < 1 <= ends[1]
                ):
                    self.graph.label = str(node.target)
                    has_pixels = sizes.at_most(1, sizes.ranged(size, self._ranges))
                    self.graph.assume(has_pixels, "the input is smaller than the window")
                    self._ranges = {**self._ranges, size: sizes.value_range(1, ends[1])}

    def _shape(self, spec: TensorSpec) -> Shape:
        if spec.shape not in self._shapes:
            self._shapes[spec.shape] = tuple(sizes.ranged(n, self._ranges) for n in spec.shape)
        return self._shapes[spec.shape]

    def input(self, node: Node) -> Any:
        spec = _described(node)
        if not isinstance(spec, TensorSpec):
            return sizes.ranged(spec, self._ranges)
        spec = _as_real(spec)
        role = Role.STATE if spec.mem_obj_id == DEDICATED and not spec.const else Role.INPUT
        shape = self._shape(spec)
        buffer = self.graph.buffer(
            spec.dtype, sizes.product(shape), role, position=self.input_count
        )
        self.input_count += 1
        return Tensor.stored_in(buffer, shape, spec.dim_order)

    def call(self, node: Node) -> Any:
        graph, target = self.graph, aten_form(node.target)
        graph.label = f"{target} at {graphs.source_line(node, short=True)}"
        several = not isinstance(node.meta["spec"], TensorSpec)
        used = {user.args[1] for user in node.users} if several else {0}
        graph.results = [
            Result(self._shape(spec), spec.dtype, number in used, spec.mem_obj_id == DEDICATED)
            for number, spec in enumerate(map(_as_real, specs_of(node)))
        ]
        if all(0 in result.shape for result in graph.results if result.used):
            empty = [graph.convert(0, each.dtype).expand(each.shape) for each in graph.results]
            return empty if several else empty[0]
        named = graphs.named_arguments(node)
        given = [value for name, value in named.items() if name not in IMPLIED]
        graph.arguments = list(torch.fx.node.map_arg(given, _described))
        arguments = list(torch.fx.node.map_arg(given, self.values.__getitem__))
        if all(result.dtype is torch.bool for result in graph.results):
            # A test must see what has overflowed or vanished in 16 bits.
            arguments = [
                graph.convert(x, spec.dtype) if isinstance(x, Tensor) else x
                for x, spec in zip(arguments, graph.arguments, strict=True)
            ]
        entry = entry_of(target)
        assert entry
        return entry.lower(graph, *arguments)

    def node(self, node: Node) -> Any:
        graph = self.graph
        if node.target is operator.getitem:
            result = self.values[node.all_input_nodes[0]][node.args[1]]
        else:
            count = len(graph.kernels)
            result = self.call(node)
            graph.just_added = graph.kernels[count:]
            if aten_form(node.target).namespace != "vkdelegate":
                self._note_operators(count, [self.values[n] for n in node.all_input_nodes], result)
        if isinstance(result, Tensor):
            result = graph.shallow(result)
            if len(node.users) > 1:
                graph.share(result)
        return result

    def _note_operators(self, count: int, arguments: list[Any], result: Any) -> None:
        """Hands the call, and the lazy ones that it read, to its kernels (those from `count` on)
        and to its lazy results."""

        def sources(values: Sequence[Any]) -> list[Source]:
            return [x.source for x in values if isinstance(x, Tensor)]

        graph, read = self.graph, sources(arguments)
        earlier = dict.fromkeys(name for source in read for name in source.operators)
        origin = Origin(graph.label, (*earlier, graph.label))
        made = [n for n in range(count, len(graph.kernels)) if not graph.origins[n].operators]
        for number in made:
            graph.origins[number] = origin
        for source in sources(result if isinstance(result, list) else [result]):
            if not source.in_memory and source not in read:
                source.operators = (graph.label,) if made else origin.operators

    def contents(self) -> dict[Buffer, tuple[Node, DimOrder]]:
        found: dict[Buffer, tuple[Node, DimOrder]] = {}
        for node, x in self.values.items():
            if not isinstance(x, Tensor) or node.meta["spec"].dtype.is_complex:
                continue
            if isinstance(whole := x.source.body, ex.Load):
                buffer = self.graph.replacements.get(whole.buffer, whole.buffer)
                is_new = buffer.role is Role.SCRATCH and buffer not in found
                if is_new and x.count == buffer.count and (order := dense_order(x)) is not None:
                    found[buffer] = node, order
        return found

    def finished(self, catalog: Catalog, output_count: int) -> Lowered:
        graph = self.graph
        pairs = zip(graph.kernels, graph.origins, strict=True)
        calls = [catalog.call(kernel, origin, graph.replacements) for kernel, origin in pairs]
        return Lowered(calls, self.input_count, output_count, graph.assumptions)


def _gives_nothing(node: Node) -> bool:
    specs = specs_of(node)
    return bool(specs) and all(0 in spec.shape for spec in specs) and not graphs.is_random(node)


def _require_a_lowering(node: Node) -> None:
    entry = entry_of(target := aten_form(node.target))
    for spec in specs_of([node, *node.all_input_nodes]):
        if spec.dtype is torch.complex64:
            require(entry and entry.takes_complex, NO_LOWERING)
        elif spec.dtype not in dtypes.ON_DEVICE:
            raise Unsupported(f"{dtypes.name(spec.dtype)} tensors stay on the host")
    if entry is None and not (target.namespace == "aten" and _gives_nothing(node)):
        raise Unsupported(why_absent(target))
    arguments = pytree.tree_leaves((node.args, node.kwargs))
    require(not any(isinstance(each, complex) for each in arguments), "it has a complex argument")
    results = pytree.tree_leaves(node.meta["spec"])
    require(
        all(isinstance(each, TensorSpec) for each in results), "one of its results is not a tensor"
    )


def lower_alone(node: Node, ranges: Ranges, catalog: Catalog) -> Lowered:
    """One call as a partition of its own. It raises `Unsupported`, with the reason, for a call that
    must stay on the host; so what is supported and what is lowered cannot differ."""
    _require_a_lowering(node)
    lowering = _Lowering(ranges)
    lowering.assume_pixels([node])
    lowering.values = {source: lowering.input(source) for source in node.all_input_nodes}
    graph, lowered = lowering.graph, lowering.call(node)
    pairs = zip(lowered if isinstance(lowered, list) else [lowered], graph.results, strict=True)
    used = [(result, expected) for result, expected in pairs if expected.used]
    for position, (result, expected) in enumerate(used, lowering.input_count):
        require(result.dtype is expected.dtype, f"it is not lowered for {expected.declared}")
        graph.output(result, result.dtype, range(result.rank), position)
    for term in ex.walk(*(each for kernel in graph.kernels for each in kernel.expressions)):
        if isinstance(term, ex.Op):
            name, dtype = term.operation.name.lower(), term.operands[0].dtype
            require(term.operation.takes(dtype), f"it needs '{name}' on {dtype}")
    return lowering.finished(catalog, len(used))


def lower(
    partition: FxGraph, ranges: Ranges, catalog: Catalog, operand_type: torch.dtype = torch.float32
) -> Lowered:
    """For a graph with specs and prepack nodes. `operand_type` is as in `Graph`."""
    lowering = _Lowering(ranges, operand_type)
    graph, values = lowering.graph, lowering.values
    *nodes, output = partition.nodes
    lowering.assume_pixels(nodes)
    try:
        for node in nodes:
            if node.op != "placeholder" and node.target is not constants.stored:
                values[node] = lowering.node(node)
            elif any(spec.const for spec in specs_of(node)):
                values[node] = graph.constant(node.meta["constant"])
            else:
                values[node] = lowering.input(node)
        results = zip(output.args[0], map(_as_real, specs_of(output)), strict=True)
        for position, (result, spec) in enumerate(results, lowering.input_count):
            graph.output(values[result], spec.dtype, spec.dim_order, position)
    except Unsupported as reason:
        reason.label = graph.label
        raise
    return replace(lowering.finished(catalog, len(specs_of(output))), contents=lowering.contents())
