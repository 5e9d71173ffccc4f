"""Brings the fake values in `meta["val"]` up to date."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import (
    control_flow,
    graphs,
    metadata,
    recurrent,
    scalars,
    sizes,
    torch_private,
)
from vkdelegate.edge.torch_private import OpOverload, pytree
from vkdelegate.errors import ExportError


def refresh_values(
    graph_module: GraphModule,
    *,
    new_guards: bool = True,
    other: Callable[[Node], None] = lambda _: None,
) -> None:
    """Recomputes those that are missing or stale, in nested graphs too.

    Without `new_guards`, an operator may not assume anything new of the sizes. `other` gets each
    call of something that is no operator, once its arguments are up to date.
    """
    inputs = graphs.placeholders(graph_module)
    for node in inputs:
        if "val" not in node.meta:
            raise ExportError(f"'{node.name}' has no example value; use a graph from torch.export")
    mode = torch_private.fake_mode_of(graph_module.graph.nodes)
    with torch_private.tracing(mode, new_guards=new_guards), recurrent.keeping_lengths_dynamic():
        given = sizes.symbols_of(graphs.value_of(inputs))
        _Refresher(torch_private.memo_of(mode), given, other).graph(graph_module)


class _Refresher:
    def __init__(
        self, results: dict[Any, Any], input_symbols: set[Any], other: Callable[[Node], None]
    ) -> None:
        self._results, self._input_symbols, self._other = results, input_symbols, other
        self._keys = metadata.CallKeys()

    def graph(self, graph_module: GraphModule) -> None:
        for node in graph_module.graph.nodes:
            if control_flow.is_control_flow(node):
                self._control_flow(node)
            elif node.target is operator.getitem and not _indexes_a_tensor(node):
                self._recompute(node)
            elif isinstance(node.target, OpOverload):
                self._call(node)
            elif node.op.startswith("call_"):
                self._other(node)

    def _call(self, node: Node) -> None:
        # A number cannot be stale, and a size that depends on data would get a new symbol.
        if scalars.is_number(node) or node.target in scalars.ASSERTIONS:
            return
        key = self._keys.of_call(node)
        if key in self._results:
            described, value = self._results[key]
            if "val" not in node.meta or self._keys.of_result(node) != described:
                node.meta["val"] = pytree.tree_map_only(torch.Tensor, torch_private.snapshot, value)
            return
        if scalars.new_symbols(node) - self._input_symbols:
            return
        old = node.meta.get("val")
        self._recompute(node)
        if not scalars.new_symbols(node):
            self._results[key] = self._keys.of_result(node), node.meta["val"]
        elif old is not None:  # the model has checked that the size equals a known one
            node.meta["val"] = old

    def _recompute(self, node: Node) -> None:
        target = graphs.stride_free(node.target)
        try:
            node.meta["val"] = target(*graphs.value_of(node.args), **graphs.value_of(node.kwargs))
        except Exception as error:
            raise ExportError(
                f"the shapes of '{node.name}' ({target}) do not fit: {error}"
            ) from error

    def _control_flow(self, node: Node) -> None:
        bodies = control_flow.bodies(node)
        for body in bodies:
            for pairs, skipped in ((body.shared + body.carried, 0), (body.sliced, 1)):
                for inner, operand in pairs:
                    given = graphs.value_of(operand)
                    shape = getattr(given, "shape", ())[skipped:]
                    inner.meta["val"] = _current(inner.meta.get("val"), shape, given)
            self.graph(body.module)
        first, last = (graphs.value_of(graphs.outputs(b.module)) for b in (bodies[0], bodies[-1]))
        values = list(node.meta.get("val") or last)
        for index, result in enumerate(last):
            if not isinstance(result, torch.Tensor):
                continue
            shape = list(result.shape)
            if node.target is control_flow.COND:
                if (first[index].dtype, first[index].dim()) != (result.dtype, result.dim()):
                    raise ExportError(f"the branches of '{node.name}' differ in dtype or rank")
                if sizes.shape_of(first[index]) != sizes.shape_of(result):
                    continue
            elif index >= len(bodies[0].carried):
                shape.insert(0, graphs.value_of(bodies[0].sliced[0][1]).shape[0])
            values[index] = _current(values[index], shape, result)
        node.meta["val"] = tuple(values)


def _indexes_a_tensor(node: Node) -> bool:
    return isinstance(graphs.value_of(node.args[0]), torch.Tensor)


def _current(value: Any, shape: Any, like: Any) -> Any:
    """`value`, or a fresh fake tensor if it does not have this shape and `like`'s dtype."""
    if not isinstance(like, torch.Tensor):
        return value
    same = isinstance(value, torch.Tensor) and value.dtype == like.dtype
    if same and sizes.shape_of(value) == tuple(map(sizes.expression, shape)):
        return value
    return like.new_empty(shape)
