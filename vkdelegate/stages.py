"""The stages of an export: `to_edge`, `to_backend` and `to_program`, and the passes of each."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from vkdelegate.backend.partitioner import VulkanPartitioner
from vkdelegate.edge import graphs, host, recurrent, signature
from vkdelegate.edge.capture_failures import explaining_failures, warn_of_ignored_minimums
from vkdelegate.edge.chaining import chain
from vkdelegate.edge.collector import collecting_rarely
from vkdelegate.edge.delegate import Partitioner
from vkdelegate.edge.detection import keeping_box_counts_dynamic
from vkdelegate.edge.functionalize import check_training, repeats_a_tensor, require_dense
from vkdelegate.edge.method import Method, methods_of, prepare
from vkdelegate.edge.ports import State
from vkdelegate.edge.positions import drop_narrower_assertions
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.symbolic_tensors import KeepingSizesInTensorsDynamic
from vkdelegate.edge.torch_private import pytree
from vkdelegate.errors import ExportError, warn
from vkdelegate.passes import (
    DelegateScratchSpecPass,
    DimOrderOpsRevertPass,
    DynamicShapePropPass,
    MemoryFormatOpsPass,
    MemoryPlanningPass,
    SpecPropPass,
)
from vkdelegate.passes.decompose import decompose
from vkdelegate.passes.layouts import assign_layouts
from vkdelegate.passes.partition import delegate_partitions
from vkdelegate.passes.prepack import remove_prepack_nodes
from vkdelegate.passes.random_numbers import draw_from_state
from vkdelegate.passes.sizes_from_data import with_bounds
from vkdelegate.passes.spec_prop import assign_specs
from vkdelegate.passes.to_backend import (
    draws_on_the_device,
    fold_what_is_taken,
    given_decomposition,
    names,
    refusal,
)
from vkdelegate.passes.transform import Pass, passes_in, transform
from vkdelegate.program.emitter import emit
from vkdelegate.program.program import Program

_ATTACHED_BYTES = 1 << 28


def to_edge_passes() -> list[Pass]:
    """After functionalization."""
    return [MemoryFormatOpsPass()]


def to_backend_passes(partitioner: Partitioner, ranges: Ranges) -> list[Pass]:
    """Before the partitions are cut out and compiled."""
    return [
        remove_prepack_nodes,  # these two undo what a user's pass may have left
        MemoryFormatOpsPass(),
        SpecPropPass(),
        functools.partial(
            decompose,
            refusal=functools.partial(refusal, partitioner, ranges),
            given=functools.partial(given_decomposition, partitioner),
        ),
        prepare,  # a decomposition may have brought sizes and loops
        fold_what_is_taken,
        assign_specs,
        assign_layouts,
    ]


def to_program_passes(ranges: Ranges, memory_planning: str) -> list[Pass]:
    """Before the instructions are emitted."""
    shapes = DynamicShapePropPass(ranges, memory_planning)
    return [
        remove_prepack_nodes,
        MemoryFormatOpsPass(),
        SpecPropPass(),
        assign_layouts,
        DimOrderOpsRevertPass(),  # the host runs PyTorch's own operators
        shapes,
        DelegateScratchSpecPass(shapes),
        MemoryPlanningPass(),
    ]


def _after(method: Method, steps: Iterable[Pass]) -> Method:
    """A copy of the method, on which the passes have worked in place."""
    method = method.copy()
    for step in steps:
        step(method.graph_module)
    return method


def _warn_of_idle_entries(partitioner: Partitioner, nodes: list[torch.fx.Node]) -> None:
    for option in ("skip_ops", "decompositions"):
        for entry in getattr(partitioner, option):
            if not any(names(entry, node) for node in nodes):
                warn(f"the {option} entry {entry} matches no operator")


def _prepared(method: Method, partitioner: Partitioner, seed: State) -> Method:
    """For a backend. `seed` is the state that the methods' random numbers share."""
    ranges = with_bounds(method.graph_module, method.ranges)
    steps = to_backend_passes(partitioner, ranges)
    steps.insert(0, functools.partial(drop_narrower_assertions, wider=ranges, old=method.ranges))
    if partitioner.draws_random_numbers and not method.is_embedded:
        is_wanted = functools.partial(draws_on_the_device, partitioner)
        steps.insert(0, functools.partial(draw_from_state, state=seed, is_wanted=is_wanted))
    return _after(dataclasses.replace(method, ranges=ranges), steps)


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

    @collecting_rarely()
    def transform(self, passes: Pass | Iterable[Pass]) -> "EdgeProgram":
        """Runs `torch.fx` passes on every method, in order. docs/passes.md says what they see."""
        steps = passes_in(passes)
        return EdgeProgram({name: transform(name, m, steps) for name, m in self._methods.items()})

    @collecting_rarely()
    def to_backend(self, partitioner: Partitioner) -> "EdgeProgram":
        """Compiles all that the partitioner takes; the rest stays on the host."""
        if not isinstance(partitioner, Partitioner):
            raise ExportError(
                f"to_backend takes a partitioner, such as VulkanPartitioner(), not {partitioner!r}"
            )
        nodes = [n for m in self._methods.values() for n in graphs.all_nodes(m.graph_module)]
        partitioner = partitioner.suited_to(nodes)
        _warn_of_idle_entries(partitioner, nodes)
        seed = State("the key of the random numbers", torch.tensor(0), is_seed=True)
        methods = {name: _prepared(each, partitioner, seed) for name, each in self._methods.items()}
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
            delegate_partitions(method.graph_module, partitioner, method.ranges)
        return EdgeProgram(methods)

    @collecting_rarely()
    def to_program(
        self,
        memory_planning: str = "upper_bound",
        *,
        attachments: Mapping[str, bytes] | None = None,
    ) -> Program:
        """Plans memory and serializes. `memory_planning` is "upper_bound" or "full_dynamic".
        `attachments` are bytes by name, which `Module.attachment` gives back."""
        for name, data in (attachments or {}).items():
            if not isinstance(name, str) or not isinstance(data, bytes) or not data:
                raise ExportError(f"the attachment {name!r} needs a str as its name, and bytes")
        if (nbytes := sum(map(len, (attachments or {}).values()))) > _ATTACHED_BYTES:
            raise ExportError(f"the attachments have {nbytes} bytes; the most is {_ATTACHED_BYTES}")
        methods = {
            name: _after(method, to_program_passes(method.ranges, memory_planning))
            for name, method in self._methods.items()
        }
        return emit(methods, attachments)


