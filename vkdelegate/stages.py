"""The stages of an export: `to_edge`, `to_backend` and `to_program`."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from vkdelegate.backend.partitioner import VulkanPartitioner
from vkdelegate.edge import graphs, host, recurrent, signature
from vkdelegate.edge.delegate import Partitioner
from vkdelegate.edge.functionalize import check_training, repeats_a_tensor, require_dense
from vkdelegate.edge.method import Method, methods_of
from vkdelegate.edge.torch_private import pytree
from vkdelegate.errors import ExportError, warn
from vkdelegate.passes import (
    DelegateScratchSpecPass,
    DimOrderOpsRevertPass,
    DynamicShapePropPass,
    MemoryFormatOpsPass,
    MemoryPlanningPass,
    SpecPropPass,
    to_backend,
)
from vkdelegate.passes.layouts import assign_layouts
from vkdelegate.program.emitter import emit
from vkdelegate.program.program import Program


class EdgeProgram:
    """Functional graphs, one per method. No stage changes it: each returns a new object."""

    def __init__(self, methods: Mapping[str, Method]) -> None:
        self._methods = dict(methods)

    def graph_module(self, method: str = "forward") -> GraphModule:
        """A copy of a method's graph, to look at or to run passes on."""
        if method not in self._methods:
            raise ExportError(
                f"there is no method '{method}'; there are {', '.join(self._methods)}"
            )
        return graphs.copy_module(self._methods[method].graph_module)

    def to_backend(self, partitioner: Partitioner) -> "EdgeProgram":
        """Compiles all that the partitioner takes; the rest stays on the host."""
        if not isinstance(partitioner, Partitioner):
            raise ExportError(
                f"to_backend takes a partitioner, such as VulkanPartitioner(), not {partitioner!r}"
            )
        methods = {name: method.copy() for name, method in self._methods.items()}
        self._warn_of_idle_skips(partitioner)
        for method in methods.values():
            to_backend.choose_operators(method, partitioner)
        left = [op for m in methods.values() for op in host.host_operators(m.graph_module)]
        if left:
            listing = "".join(f"\n  {operator}" for operator in left)
            if partitioner.require_full:
                raise ExportError(f"require_full is set, but these stay on the host:{listing}")
            names = ", ".join(dict.fromkeys(operator.name for operator in left))
            warn(
                f"{len(left)} operator call(s) stay on the host, where they need Python and "
                f"PyTorch: {names}. Program.summary() says why."
            )
        for method in methods.values():
            to_backend.delegate_operators(method, partitioner)
        return EdgeProgram(methods)

    def _warn_of_idle_skips(self, partitioner: Partitioner) -> None:
        nodes = [n for m in self._methods.values() for n in graphs.all_nodes(m.graph_module)]
        for entry in partitioner.skip_ops:
            if not any(to_backend.names(entry, node) for node in nodes):
                warn(f"the skip_ops entry {entry} matches no operator")

    def to_program(self, memory_planning: str = "upper_bound") -> Program:
        """Plans memory and serializes. `memory_planning` is "upper_bound" or "full_dynamic"."""
        methods = {name: method.copy() for name, method in self._methods.items()}
        for method in methods.values():
            shapes = DynamicShapePropPass(method.ranges, memory_planning)
            for step in (
                SpecPropPass(),
                assign_layouts,
                DimOrderOpsRevertPass(),
                shapes,
                DelegateScratchSpecPass(shapes),
                MemoryPlanningPass(),
            ):
                step(method.graph_module)
        return emit(methods)


def to_edge(programs: ExportedProgram | Mapping[str, ExportedProgram]) -> EdgeProgram:
    """Functionalizes an exported program, or several as methods over shared constants and state."""
    named = programs if isinstance(programs, Mapping) else {"forward": programs}
    if not named:
        raise ExportError("to_edge needs at least one method")
    for name, program in named.items():
        if not isinstance(name, str) or not isinstance(program, ExportedProgram):
            raise ExportError(
                "to_edge takes the result of torch.export.export, or a dict of those by name, "
                f"not a {type(program).__name__}"
            )
    return edge_of(methods_of(named))


def edge_of(methods: Mapping[str, Method]) -> EdgeProgram:
    for method in methods.values():
        MemoryFormatOpsPass()(method.graph_module)
    return EdgeProgram(methods)


def export(
    model: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    memory_planning: str = "upper_bound",
    **partitioner_options: Any,
) -> Program:
    """`torch.export.export`, `to_edge`, `to_backend` and `to_program` in one."""
    if not isinstance(model, torch.nn.Module):
        raise ExportError(f"export takes a torch.nn.Module, not a {type(model).__name__}")
    if not isinstance(args, tuple | list):
        raise ExportError(f"args must be a tuple, such as (x,), not a {type(args).__name__}")
    partitioner = partitioner_from(partitioner_options)
    args, kwargs = _each_tensor_once((tuple(args), kwargs))
    exported = capture(model, args, kwargs, dynamic_shapes)
    if model.training:
        check_training(exported, certain=True)
    edge = to_edge(exported)
    signature.learn_from(model.forward, edge._methods["forward"].signature)
    return edge.to_backend(partitioner).to_program(memory_planning)


def capture(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: Any, dynamic_shapes: Any
) -> ExportedProgram:
    require_dense("an example input", (args, kwargs))
    try:
        with recurrent.keeping_lengths_dynamic():
            return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise ExportError(f"torch.export could not capture the model: {error}") from error


def partitioner_from(options: Mapping[str, Any]) -> VulkanPartitioner:
    known = inspect.signature(VulkanPartitioner).parameters
    if unknown := options.keys() - known:
        raise ExportError(f"export has no option '{min(unknown)}'; there are {', '.join(known)}")
    return VulkanPartitioner(**options)


def _each_tensor_once(examples: Any) -> Any:
    if not repeats_a_tensor(examples):
        return examples
    return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), examples)
