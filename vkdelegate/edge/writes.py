"""Replaces the calls that write in place, in a flat graph whose views are all declared.

A write gives a new value to the tensor that owns the memory, its root. Each view of that root is
then taken again from the new value, where it is next used.
"""

import contextlib
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from vkdelegate.edge import graphs, metadata, parts, scalars, sizes, torch_private
from vkdelegate.edge.torch_private import OpOverload, pytree

aten = torch.ops.aten


class NeedsRetrace(Exception):
    """Only tracing the whole program again makes it functional."""


@contextlib.contextmanager
def tracing_may_fail(node: Node) -> Iterator[None]:
    """PyTorch has no one error for that. If the fault is the model's, the retrace reports it."""
    try:
        yield
    except Exception as error:
        raise NeedsRetrace(f"'{node.name}' cannot be traced alone: {error}") from error


def remove_writes(graph_module: GraphModule) -> dict[int, Node]:
    """Gives the last value of each placeholder that is written, by its position.

    It needs `torch_private.tracing`.
    """
    if not any(map(graphs.mutates, graph_module.graph.nodes)):
        return {}
    rewriter = _Rewriter(graph_module)
    written = rewriter.run()
    graph_module.graph = rewriter.new
    return written


def _base(node: Node) -> Node | None:
    """The node whose memory this one's result has. A call that writes gives what it wrote to."""
    return node.all_input_nodes[0] if graphs.is_view(node) or graphs.mutates(node) else None


def _storages(values: Any) -> set[int]:
    tensors = [x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]
    return {id(tensor.untyped_storage()) for tensor in tensors}


def _call(node: Node, values: dict[Node, Any]) -> Any:
    args, kwargs = parts.arguments(node, values)
    return node.target(*args, **kwargs)  # type: ignore[operator]


class _Rewriter:
    def __init__(self, graph_module: GraphModule) -> None:
        self.new = Graph()
        self._module, self._keys = graph_module, metadata.CallKeys()
        self._roots: dict[Node, Node] = {}
        for node in graph_module.graph.nodes:
            self._roots[node] = self._roots[base] if (base := _base(node)) else node
        # By root, the node in the new graph that has the present value of each of its aliases.
        self._values: dict[Node, dict[Node, Node]] = defaultdict(dict)
        self._updates: dict[Hashable, GraphModule] = {}

    def run(self) -> dict[int, Node]:
        self._require_declared_aliases()
        changed = set()
        for node in self._module.graph.nodes:
            if not graphs.mutates(node):
                self._current(node)
                continue
            root = self._roots[node]
            if (value := self._after(node, root)) is not self._current(root):
                self._values[root] = {root: value}
                changed.add(root)
        inputs = enumerate(graphs.placeholders(self._module))
        return {at: _uncopied(self._current(node)) for at, node in inputs if node in changed}

    def _current(self, node: Node) -> Node:
        values, stale = self._values[self._roots[node]], [node]
        while stale[-1] not in values and (base := _base(stale[-1])):
            stale.append(base)
        for each in reversed(stale):
            if graphs.mutates(each):
                values[each] = values[each.all_input_nodes[0]]
            elif each not in values:
                values[each] = self.new.node_copy(each, self._current)
        return values[node]

    def _require_declared_aliases(self) -> None:
        """Some operators, such as `einsum`, may give a view though their schema does not say so."""
        nodes = list(self._module.graph.nodes)
        written = {self._roots[node] for node in nodes if graphs.mutates(node)}
        fresh: set[Hashable] = set()
        for node in nodes:
            item = node.target is operator.getitem
            call = node.all_input_nodes[0] if item else node
            near = any(self._roots[each] in written for each in (node, *call.all_input_nodes))
            if near and "as_strided" in str(call.target):
                raise NeedsRetrace(f"'{call.name}' reads the storage of a written tensor")
            if (
                not near
                or _base(call)
                or _is_reshaped_copy(call)
                or not isinstance(call.target, OpOverload)
            ):
                continue
            if _storages(call.meta.get("val")) and (key := self._keys.of_call(call)) not in fresh:
                fresh.add(key)
                _require_own_memory(call)
        inputs = [node for node in graphs.placeholders(self._module) if node.users]
        storages = [each for node in inputs for each in _storages(node.meta["val"])]
        for node in written.intersection(inputs):
            if storages.count(_storages(node.meta["val"]).pop()) > 1:
                raise NeedsRetrace(f"'{node.name}' is written, and shares its memory with an input")

    def _after(self, write: Node, root: Node) -> Node:
        """The root's value after a write to it, or to a view of it."""
        _require_simple(write)
        views, tensor = [], write.all_input_nodes[0]
        while (base := _base(tensor)) is not None:
            views += [] if graphs.mutates(tensor) else [tensor]
            tensor = base
        steps = [*reversed(views), write]
        # A step's first argument is the last one's result. All else is read as it is now.
        others = [x for step in steps for x in _other_inputs(step)]
        key = self._keys.of_result(root), *map(self._keys.of_call, steps)
        if key not in self._updates:
            self._updates[key] = _trace_update(root, steps, others)
        inputs = [self._current(each) for each in (root, *others)]
        (value,) = parts.splice(self.new, self._updates[key], inputs, like=write)
        assert isinstance(value, Node)
        return value


