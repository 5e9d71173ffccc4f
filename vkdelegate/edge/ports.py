"""What the placeholders and the last outputs of a method's graph stand for."""

from dataclasses import dataclass

import torch
from torch.fx import GraphModule, Node

from vkdelegate.edge import constants, graphs


@dataclass(eq=False)
class State:
    """A mutable buffer. The methods that share it have the same object."""

    name: str
    initial: torch.Tensor
    is_seed: bool = False  # whether it is the key of the random numbers, which the runtime sets

    @classmethod
    def of(cls, name: str, buffer: torch.Tensor) -> "State":
        """With a copy of the buffer. That of an empty cache takes no memory."""
        value = constants.repeated_value(buffer)
        copy = buffer.detach().cpu().clone() if value is None else value.expand(buffer.shape)
        return cls(name, copy)


@dataclass(frozen=True)
class Ports:
    """In the graph module's `meta["ports"]`. They go by position, as a pass may replace nodes."""

    # For each placeholder, the name of a user's input, or a state.
    inputs: tuple[str | State, ...]
    # The states whose new values are the graph's last outputs.
    updates: tuple[State, ...] = ()
    # The inputs whose new values come before those.
    written: tuple[str, ...] = ()


def _by_placeholder(graph_module: GraphModule) -> dict[Node, str | State]:
    nodes = graphs.placeholders(graph_module)
    if (ports := graph_module.meta.get("ports")) is None:  # straight from torch.export
        return {node: node.name for node in nodes}
    return dict(zip(nodes, ports.inputs, strict=True))


def input_names(graph_module: GraphModule) -> dict[Node, str]:
    """The placeholders that are no state, with the names that the user knows them by."""
    return {n: port for n, port in _by_placeholder(graph_module).items() if isinstance(port, str)}


def states(graph_module: GraphModule) -> dict[Node, State]:
    return {n: port for n, port in _by_placeholder(graph_module).items() if isinstance(port, State)}


def state_updates(graph_module: GraphModule) -> list[tuple[Node, Node]]:
    """The placeholder of each state that the graph changes, with the node of its new value."""
    updates = graph_module.meta.get("ports", Ports(())).updates
    by_state = {state: node for node, state in states(graph_module).items()}
    results = graphs.outputs(graph_module)
    values = results[len(results) - len(updates) :]
    return [(by_state[state], value) for state, value in zip(updates, values, strict=True)]
