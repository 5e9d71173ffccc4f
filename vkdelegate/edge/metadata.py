"""Keys that are equal for calls whose fake results, and whose decompositions, must be equal too.

A model repeats its layers, so work that is remembered by these keys is done once per kind of layer.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Node

from vkdelegate.edge import sizes, torch_private


def of_value(value: Any) -> Hashable:
    """All that an operator can tell of a fake tensor or a plain argument."""
    if isinstance(value, torch.Tensor):
        numbers = (*value.shape, *value.stride(), value.storage_offset())
        return (
            value.dtype,
            tuple(map(sizes.expression, (*numbers, value.untyped_storage().nbytes()))),
            value.is_conj(),
            value.is_neg(),
            torch_private.known_values(value),
        )
    if isinstance(value, tuple | list):
        return tuple(map(of_value, value))
    if isinstance(value, sizes.SYMBOLIC):
        return type(value).__name__, sizes.expression(value)
    # 1, 1.0 and True are equal, as are 0.0 and -0.0, but they give different results.
    return repr(value)


class CallKeys:
    """For one walk over a graph. It describes each fake value once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, Hashable]] = {}  # holding a value keeps its id its own

    def of_result(self, node: Node) -> Hashable:
        value = node.meta.get("val")
        if id(value) not in self._known:
            self._known[id(value)] = value, of_value(value)
        return self._known[id(value)][1]

    def of_call(self, node: Node) -> Hashable:
        """The operator and its arguments, with which of those are the same node."""
        sources = {source: number for number, source in enumerate(node.all_input_nodes)}

        def describe(argument: Any) -> Hashable:
            if isinstance(argument, Node):
                return sources[argument], self.of_result(argument)
            if isinstance(argument, tuple | list):
                return tuple(map(describe, argument))
            return of_value(argument)

        return node.target, describe(node.args), describe(list(node.kwargs.items()))