def with_methods(edge: EdgeProgram, more: EdgeProgram, chains: Mapping[str, str]) -> EdgeProgram:
    """The methods of both. Each of `more` that `chains` has starts with the work of the method of
    `edge` that it names. After `to_backend`, that work is compiled and stored only once."""
    own, added = edge._methods, more._methods
    chained = {name: chain(own[first], added[name]) for name, first in chains.items()}
    return EdgeProgram(own | added | chained)


@collecting_rarely()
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
    return EdgeProgram({name: _after(m, to_edge_passes()) for name, m in methods.items()})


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
    partitioner = partitioner_from(partitioner_options, export)
    args, kwargs = _each_tensor_once((tuple(args), kwargs))
    exported = capture(model, args, kwargs, dynamic_shapes)
    if model.training:
        check_training(exported, certain=True)
    edge = to_edge(exported)
    signature.learn_from(model.forward, edge._methods["forward"].signature)
    return edge.to_backend(partitioner).to_program(memory_planning)


@collecting_rarely()
def capture(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: Any, dynamic_shapes: Any
) -> ExportedProgram:
    require_dense("an example input", (args, kwargs))
    warn_of_ignored_minimums(dynamic_shapes)
    with (
        explaining_failures(),
        recurrent.keeping_lengths_dynamic(),
        keeping_box_counts_dynamic(),
        contextlib.nullcontext() if dynamic_shapes is None else KeepingSizesInTensorsDynamic(),
    ):
        return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)


def partitioner_from(
    options: Mapping[str, Any], taker: Callable[..., Any] | None = None
) -> VulkanPartitioner:
    """`taker` is the function that was given the options, beside some of its own."""
    known = list(inspect.signature(VulkanPartitioner).parameters)
    if unknown := options.keys() - known:
        own = inspect.signature(taker).parameters.values() if taker else ()
        known += [each.name for each in own if each.kind is each.KEYWORD_ONLY]
        raise ExportError(f"export has no option '{min(unknown)}'; there are {', '.join(known)}")
    return VulkanPartitioner(**options)


def _each_tensor_once(examples: Any) -> Any:
    if not repeats_a_tensor(examples):
        return examples
    return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), examples)
