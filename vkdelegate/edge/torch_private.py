"""Every use of PyTorch's private modules and attributes by the exporter."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import sympy
import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram, ExportGraphSignature
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions as sympy_functions
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

__all__ = [
    "FakeTensorMode",
    "HigherOrderOperator",
    "OpOverload",
    "OpOverloadPacket",
    "ValueRanges",
    "bound_sympy",
    "int_oo",
    "pytree",
    "sympy_functions",
]

aten = torch.ops.aten


def schema_of(operator: OpOverload) -> Any:
    return operator._schema


def core_operators() -> list[OpOverload]:
    names = [n.partition("::") for n in torch._C._dispatch_get_all_op_names()]
    pairs = [name.partition(".")[::2] for space, _, name in names if space == "aten"]
    overloads = [getattr(getattr(aten, packet), name or "default") for packet, name in pairs]
    return [overload for overload in overloads if torch.Tag.core in overload.tags]


def sympy_of(value: torch.SymInt | torch.SymFloat | torch.SymBool) -> sympy.Basic:
    return value.node.expr


def fake_mode_of(nodes: Iterable[Node]) -> FakeTensorMode:
    for node in nodes:
        for leaf in pytree.tree_leaves(node.meta.get("val")):
            if isinstance(leaf, FakeTensor):
                return leaf.fake_mode
    return FakeTensorMode()


def guards_of(mode: FakeTensorMode) -> list[sympy.Basic]:
    """What tracing assumed about the sizes."""
    shape_env = mode.shape_env
    return [] if shape_env is None else [shape_env.replace(g.expr) for g in shape_env.guards]


@contextlib.contextmanager
def tracing(mode: FakeTensorMode, *, new_guards: bool = True) -> Iterator[None]:
    """Runs operators on fake tensors. Without `new_guards`, a new assumption on sizes raises."""
    with contextlib.ExitStack() as stack:
        for context in (mode, enable_python_dispatcher(), torch.no_grad()):
            stack.enter_context(context)
        if mode.shape_env is not None:
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
            if not new_guards:
                stack.enter_context(mode.shape_env.error_on_new_guards())
        yield


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's references reach further than its decompositions to the core operators."""
    known = {**decomposition_table, **dict(core_aten_decompositions())}
    unlike_eager = (aten.linspace, aten.logspace)  # they round to integers in another way
    return {
        op: f for op, f in known.items() if getattr(op, "overloadpacket", op) not in unlike_eager
    }


def decomposition_of(operator: OpOverload) -> Callable[..., Any] | None:
    if operator in _decompositions():
        return _decompositions()[operator]
    return operator.decompose if operator._can_decompose() else None


def with_graph(
    program: ExportedProgram | None,
    graph_module: GraphModule,
    signature: ExportGraphSignature,
    constants: dict[str, Any],
    ranges: dict[Any, Any],
) -> ExportedProgram:
    """`program`, or a bare one, with other contents. Shares the weights and traces nothing."""
    if program is None:
        return ExportedProgram(
            graph_module, graph_module.graph, signature, {}, ranges, [], constants=constants
        )
    result = copy.copy(program)
    result._graph_module, result._graph_signature = graph_module, signature
    result._constants, result._range_constraints = constants, ranges
    return result
