"""Makes `torch.export` trace each call of a repeated layer once.

The model's Python still runs in full. But when a line calls a function of PyTorch as it did before,
on tensors of the same kind, the nodes of that first call are copied, and the result's shape is not
worked out again. That is most of what a capture with dynamic sizes costs.
"""

import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import EllipsisType, NoneType
from typing import Any

import torch
from torch.fx import Node
from torch.overrides import TorchFunctionMode

from vkdelegate.edge import graphs, metadata, scalars, sizes, torch_private
from vkdelegate.edge.torch_private import OpOverload

_PLAIN = (
    *(int, float, str, NoneType, EllipsisType, *sizes.SYMBOLIC),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


@dataclass(frozen=True)
class _Call:
    """The first call of its kind."""

    inputs: list[Node]  # of its tensor arguments
    nodes: list[Node]  # the last one is the result's
    gives_its_input: bool
    is_view: bool


class TracingRepeatsOnce(TorchFunctionMode):
    """For one `torch.export.export` inside it, without gradients.

    A copied node has the `nn_module_stack` of the first one.
    """

    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[Hashable, _Call | None] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or not _may_repeat(func):
            return func(*args, **kwargs)
        tracer, tensors = torch_private.export_tracer(), list[torch.Tensor]()
        described = tracer and _describe((args, list(kwargs.items())), tensors)
        inputs = [torch_private.node_of(tracer, x) for x in tensors] if described else [None]
        nodes = [node for node in inputs if node is not None]
        if len(set(nodes)) < len(inputs):
            return func(*args, **kwargs)
        key = tracer, func, described, _circumstances()
        if call := self._calls.get(key):
            return _repeat(call, tracer, tensors, nodes)
        last = next(iter(reversed(tracer.graph.nodes)))
        result = func(*args, **kwargs)
        if key not in self._calls:
            self._calls[key] = _record(tracer, last, tensors, nodes, result)
        return result


def _may_repeat(function: Callable[..., Any]) -> bool:
    """Reading an attribute makes no node, and a function from elsewhere may do more than that."""
    package = (getattr(function, "__module__", None) or "torch").partition(".")[0]
    is_getter = getattr(function, "__name__", None) == "__get__"
    return package == "torch" and not is_getter and not torch.is_grad_enabled()


def _describe(value: Any, tensors: list[torch.Tensor]) -> Hashable:
    """None for what may differ in a way that cannot be seen. Collects each tensor once."""
    if isinstance(value, torch.Tensor):
        if not torch_private.is_plain_fake(value) or torch_private.known_values(value):
            return None
        number = next((n for n, seen in enumerate(tensors) if seen is value), len(tensors))
        tensors[number : number + 1] = [value]
        return number, value.device, metadata.of_value(value)
    if isinstance(value, tuple | list | slice):
        items = (value.start, value.stop, value.step) if isinstance(value, slice) else value
        described = [_describe(item, tensors) for item in items]
        return None if None in described else (type(value).__name__, *described)
    return metadata.of_value(value) if isinstance(value, _PLAIN) else None


def _circumstances() -> Hashable:
    """The switches that decide dtypes, and the lines that a node's stack trace comes from."""
    frame, lines = inspect.currentframe(), []
    while frame := frame and frame.f_back:
        lines.append((id(frame.f_code), frame.f_lasti))
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return autocast, torch.get_default_dtype(), *lines


def _record(
    tracer: Any, last: Node, tensors: list[torch.Tensor], inputs: list[Node], result: Any
) -> _Call | None:
    """None unless the call has only computed one tensor from its arguments."""
    nodes = []
    while (last := last.next).op != "root":
        nodes += [] if scalars.is_arithmetic(last) else [last]
    if not nodes or not isinstance(result, torch.Tensor) or not _describe(result, []):
        return None
    known = {*inputs, *nodes}
    for node in nodes:
        if not isinstance(node.target, OpOverload) or node.target.namespace != "aten":
            return None
        closed = all(n in known or scalars.is_number(n) for n in node.all_input_nodes)
        if not closed or graphs.mutates(node) or scalars.new_symbols(node):
            return None
    if torch_private.node_of(tracer, result) is not nodes[-1]:
        return None
    shares = [x.untyped_storage() is result.untyped_storage() for x in tensors]
    same = bool(tensors) and result is tensors[0]
    call = _Call(inputs, nodes, same, any(shares[:1]))
    exact = metadata.of_value(_result(call, tensors)) == metadata.of_value(result)
    return call if exact and not any(shares[1:]) else None


def _result(call: _Call, tensors: list[torch.Tensor]) -> torch.Tensor:
    if call.gives_its_input:
        return tensors[0]
    first = call.nodes[-1].meta["val"]
    # A new tensor with symbolic sizes costs nearly as much as the call. Only a static one needs the
    # right memory, by which tracing tells whether a number that it has read may have changed.
    if sizes.symbols_of(first):
        return torch_private.snapshot(first)
    with torch_private.unrecorded():
        if call.is_view:
            return tensors[0].as_strided(first.shape, first.stride(), first.storage_offset())
        return torch.empty_strided(
            first.shape, first.stride(), dtype=first.dtype, device=first.device
        )


def _repeat(
    call: _Call, tracer: Any, tensors: list[torch.Tensor], inputs: list[Node]
) -> torch.Tensor:
    copies = dict(zip(call.inputs, inputs, strict=True))
    for node in call.nodes:
        copies[node] = tracer.graph.node_copy(node, lambda source: copies.get(source, source))
    result = _result(call, tensors)
    torch_private.bind(tracer, result, copies[call.nodes[-1]])
    return result
