"""Which nodes of a partitioned graph are operators left on the host."""

import operator
import re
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

# What to do about a host operator, by what its name and reason match; the first that does.
_ADVICE = {
    SKIPPED: "take it out of skip_ops to run it on the device",
    "no backend was asked": "call to_backend(VulkanPartitioner())",
    "float64|complex128": "compute it in float32: call .float() on the model and its inputs",
    "GiB|too (large|long|many)|may be more than|needs a bound": (
        "give the dynamic sizes lower bounds, or split the tensor"
    ),
    "backward": "compute gradients outside the model, or write that step out",
    "linalg_(svd|eig)|aten.svd": (
        "only singular values, and eigenvalues of symmetric matrices, run on the device"
    ),
    "random numbers": "draw them outside the model, and pass them in",
    "depends on data": "pad the result to a fixed size, as torch.nonzero_static and torch.where do",
    "would hold only for sizes": "make that size static, or narrow its Dim",
    "": "rewrite it in other operators, or pass a function that does so in decompositions=",
}

_NO_OPERATORS = (operator.getitem, stored, call_delegate, *scalars.READS, *scalars.ASSERTIONS)


@dataclass(frozen=True)
class HostOperator:
    name: str
    reason: str
    source: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason} ({self.source}); {self.advice}"

    @property
    def advice(self) -> str:
        said = f"{self.name}: {self.reason}"
        return next(advice for sign, advice in _ADVICE.items() if re.search(sign, said))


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
