"""Which nodes of a partitioned graph are operators left on the host."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import control_flow, graphs, scalars
from vkdelegate.edge.constants import stored
from vkdelegate.edge.delegate import call_delegate
from vkdelegate.edge.dim_order import aten_form

# Wraps a user's operator that writes to its arguments.
FUNCTIONALIZED = torch.ops.higher_order.auto_functionalized_v2

SKIPPED = "it is in skip_ops"

_NO_OPERATORS = (operator.getitem, stored, call_delegate, *scalars.READS, *scalars.ASSERTIONS)


@dataclass(frozen=True)
class HostOperator:
    name: str
    reason: str
    source: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason} ({self.source})"


def is_operator(node: Node) -> bool:
    return (
        node.op == "call_function"
        and node.target not in _NO_OPERATORS
        and not scalars.is_arithmetic(node)
        and not control_flow.is_control_flow(node)
    )


def operator_of(node: Node) -> Any:
    return node.args[0] if node.target is FUNCTIONALIZED else aten_form(node.target)


def reason_of(node: Node) -> str | None:
    """Why an operator stays on the host; None if it does not."""
    return node.meta.get("refusal", "no backend was asked to take it")


def is_skipped(node: Node) -> bool:
    return reason_of(node) == SKIPPED


def host_operators(graph_module: GraphModule) -> list[HostOperator]:
    return [
        HostOperator(str(operator_of(node)), reason, graphs.source_line(node))
        for node in graphs.all_nodes(graph_module)
        if is_operator(node) and (reason := reason_of(node))
    ]
