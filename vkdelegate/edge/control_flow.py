"""One description for `cond`, `while_loop`, `map` and `scan`, which every pass reads."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs

COND = torch.ops.higher_order.cond
WHILE = torch.ops.higher_order.while_loop
MAP = torch.ops.higher_order.map_impl
SCAN = torch.ops.higher_order.scan

# Where each keeps its graphs, and its carried, sliced and shared operands.
_ARGUMENTS: dict[Any, tuple[tuple[int, ...], int | None, int | None, int]] = {
    COND: ((1, 2), None, None, 3),
    WHILE: ((0, 1), 2, None, 3),
    MAP: ((0,), None, 1, 2),
    SCAN: ((0,), 1, 2, 3),
}

Pairs = list[tuple[Node, Any]]


@dataclass(frozen=True)
class Body:
    """A nested graph, with each placeholder beside the operand that feeds it.

    The outputs of a loop's last body are the next carried values, and then one row of each stacked
    result. The call's own results come in the same order.
    """

    module: GraphModule
    carried: Pairs  # starts as the operand, and is then what the last iteration gave
    sliced: Pairs  # one row of the operand per iteration
    shared: Pairs  # the operand itself


def is_control_flow(node: Node) -> bool:
    return node.op == "call_function" and node.target in _ARGUMENTS


def bodies(node: Node) -> list[Body]:
    """A `cond`'s two branches, a `while_loop`'s test and body, or the one body; else nothing."""
    if not is_control_flow(node):
        return []
    args: Any = node.args
    positions, *groups = _ARGUMENTS[node.target]
    found = []
    for position in positions:
        module = graphs.submodule(args[position])
        inputs = iter(graphs.placeholders(module))
        pairs = [[] if at is None else [(next(inputs), x) for x in args[at]] for at in groups]
        found.append(Body(module, *pairs))
    return found


def operand_positions(node: Node) -> tuple[int | None, int | None, int]:
    """Among the call's arguments, of its carried, sliced and shared operands."""
    return _ARGUMENTS[node.target][1:]


def remove_shared_operand(node: Node, index: int) -> None:
    """Drops an operand that no body uses any more."""
    for body in bodies(node):
        body.module.graph.erase_node(body.shared[index][0])
    position = _ARGUMENTS[node.target][-1]
    operands: Any = node.args[position]
    node.update_arg(position, (*operands[:index], *operands[index + 1 :]))
