"""The interface between the edge layer and a backend."""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from vkdelegate.edge import graphs
from vkdelegate.edge.dim_order import DimOrder
from vkdelegate.edge.sizes import Ranges, Size

# The refusal that says least. If a part of the decomposition is to blame, that is named.
NO_LOWERING = "the backend has no lowering for it"
RANDOM = "these random numbers come from PyTorch's generator"


@dataclass(frozen=True)
class Preprocessed:
    """A compiled partition. It is called with its tensor inputs, its outputs and its scratch."""

    data: bytes
    # (label, nbytes) of each block that it needs during one call.
    scratch: Sequence[tuple[str, Size]] = ()
    # The symbols whose values a call must pass, in order.
    symbols: Sequence[Any] = ()
    # What `data` refers to by key, such as constants. A program stores equal blobs once.
    blobs: Mapping[int, Any] = field(default_factory=dict)
    # For an output, the tensor inputs whose memory it may be given, all by position.
    overwrites: Mapping[int, Sequence[int]] = field(default_factory=dict)
    # Conditions on the symbols that a run checks before the call, and the message of each.
    assumptions: Mapping[Any, str] = field(default_factory=dict)
    # The most bytes of scratch that are alive at once, if that is less than the blocks.
    live_scratch_bytes: int | None = None
    # One line for `Program.summary()`.
    description: str = ""
    # For an output that the call writes only a part of, the input that it must start as.
    bases: Mapping[int, int] = field(default_factory=dict)


class Partitioner(abc.ABC):
    """Says which nodes a backend takes, and compiles groups of them."""

    backend: str  # the name that a runtime knows it by
    device: str
    device_index: int = 0
    skip_ops: Sequence[Any] = ()
    require_full: bool = False
    # Functions that take the place of operators, which are named as in `skip_ops`.
    decompositions: Mapping[Any, Callable[..., Any]] = MappingProxyType({})
    # Whether it takes the operator that random numbers are made from.
    draws_random_numbers: bool = False

    def suited_to(self, nodes: Sequence[Node]) -> "Partitioner":
        """The partitioner that is to work on a program with these nodes."""
        return self

    @abc.abstractmethod
    def refusal(self, node: Node, ranges: Ranges) -> str | None:
        """Why the backend cannot run this operator call; None if it can.

        The call and its inputs have specs.
        """

    @abc.abstractmethod
    def preprocess(self, partition: ExportedProgram) -> Preprocessed:
        """Compiles a partition.

        Every node has specs. A placeholder's has the dim order in which the input lies in memory,
        and the output node's have those that are wanted. A constant's is `const`, and a mutable
        buffer's has the `mem_obj_id` `DEDICATED`. The orders are also in each placeholder's
        `meta["dim_order"]`, and in the output node's `meta["dim_orders"]`.
        """


@dataclass(frozen=True)
class Delegate:
    """What a `call_delegate` node has in its `meta["delegate"]`."""

    backend: str
    device: str
    device_index: int
    compiled: Preprocessed
    operator_count: int
    # The dim orders that it was compiled for, of its tensor inputs and of its outputs.
    input_orders: Sequence[DimOrder] = ()
    output_orders: Sequence[DimOrder] = ()


def call_delegate(*arguments: Any) -> tuple[Any, ...]:
    """The target of a node that runs a compiled partition."""
    raise NotImplementedError("a delegate runs only in the runtime; use vkdelegate.load")


def delegate_calls(graph_module: GraphModule) -> list[Node]:
    return [node for node in graphs.all_nodes(graph_module) if node.target is call_delegate]
