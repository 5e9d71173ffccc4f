"""The backend of `torch.compile(model, backend="vkdelegate")`, for inference."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from vkdelegate.edge import graphs, host, sizes, torch_private
from vkdelegate.edge.method import flat_method
from vkdelegate.errors import ExportError, warn
from vkdelegate.integrations.own_target import own_target
from vkdelegate.integrations.recompose import recompose
from vkdelegate.integrations.torch_compile.eager_ends import split_off_floats, split_off_views
from vkdelegate.integrations.torch_compile.fast_paths import DECOMPOSITIONS
from vkdelegate.integrations.torch_compile.gradients import without_gradients
from vkdelegate.integrations.torch_compile.resizing import whole_resizes
from vkdelegate.integrations.torch_compile.weights import Frozen
from vkdelegate.runtime.module import Module, load
from vkdelegate.stages import edge_of, partitioner_from

__all__ = ["backend"]


def backend(
    graph_module: GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` has the partitioner's, `device`, and `check_weights`: "values" or "versions"."""
    chosen = dict(options or {})
    device, check = chosen.pop("device", None), chosen.pop("check_weights", "values")
    partitioner_from(chosen)
    if check not in ("values", "versions"):
        raise ExportError(f"check_weights is {check!r}; use 'values' or 'versions'")
    if mode is not None:
        warn(f"the mode '{mode}' is Inductor's, and has no effect here")
    for x in examples:
        if isinstance(x, torch.Tensor) and not x.is_cpu:
            raise ExportError(f"the model has a tensor on {x.device}; move it to the CPU")

    compiler = functools.partial(_compiled, device=device, check=check, options=chosen)

    @whole_resizes()
    def trace() -> Callable[..., Any]:
        return torch_private.ahead_of_time(graph_module, examples, DECOMPOSITIONS, compiler)

    return without_gradients(graph_module, trace)


def _compiled(
    functional: GraphModule,
    weights: list[int],
    *,
    device: int | str | None,
    check: str,
    options: Mapping[str, Any],
) -> Callable[..., Any]:
    """The weights are fake until the first call, so that is what exports."""
    core = graphs.copy_module(functional)
    recompose(core)
    floats, views = split_off_floats(core), split_off_views(core)
    if not any(map(host.is_operator, graphs.all_nodes(core))):
        return functional
    inputs = graphs.placeholders(core)
    ranges = torch_private.traced_ranges(torch_private.fake_mode_of(core.graph.nodes))

    @torch_private.outside_modes()
    def build(fixed: Mapping[int, torch.Tensor]) -> Module:
        method = flat_method(core, {inputs[i].name: x for i, x in fixed.items()}, ranges)
        method = dataclasses.replace(method, guards=[])  # TorchDynamo checks them
        targets = options.get("targets") or own_target(
            device, options.get("precision", "fp32"), options.get("activations")
        )
        partitioner = partitioner_from({**options, "targets": targets})
        program = edge_of({"forward": method}).to_backend(partitioner).to_program("full_dynamic")
        return load(program, device)

    fixed = [i for i in weights if inputs[i].users and not sizes.symbols_of(inputs[i].meta["val"])]
    frozen = Frozen(build, fixed, by_values=check == "values")

    def run(*given: Any) -> Any:
        arguments = *given, *floats(*given)
        return views(*arguments, *frozen(arguments))

    return run
