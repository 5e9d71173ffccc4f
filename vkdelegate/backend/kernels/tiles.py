"""Builds `shaders/include/tiles.glsl`, for the products in register tiles."""

from dataclasses import replace
from typing import Any

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.matmul_kernels import Matmul
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.kernels import epilogue, recompute
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Decoding, Printer
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.backend.schedule import tiling
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size


class TileBuilder:
    """`is_quick` says that the sums are of float16 operands, so a row may be computed again."""

    def __init__(self, kernel: Matmul, interface: Interface, tile: Tile, is_quick: bool) -> None:
        self.kernel, self.interface, self.tile, self.is_quick = kernel, interface, tile, is_quick
        product, runs = kernel.product, interface.split.runs
        self.rows = [ix.variable(f"row{i}", product.rows) for i in range(tile.rows)]
        self.panel = ix.variable("panel", kernel.panels)
        self.lanes, self._across = tiling.workgroup_of(product.problem, tile, interface.target)
        panels = sizes.ceil_divide(runs["columns"][1], tile.columns)
        row_blocks = sizes.ceil_divide(runs["rows"][1], tile.rows * self.lanes)
        # A slab is one panel of one batch.
        slabs = runs["batches"][1] * panels
        slab_blocks = sizes.ceil_divide(slabs, self._across)
        self._workgroups = row_blocks * slab_blocks
        cached = interface.target.tuning.tiled.cached_bytes
        shares_rows = sizes.known_le(kernel.right.nbytes, cached)
        self.fields: dict[str, Any] = {"tile": tile, "lanes": self.lanes, "across": self._across}
        self.fields |= {"has_taps": product.taps != 1, "has_batches": product.batches != 1}
        self.push(
            row_start=runs["rows"][0],
            row_end=sum(runs["rows"]),
            neighbours=slab_blocks if shares_rows else row_blocks,
            panel_start=sizes.floor_divide(runs["columns"][0], tile.columns),
            slab_count=slabs,
            quads=sizes.ceil_divide(product.columns, 4),
        )
        if cached:
            self.push(shares_rows=int(shares_rows))
        if product.batches != 1:
            self.push(batch_start=runs["batches"][0], panel_count=panels, panels=kernel.panels)

    def push(self, **numbers: Size) -> None:
        """Always, and each in a place of its own, so that no size changes the source."""
        self.fields |= {name: self.interface.own_parameter(n) for name, n in numbers.items()}

    def printer(self, decoding: Decoding = Decoding.EXACT) -> Printer:
        """For a function that has `batch` and the rows."""
        printer = Printer(self.interface, shared=True, addresses=True, decoding=decoding)
        printer.bind(self.kernel.product.variable("batches"), "batch", self._across == 1)
        printer.bind(self.panel, "panel")
        for i, row in enumerate(self.rows):
            printer.bind(row, f"row{i}")
        return printer

    def dispatch(self, template: str, **fields: Any) -> Dispatch:
        kernel, interface, printer = self.kernel, self.interface, self.printer()
        fields = {"spacing": self.lanes, **self.fields, **fields}
        fields["stores"] = epilogue.stores(printer, kernel, self.rows, self._across == 1)
        fields["epilogue"] = printer.take()
        fields["is_compact"] = interface.target.tuning.tiled.epilogue != "guarded"
        fields["has_edge"] = sizes.quotient(kernel.product.columns, self.tile.columns) is None
        fields["again"] = self.is_quick and recompute.fields(kernel, interface, shared=True)
        dispatch = interface.dispatch(
            kernel, render(template, interface, **fields), self._workgroups
        )
        return replace(dispatch, iterations=recompute.iterations(kernel, self.tile) * self.is_quick)
