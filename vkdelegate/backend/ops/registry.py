"""The one table that says both whether an operator call is supported and how it is lowered.

A lowering takes the graph and then the operator's arguments in the order of its schema, without
those in `IMPLIED`. It refuses a call with `require`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.edge import torch_private
from vkdelegate.edge.torch_private import OpOverload

aten = torch.ops.aten
Lowering = TypeVar("Lowering", bound=Callable[..., Any])

# Arguments that `graph.result` already shows, or that cannot change a value.
IMPLIED = {"dtype", "layout", "device", "pin_memory", "memory_format", "dim_order", "non_blocking"}
IMPLIED |= {"implicit", "half_to_float", "cudnn_enable", "sparse_grad", "momentum"}


@dataclass(frozen=True)
class Entry:
    lower: Callable[..., Any]
    # The position of an argument that the lowering packs itself, if it is a constant.
    packs: int | None = None


REGISTRY: dict[Any, Entry] = {}


def parameters_of(operator: OpOverload) -> list[Any]:
    return [a for a in torch_private.schema_of(operator).arguments if a.name not in IMPLIED]


def lowers(*operators: Any, packs: int | None = None) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        for operator in operators:
            inspect.signature(lowering).bind(None, *parameters_of(operator))
            REGISTRY[operator] = Entry(lowering, packs)
        return lowering

    return register


def _overloads(operator: Any, function: Callable[..., Expr]) -> list[OpOverload]:
    """An overload itself, or a packet's functional ones whose arguments the function takes."""
    if isinstance(operator, OpOverload):
        return [operator]
    parameters = inspect.signature(function).parameters.values()
    least = sum(parameter.default is parameter.empty for parameter in parameters)
    found = []
    for overload in (getattr(operator, name) for name in operator.overloads()):
        schema, taken = torch_private.schema_of(overload), parameters_of(overload)
        on_tensors = any(str(argument.type) == "Tensor" for argument in taken)
        one_tensor = [str(result.type) for result in schema.returns] == ["Tensor"]
        if on_tensors and one_tensor and not schema.is_mutable:
            found += [overload] if least <= len(taken) <= len(parameters) else []
    assert found, f"no overload of {operator} fits its function"
    return found


def common_dtype(*arguments: Any) -> torch.dtype:
    """PyTorch's type promotion."""

    def example(argument: Any) -> Any:
        if isinstance(argument, Tensor):
            return torch.empty([1] * argument.rank, dtype=argument.dtype, device="meta")
        if isinstance(argument, int | float):
            return argument
        return 1 if getattr(argument, "is_integer", True) else 1.0

    return torch.result_type(example(arguments[0]), example(arguments[-1]))


def elementwise(
    graph: Graph, function: Callable[..., Expr], *arguments: Any, dtype: torch.dtype | None = None
) -> Tensor:
    """Applies a function to tensors and numbers, broadcast and converted to `dtype`.

    That is the result's dtype unless given. Strings and None reach the function as they are.
    """
    common = dtype or graph.result.dtype
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]

    def body(*elements: Expr) -> Expr:
        rest = iter(elements)
        values = [next(rest) if isinstance(a, Tensor) else a for a in arguments]
        typed = [v if v is None or isinstance(v, str) else ex.number(v, common) for v in values]
        return function(*typed).to(graph.result.dtype)

    return graph.map(body, *tensors, shape=graph.result.shape)


def pointwise(operator: Any, function: Callable[..., Expr], *, compares: bool = False) -> None:
    """Registers a function of elements. One that `compares` works in its operands' common dtype."""

    def lower(graph: Graph, *arguments: Any) -> Tensor:
        require(not any(isinstance(a, complex) for a in arguments), "it has a complex argument")
        dtype = common_dtype(*arguments) if compares else None
        return elementwise(graph, function, *arguments, dtype=dtype)

    lowers(*_overloads(operator, function))(lower)
