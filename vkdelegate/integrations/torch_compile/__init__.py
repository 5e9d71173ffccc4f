"""The backend of `torch.compile(model, backend="vkdelegate")`, for inference."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs, host, torch_private
from vkdelegate.edge.method import flat_method
from vkdelegate.errors import Error, ExportError, warn
from vkdelegate.integrations.recompose import recompose
from vkdelegate.integrations.torch_compile.eager_ends import split_off_floats, split_off_views
from vkdelegate.integrations.torch_compile.weights import Frozen
from vkdelegate.runtime.module import Module, load
from vkdelegate.stages import edge_of, own_target, partitioner_from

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

    tracked = [_requires_grad(result) for result in graphs.outputs(graph_module)]
    _detach_inputs(graph_module)
    compiler = functools.partial(_compiled, device=device, check=check, options=chosen)
    run = torch_private.ahead_of_time(graph_module, examples, compiler)
    if not any(tracked):
        return run
    anchor = torch.empty(0, requires_grad=True)

    def refusing_gradients(*inputs: Any) -> list[Any]:
        pairs = zip(run(*inputs), tracked, strict=True)
        return [_NoGradient.apply(anchor, [x]) if wanted else x for x, wanted in pairs]

    return refusing_gradients


class _NoGradient(torch.autograd.Function):
    """Without it, a backward pass would silently leave out the compiled part."""

    @staticmethod
    def forward(_: Any, anchor: torch.Tensor, boxed: list[torch.Tensor]) -> torch.Tensor:
        return boxed[0].detach()

    @staticmethod
    def backward(*_: Any) -> Any:
        raise Error("the 'vkdelegate' backend is for inference, and gives no gradients")


def _requires_grad(node: Any) -> bool:
    example = node.meta.get("example_value") if isinstance(node, Node) else None
    return bool(getattr(example, "requires_grad", False))


def _detach_inputs(graph_module: GraphModule) -> None:
    """So that PyTorch traces for inference, also where gradients are enabled."""
    inputs, graph = graphs.placeholders(graph_module), graph_module.graph
    for node in filter(_requires_grad, inputs):
        with graph.inserting_after(inputs[-1]):
            detached = graph.call_method("detach", (node,))
        node.replace_all_uses_with(detached, lambda user: user is not detached)  # noqa: B023
    graph_module.recompile()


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
        targets = options.get("targets") or own_target(device, options.get("precision", "fp32"))
        partitioner = partitioner_from({**options, "targets": targets})
        program = edge_of({"forward": method}).to_backend(partitioner).to_program("full_dynamic")
        return load(program, device)

    frozen = Frozen(build, [i for i in weights if inputs[i].users], by_values=check == "values")

    def run(*given: Any) -> Any:
        arguments = *given, *floats(*given)
        return views(*arguments, *frozen(arguments))

    return run
