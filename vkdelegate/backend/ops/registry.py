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
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.edge import torch_private
from vkdelegate.edge.delegate import NO_LOWERING, RANDOM
from vkdelegate.edge.spec import TensorSpec
from vkdelegate.edge.torch_private import OpOverload
from vkdelegate.edge.weights import WEIGHTS, Weight

aten, prims = torch.ops.aten, torch.ops.prims
Lowering = TypeVar("Lowering", bound=Callable[..., Any])

# Arguments that `graph.result` already shows, or that cannot change a value.
IMPLIED = {"dtype", "layout", "device", "pin_memory", "memory_format", "dim_order", "non_blocking"}
IMPLIED |= {"implicit", "half_to_float", "cudnn_enable", "sparse_grad", "momentum", "requires_grad"}


@dataclass(frozen=True)
class Entry:
    lower: Callable[..., Any]
    takes_complex: bool = False


REGISTRY: dict[Any, Entry] = {}
# For the operators of packages that need not be installed.
_BY_NAME: dict[str, Entry] = {}


def entry_of(operator: OpOverload) -> Entry | None:
    return REGISTRY.get(operator) or _BY_NAME.get(str(operator))


def why_absent(operator: OpOverload) -> str:
    """Why an operator has no entry."""
    name = str(operator)
    if torch.Tag.nondeterministic_seeded in operator.tags:
        return RANDOM
    if "backward" in name:
        return "it is a backward operator, and the backend is for inference"
    return NO_LOWERING


def parameters_of(operator: OpOverload) -> list[Any]:
    return [a for a in torch_private.schema_of(operator).arguments if a.name not in IMPLIED]


def lowers(
    *operators: Any, packs: int | None = None, takes_complex: bool = False
) -> Callable[[Lowering], Lowering]:
    """`operators` are overloads or their names. `packs` adds to `WEIGHTS` the position of a
    constant that the lowering packs itself."""

    def register(lowering: Lowering) -> Lowering:
        for operator in operators:
            if isinstance(operator, str):
                _BY_NAME[operator] = Entry(lowering)
                continue
            inspect.signature(lowering).bind(None, *parameters_of(operator))
            REGISTRY[operator] = Entry(lowering, takes_complex)
            if packs is not None:
                WEIGHTS[operator] = Weight(packs)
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


def common_dtype(graph: Graph) -> torch.dtype:
    """PyTorch's type promotion of the call's first and second argument, or of its only one."""

    def example(argument: Any) -> Any:
        if isinstance(argument, TensorSpec):
            return torch.empty([1] * len(argument.shape), dtype=argument.dtype, device="meta")
        return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(
            type(argument), argument
        )

    return torch.result_type(example(graph.arguments[0]), example(graph.arguments[:2][-1]))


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
        typed = [v if v is None or isinstance(v, str) else ex.rounded(v, common) for v in values]
        return function(*typed).to(graph.result.dtype)

    return graph.map(body, *tensors, shape=graph.result.shape)


def pointwise(operator: Any, function: Callable[..., Expr], *, rounds: bool = False) -> None:
    """Registers a function of elements, which are converted to the result's dtype.

    Where a small difference in them changes the result much, as in a comparison, it `rounds` them
    to their common dtype as eager does, even if that has 16 bits.
    """

    def lower(graph: Graph, *arguments: Any) -> Tensor:
        dtype = common_dtype(graph) if rounds else None
        return elementwise(graph, function, *arguments, dtype=dtype)

    lowers(*_overloads(operator, function))(lower)
