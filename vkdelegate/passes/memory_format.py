"""Rewrites operators between their `memory_format` and their `dim_order` forms."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from vkdelegate.edge import graphs
from vkdelegate.edge.dim_order import (
    WITH_DIM_ORDER,
    WITH_MEMORY_FORMAT,
    DimOrder,
    dim_order_of,
    named_orders,
)
from vkdelegate.errors import ExportError


class _Rewrite(PassBase):
    targets: dict[Any, Any]
    old_argument: str

    def new_argument(self, node: Node, old: Any, source: torch.Tensor | None) -> dict[str, Any]:
        raise NotImplementedError

    def call(self, graph_module: GraphModule) -> PassResult:
        modified = False
        for module in graphs.nested_modules(graph_module):
            nodes = [node for node in module.graph.nodes if node.target in self.targets]
            for node in nodes:
                kwargs = dict(node.kwargs)
                source = graphs.value_of(node.args[0])
                source = source if isinstance(source, torch.Tensor) else None
                new = self.new_argument(node, kwargs.pop(self.old_argument, None), source)
                node.target, node.kwargs = self.targets[node.target], kwargs | new
            if nodes:
                module.recompile()
                modified = True
        return PassResult(graph_module, modified)


def _rank(node: Node, source: torch.Tensor | None) -> int:
    return len(node.args[0]) if source is None else source.dim()  # type: ignore[arg-type]


class MemoryFormatOpsPass(_Rewrite):
    """Makes every operator that takes a `memory_format` take a `dim_order`."""

    targets = WITH_DIM_ORDER
    old_argument = "memory_format"

    def new_argument(self, node: Node, old: Any, source: torch.Tensor | None) -> dict[str, Any]:
        default = torch.contiguous_format if source is None else torch.preserve_format
        wanted = default if old is None else old
        order: DimOrder | None = named_orders(_rank(node, source)).get(wanted)
        if wanted is torch.preserve_format and source is not None:
            order = dim_order_of(source)
        if order is None:
            raise ExportError(f"'{node.name}' asks for {wanted} at rank {_rank(node, source)}")
        return {"dim_order": list(order)}


class DimOrderOpsRevertPass(_Rewrite):
    """Gives back an equivalent graph of operators that take a `memory_format`."""

    targets = WITH_MEMORY_FORMAT
    old_argument = "dim_order"

    def new_argument(self, node: Node, old: Any, source: torch.Tensor | None) -> dict[str, Any]:
        if old is None:
            return {}
        for memory_format, order in named_orders(len(old)).items():
            if order == tuple(old):
                return {"memory_format": memory_format}
        if source is not None and dim_order_of(source) == tuple(old):
            return {"memory_format": torch.preserve_format}
        raise ExportError(
            f"no memory format gives the dim order {list(old)} of '{node.name}', and it is not the "
            "input's order; permute the tensor instead, or keep the dim order operators"
        )
