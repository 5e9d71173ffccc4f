"""Turns the scratch that delegates declare into specs for the memory planner."""

from torch import uint8
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from vkdelegate.edge import sizes
from vkdelegate.edge.delegate import Delegate, delegate_calls
from vkdelegate.edge.spec import TensorSpec
from vkdelegate.errors import ExportError
from vkdelegate.passes.dynamic_shapes import DynamicShapePropPass


class DelegateScratchSpecPass(PassBase):
    """Sets each delegate call's `meta["scratch_specs"]`: one `uint8` vector per declared block.

    The call's arguments do not change. `shapes` bounds the blocks whose sizes are symbolic. The
    planner later writes their byte ranges in `meta["scratch_ranges"]`.
    """

    def __init__(self, shapes: DynamicShapePropPass | None = None) -> None:
        self.shapes = shapes or DynamicShapePropPass({})

    def call(self, graph_module: GraphModule) -> PassResult:
        modified = False
        for call in delegate_calls(graph_module):
            if "spec" not in call.meta:
                raise ExportError(f"'{call.name}' has no spec; run SpecPropPass first")
            old = call.meta.pop("scratch_specs", [])
            new = self._specs(call)
            if list(map(_identity, old)) == list(map(_identity, new)):
                new = old
            else:
                call.meta.pop("scratch_ranges", None)
                modified = True
            if new:
                call.meta["scratch_specs"] = new
        return PassResult(graph_module, modified)

    def _specs(self, call: Node) -> list[TensorSpec]:
        delegate: Delegate = call.meta["delegate"]
        specs = []
        for label, nbytes in delegate.compiled.scratch:
            nbytes = sizes.expression(nbytes)
            if sizes.highest(sizes.ranged(nbytes, self.shapes.ranges)) < 1:
                raise ExportError(
                    f"the backend '{delegate.backend}' declares {nbytes} bytes for its scratch "
                    f"'{label}'; a block needs at least 1"
                )
            spec = TensorSpec(
                uint8, (nbytes,), (0,), device=delegate.device, device_index=delegate.device_index
            )
            spec.label = label
            self.shapes.bound(spec)
            specs.append(spec)
        return specs


def _identity(spec: TensorSpec) -> tuple[object, ...]:
    return spec.label, spec.shape, spec.upper_bound_shape, spec.device, spec.device_index
