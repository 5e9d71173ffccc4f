"""When each tensor of a graph, nested ones included, is first written and last read."""

import operator
from dataclasses import dataclass, field

from torch.fx import GraphModule, Node

from vkdelegate.edge import control_flow, graphs
from vkdelegate.edge.delegate import call_delegate
from vkdelegate.edge.spec import TensorSpec, specs_of


@dataclass
class Liveness:
    """Times count the nodes in the order in which they are written, a `cond`'s branches one after
    the other; so what only one branch uses can share memory with what only the other does."""

    first: dict[TensorSpec, int] = field(default_factory=dict)
    last: dict[TensorSpec, int] = field(default_factory=dict)
    calls: dict[Node, int] = field(default_factory=dict)
    # When each node has run, with all that is nested in it.
    done: dict[Node, int] = field(default_factory=dict)
    now: int = 0

    @classmethod
    def of(cls, graph_module: GraphModule) -> "Liveness":
        liveness = cls()
        liveness._touch(specs_of(graphs.placeholders(graph_module)))
        liveness._walk(graph_module)
        return liveness

    def _touch(self, specs: list[TensorSpec]) -> None:
        for spec in specs:
            self.first.setdefault(spec, self.now)
            self.last[spec] = self.now

    def _walk(self, graph_module: GraphModule) -> None:
        for node in graph_module.graph.nodes:
            if node.op == "placeholder" or node.target is operator.getitem:
                continue
            self.now += 1
            if node.target is control_flow.COND:
                self._touch(specs_of(node.args[0]))
                for body in control_flow.bodies(node):
                    self._walk(body.module)
                    self._touch(specs_of(node))
            elif control_flow.is_control_flow(node):
                self._walk_loop(node)
            else:
                self._touch(specs_of((node, node.all_input_nodes)))
                self._touch(node.meta.get("scratch_specs", []))
            if node.target is call_delegate:
                self.calls[node] = self.now
            self.done[node] = self.now

    def _walk_loop(self, node: Node) -> None:
        bodies = control_flow.bodies(node)
        self._touch(specs_of((node, node.all_input_nodes)))
        for body in bodies:
            self.now += 1
            self._touch(specs_of([inner for inner, _ in body.sliced]))
            self._walk(body.module)
        # The next iteration needs these again.
        self.now += 1
        self._touch(specs_of((node, [x for _, x in bodies[0].shared + bodies[0].sliced])))
