"""Builds `shaders/matmul.glsl`."""

from typing import Any

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Rewriter
from vkdelegate.backend.ir.matmul_kernels import Matmul
from vkdelegate.backend.ir.types import Format
from vkdelegate.backend.kernels import epilogue
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.edge import sizes


class _Builder:
    def __init__(self, kernel: Matmul, interface: Interface) -> None:
        self.kernel, self.interface, self.product = kernel, interface, kernel.product
        self.rows = [ix.variable(f"row{i}", self.product.rows) for i in range(kernel.tile.rows)]
        self.steps = sizes.floor_divide(self.product.depth, 4)
        self.runs = interface.split.runs
        self.panels = sizes.ceil_divide(self.runs["columns"][1], kernel.tile.columns)
        # A slab is one panel of one batch.
        self.slabs = self.runs["batches"][1] * self.panels
        self.row_blocks = sizes.ceil_divide(
            self.runs["rows"][1], len(self.rows) * interface.target.tuning.tiled.lanes
        )

    def printer(self) -> Printer:
        """For a function that has `batch` and the rows."""
        printer = Printer(self.interface, shared=True, addresses=True)
        printer.bind(
            self.product.variable("batches"),
            "batch",
            self.interface.target.tuning.tiled.panels == 1,
        )
        for i, row in enumerate(self.rows):
            printer.bind(row, f"row{i}")
        return printer

    def main(self) -> dict[str, Any]:
        kernel, product, printer = self.kernel, self.product, self.printer()
        weights, shift = self.interface.reading(kernel.right, uniform=True)
        halves = kernel.right.format is Format.ROUNDED
        numbers = {
            "row_start": self.runs["rows"][0],
            "row_end": sum(self.runs["rows"]),
            "row_blocks": self.row_blocks,
            "batch_start": self.runs["batches"][0],
            "panel_start": sizes.floor_divide(self.runs["columns"][0], kernel.tile.columns),
            "panel_count": self.panels,
            "panels": kernel.panels,
            "slab_count": self.slabs,
            "slab_vectors": sizes.floor_divide(kernel.slab_size, 4),
            "first_weight": shift,
            "taps": product.taps,
            "steps": self.steps,
            "quads": sizes.ceil_divide(product.columns, 4),
        }
        if product.batches == 1:
            del numbers["batch_start"], numbers["panel_count"], numbers["panels"]
        # Always pushed, each in a place of its own, so that no size changes the source.
        fields: dict[str, Any] = {k: self.interface.own_parameter(n) for k, n in numbers.items()}
        fields["has_taps"], fields["has_batches"] = product.taps != 1, product.batches != 1

        step = ix.variable("step", self.steps)
        printer.enter()
        printer.bind(product.variable("taps"), "tap")
        printer.enter()
        printer.bind(step, "step")
        printer.bind(first := ix.variable("first vector", kernel.right.count), "at")
        fields["weights"] = [
            printer.fetch_ahead(weights, "vec4", printer.index(first), vector, halves)
            for vector in range(kernel.tile.columns)
        ]

        def left(row: ix.Index, lane: int) -> str:
            at = {product.variable("rows"): row, product.variable("depth"): step * 4 + lane}
            return printer.value(Rewriter(at)(kernel.left)).text

        fields["left"] = [[left(row, lane) for lane in range(4)] for row in self.rows]
        fields["per_step"], fields["per_tap"] = printer.leave(), printer.leave()
        fields["per_tile"] = printer.take()
        return fields

    def epilogue(self) -> dict[str, Any]:
        """For four columns of every row."""
        printer = self.printer()
        stores = epilogue.stores(
            printer, self.kernel, self.rows, self.interface.target.tuning.tiled.panels == 1
        )
        return {"epilogue": printer.take(), "stores": stores}


def build(kernel: Matmul, interface: Interface) -> Dispatch:
    builder = _Builder(kernel, interface)
    fields = builder.main() | builder.epilogue()
    source = render("matmul.glsl", interface, tile=kernel.tile, **fields)
    groups = builder.row_blocks * sizes.ceil_divide(
        builder.slabs, interface.target.tuning.tiled.panels
    )
    return interface.dispatch(kernel, source, groups)
