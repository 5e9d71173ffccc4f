"""Describes a host operator's call for the callback, as docs/format.md says."""

import json
from typing import Any

import torch
from torch.fx import Node

from vkdelegate.edge import graphs, host
from vkdelegate.edge.spec import specs_of
from vkdelegate.errors import ExportError, LoadError
from vkdelegate.runtime.host import find_operator


def describe_call(node: Node, results: list[int]) -> tuple[str, list[Node]]:
    """The JSON, and the nodes that are passed. `results` picks from the flattened result."""
    name, where = str(host.operator_of(node)), graphs.source_line(node)
    try:
        find_operator(name)
    except LoadError as error:
        raise ExportError(
            f"{name} ({where}) can run neither on the device nor on the host"
        ) from error
    if "as_strided" in name and any(s.dim_order != s.eager_order for s in specs_of(node.args[0])):
        raise ExportError(f"{name} ({where}) reads the storage behind a view; clone the view first")
    passed: dict[Node, int] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, Node):
            kind = "tensor" if isinstance(value.meta["val"], torch.Tensor) else "number"
            return {kind: passed.setdefault(value, len(passed))}
        if isinstance(value, tuple | list):
            return [encode(item) for item in value]
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, torch.device):
            return {"device": "cpu"}
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return {"torch": str(value).removeprefix("torch.")}
        if value is None or isinstance(value, int | float | str):
            return value
        raise ExportError(f"{name} ({where}) has a {type(value).__name__}, which cannot be stored")

    mutates = node.target is host.FUNCTIONALIZED
    description = {
        "args": encode(() if mutates else node.args),
        "kwargs": {key: encode(value) for key, value in node.kwargs.items()},
        "mutates": mutates,
        "results": results,
    }
    return json.dumps(description), list(passed)
