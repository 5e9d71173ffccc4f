"""Emits `cond` as a branch, and `while_loop`, `map` and `scan` as loops over one stored body."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy
from torch.fx import GraphModule, Node

from vkdelegate.edge import control_flow, graphs, sizes
from vkdelegate.edge.control_flow import Body
from vkdelegate.edge.spec import TensorSpec, specs_of
from vkdelegate.program.arrivals import Observed, bind
from vkdelegate.program.builder import Builder


def operand(argument: Any) -> Any:
    """A tensor's spec, or else a number, which may be symbolic."""
    specs = specs_of(argument)
    return specs[0] if specs else graphs.value_of(argument)


def truth(builder: Builder, argument: Any) -> Any:
    value = operand(argument)
    return builder.read(value) if isinstance(value, TensorSpec) else value


class ControlFlowEmitter:
    def __init__(self, builder: Builder, emit_graph: Callable[[GraphModule], None]) -> None:
        self._builder, self._emit_graph = builder, emit_graph

    def emit(self, node: Node) -> None:
        results = [s or v for s, v in zip(node.meta["spec"], node.meta["val"], strict=True)]
        bodies = control_flow.bodies(node)
        if node.target is control_flow.COND:
            self._branch(node, bodies, results)
        else:
            self._loop(node, bodies, results)

    def _transfer(self, sources: Sequence[Any], destinations: Sequence[Any]) -> None:
        """Copies tensors, and gives unknown symbols among the destinations their values."""
        builder = self._builder
        pairs = list(zip(sources, destinations, strict=True))
        observed = [
            Observed("a result of control flow", sizes.expression(came), sizes.expression(size))
            for source, destination in pairs
            for came, size in zip(_numbers(source), _numbers(destination), strict=True)
            if sizes.expression(came) != sizes.expression(size)
        ]
        bind(builder, observed)
        for source, destination in pairs:
            if isinstance(destination, TensorSpec) and source is not destination:
                builder.reserve([destination])
                builder.copy(builder.range(source), builder.range(destination))

    def _run(self, body: Body) -> list[Any]:
        """Emits a body, and returns its outputs."""
        self._transfer([operand(x) for _, x in body.shared], [operand(x) for x, _ in body.shared])
        self._emit_graph(body.module)
        return graphs.outputs(body.module)

    def _branch(self, node: Node, bodies: list[Body], results: list[Any]) -> None:
        builder = self._builder
        condition, before, blocks = truth(builder, node.args[0]), set(builder.known), []
        for body in bodies:
            builder.known = set(before)
            with builder.block() as block:
                self._transfer([operand(x) for x in self._run(body)], results)
            blocks += block
        builder.known = before | sizes.symbols_of(node.meta["val"])
        condition = builder.scalar(condition)
        builder.add("Branch", condition=condition, then_block=blocks[0], else_block=blocks[1])

    def _carry(self, bodies: list[Body], values: list[Any], results: list[Any]) -> None:
        """Makes `values` the carried values, as each body and the loop's results know them."""
        builder = self._builder
        # Numbers are held first, since one may be computed from another that is being replaced.
        held = {i: builder.scalar.fresh() for i, v in enumerate(values) if not _is_tensor(v)}
        for index, symbol in held.items():
            builder.assign(symbol, values[index])
        for index, value in enumerate(values):
            if index not in held:
                self._transfer([value], [results[index]])
                continue
            inner = [operand(body.carried[index][0]) for body in bodies]
            for symbol in sorted(sizes.symbols_of([*inner, results[index]]), key=str):
                builder.assign(symbol, held[index])

    def _loop(self, node: Node, bodies: list[Body], results: list[Any]) -> None:
        builder, body = self._builder, bodies[-1]
        count = len(body.carried)
        self._carry(bodies, [operand(x) for _, x in body.carried], results)
        builder.reserve(results[count:])
        row = builder.scalar.fresh()
        builder.assign(row, 0)
        outside = set(builder.known)

        with builder.block() as test:
            if node.target is control_flow.WHILE:
                condition = truth(builder, self._run(bodies[0])[0])
            else:
                condition = sympy.Lt(row, operand(body.sliced[0][1]).shape[0], evaluate=False)
        builder.known = set(outside)
        with builder.block() as step:
            for inner, whole in ((operand(a), operand(b)) for a, b in body.sliced):
                builder.reserve([inner])
                builder.copy(self._row(whole, row), builder.range(inner))
            values = [operand(x) for x in self._run(body)]
            for value, whole in zip(values[count:], results[count:], strict=True):
                builder.copy(builder.range(value), self._row(whole, row))
            self._carry(bodies, values[:count], results)
            builder.assign(row, row + 1)
        builder.known = outside
        builder.add("Loop", test=test[0], condition=builder.scalar(condition), body=step[0])

    def _row(self, whole: TensorSpec, row: Any) -> Any:
        nbytes = sizes.product((whole.dtype.itemsize, *whole.shape[1:]))
        return self._builder.range(whole, row * nbytes, nbytes)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, TensorSpec)


def _numbers(value: Any) -> Sequence[Any]:
    return value.shape if _is_tensor(value) else [value]