def _uncopied(value: Node) -> Node:
    """The source of a copy that changes only the layout. An input's new value may have any."""
    if value.target is not aten.copy.default or not isinstance(source := value.args[1], Node):
        return value
    kinds = {(x.dtype, sizes.shape_of(x)) for x in graphs.value_of((value, source))}
    return source if len(kinds) == 1 else value


def _other_inputs(node: Node) -> list[Node]:
    found: list[Node] = []
    torch.fx.node.map_arg((node.args[1:], node.kwargs), found.append)
    return found


def _is_reshaped_copy(call: Node) -> bool:
    """What `reshape` does when it cannot give a view. Nothing else sees that memory."""
    if call.target is not aten._unsafe_view.default:
        return False
    source = call.all_input_nodes[0]
    return source.target is aten.clone.default and len(source.users) == 1


def _require_own_memory(call: Node) -> None:
    if scalars.new_symbols(call):
        return  # what selects by data copies, and running it again would make up new sizes
    values = {source: source.meta["val"] for source in call.all_input_nodes}
    with tracing_may_fail(call):
        result = _call(call, values)
    tensors = [x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]
    if len(_storages(result) - _storages(list(values.values()))) < len(tensors):
        raise NeedsRetrace(f"'{call.name}' gives a view that it does not declare")


def _require_simple(write: Node) -> None:
    assert isinstance(write.target, OpOverload)
    schema = torch_private.schema_of(write.target)
    written = [bool(each.alias_info and each.alias_info.is_write) for each in schema.arguments]
    first_alone = written[0] and not any(written[1:]) and isinstance(write.args[0], Node)
    if not first_alone or parts.has_several_results(write) or graphs.is_random(write):
        raise NeedsRetrace(f"'{write.name}' does more than compute its first argument anew")


def _trace_update(root: Node, steps: list[Node], others: list[Node]) -> GraphModule:
    """The graph from a root and the other inputs of the steps to the root's new value."""

    def update(tensor: torch.Tensor, *given: Any) -> torch.Tensor:
        values, result = dict(zip(others, given, strict=True)), tensor
        for step in steps:
            args, kwargs = parts.arguments(step, {step.all_input_nodes[0]: None, **values})
            result = step.target(result, *args[1:], **kwargs)  # type: ignore[operator]
        return tensor

    with tracing_may_fail(steps[-1]):
        traced = parts.trace(torch.func.functionalize(update), [root, *others])
    # PyTorch ends by copying the new value into the input.
    graph, old = traced.graph, graphs.placeholders(traced)[0]
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        if node.args[0] is old:
            parts.replace(node, node.args[1:])
    graphs.erase_unused(graph, graphs.mutates)
    (new,) = graphs.outputs(traced)
    plain = all(
        node.op != "get_attr" and not graphs.mutates(node) and node.target not in scalars.READS
        for node in graph.nodes
    )
    if not plain or metadata.of_value(new.meta["val"]) != metadata.of_value(root.meta["val"]):
        raise NeedsRetrace(f"'{steps[-1].name}' has no functional form with the same layout")
    return traced
