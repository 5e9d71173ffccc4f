"""Gives each spec its dynamism and its upper-bound shape."""

import math

from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from vkdelegate.edge import graphs, ports, sizes
from vkdelegate.edge.ranges import ranges_of, widen_through_branches
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.spec import Dynamism, TensorSpec, require_specs, specs_of
from vkdelegate.errors import ExportError

MODES = ("upper_bound", "full_dynamic")


class DynamicShapePropPass(PassBase):
    """Needs specs. `ranges` is the program that the graph came from, or its `range_constraints`.

    Under "upper_bound", a size gets a true bound by interval arithmetic, and only one that depends
    on data may lack it. Under "full_dynamic", every tensor with a symbolic size is unbound.
    """

    def __init__(self, ranges: ExportedProgram | Ranges, mode: str = "upper_bound") -> None:
        if mode not in MODES:
            raise ExportError(f"memory_planning is {mode!r}; use one of {', '.join(MODES)}")
        if isinstance(ranges, ExportedProgram):
            ranges = ranges_of(ranges.graph_module, ranges.range_constraints)
        self.ranges = dict(ranges)
        self.mode = mode

    def call(self, graph_module: GraphModule) -> PassResult:
        nodes = list(graphs.all_nodes(graph_module))
        require_specs(nodes)
        widen_through_branches(graph_module, self.ranges)
        if self.mode == "upper_bound":
            self._require_bounded_inputs(graph_module)
        scratch = [spec for node in nodes for spec in node.meta.get("scratch_specs", ())]
        changes = [self.bound(spec) for spec in (*specs_of(nodes), *scratch)]
        return PassResult(graph_module, any(changes))

    def bound(self, spec: TensorSpec) -> bool:
        """Sets one spec's dynamism and upper-bound shape, and says whether they changed."""
        before = (spec.dynamism, spec.upper_bound_shape)
        highs = self._highs(spec)
        if not sizes.symbols_of(spec.shape):
            spec.dynamism, spec.upper_bound_shape = Dynamism.STATIC, spec.shape
        elif self.mode == "full_dynamic" or math.inf in highs:
            spec.dynamism, spec.upper_bound_shape = Dynamism.DYNAMIC_UNBOUND, None
        else:
            spec.dynamism = Dynamism.DYNAMIC_BOUND
            spec.upper_bound_shape = tuple(max(int(high), 0) for high in highs)
        return before != (spec.dynamism, spec.upper_bound_shape)

    def _highs(self, spec: TensorSpec) -> list[float]:
        return [sizes.highest(sizes.ranged(size, self.ranges)) for size in spec.shape]

    def _require_bounded_inputs(self, graph_module: GraphModule) -> None:
        for node, name in ports.input_names(graph_module).items():
            for spec in specs_of(node):
                if math.inf in (highs := self._highs(spec)):
                    raise ExportError(
                        f"axis {highs.index(math.inf)} of input '{name}' has no upper bound; give "
                        'its Dim a max, or use memory_planning="full_dynamic"'
                    )


def planning_for(graph_module: GraphModule, ranges: Ranges) -> str:
    """The `memory_planning` that a graph's inputs allow, "upper_bound" if they all have one."""
    symbols = sizes.symbols_of(graphs.value_of(graphs.placeholders(graph_module)))
    bounded = all(math.isfinite(sizes.highest(sizes.ranged(s, ranges))) for s in symbols)
    return "upper_bound" if bounded else "full_dynamic"
