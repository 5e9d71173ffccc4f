"""Builds `shaders/matmul.glsl`."""

from typing import Any

import torch

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Local, Rewriter
from vkdelegate.backend.ir.kernel import Matmul
from vkdelegate.backend.ir.products import SUM
from vkdelegate.backend.kernels.interface import REPETITION, Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.kernels.templates import render
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size


class _Builder:
    def __init__(self, kernel: Matmul, interface: Interface) -> None:
        self.kernel, self.interface, self.product = kernel, interface, kernel.product
        self.rows = [ix.variable(f"row{i}", self.product.rows) for i in range(kernel.tile.rows)]
        self.steps = sizes.floor_divide(self.product.depth, 4)
        self.panels = sizes.ceil_divide(self.product.columns, kernel.tile.columns)
        # A slab is one panel of one batch.
        self.slabs = sizes.normal(self.product.batches * self.panels)
        self.slab_vectors = sizes.product((self.product.taps, self.steps, kernel.tile.columns))
        self.row_blocks = sizes.ceil_divide(
            self.product.rows, len(self.rows) * interface.target.lanes
        )
        self.window = self._slabs_per_window()
        self.windowed = self.window != self.slabs
        # The slabs of one repetition.
        self.first = REPETITION * self.window if self.windowed else 0
        self.count = sizes.minimum(self.window, sizes.normal(self.slabs - self.first))

    def printer(self) -> Printer:
        """For a function that has `batch` and the rows."""
        printer = Printer(self.interface, shared=True)
        printer.bind(self.product.variable("batches"), "batch", self.interface.target.panels == 1)
        for i, row in enumerate(self.rows):
            printer.bind(row, f"row{i}")
        return printer

    def _slabs_per_window(self) -> Size:
        """Weights that are too large for one texel buffer are bound a few slabs at a time."""
        limit, nbytes = self.interface.target.texel_bytes, self.kernel.right.nbytes
        if (
            not isinstance(nbytes, int)
            or nbytes <= limit
            or self.interface.is_bundled(self.kernel.right)
        ):
            return self.slabs
        count = limit // (self.slab_vectors * 16)
        while count * self.slab_vectors * 16 % 256:
            count -= 1
        return count or self.slabs

    def main(self) -> dict[str, Any]:
        kernel, product, printer = self.kernel, self.product, self.printer()
        slab_bytes = self.slab_vectors * 16
        nbytes = sizes.normal(self.window * slab_bytes)
        weights, start = self.interface.reading(kernel.right, uniform=True, nbytes=nbytes)
        weights.views["vec4"] = None
        if self.windowed:
            weights.window = (self.first * slab_bytes, self.count * slab_bytes)
        numbers = {
            "row_count": product.rows,
            "row_blocks": self.row_blocks,
            "panels": self.panels,
            "first_slab": self.first,
            "slab_count": self.count,
            "slab_vectors": self.slab_vectors,
            "first_vector": start // 4,
            "taps": product.taps,
            "steps": self.steps,
            "quads": sizes.ceil_divide(product.columns, 4),
        }
        # Always pushed, each in a place of its own, so that no size changes the source.
        fields: dict[str, Any] = {k: self.interface.own_parameter(n) for k, n in numbers.items()}
        fields["fetch"] = lambda at: printer.fetch(weights, "vec4", at)
        fields["has_taps"], fields["has_batches"] = product.taps != 1, product.batches != 1

        step = ix.variable("step", self.steps)
        printer.enter()
        printer.bind(product.variable("taps"), "tap")
        printer.enter()
        printer.bind(step, "step")

        def left(row: ix.Index, lane: int) -> str:
            at = {product.variable("rows"): row, product.variable("depth"): step * 4 + lane}
            return printer.value(Rewriter(at)(kernel.left)).text

        fields["left"] = [[left(row, lane) for lane in range(4)] for row in self.rows]
        fields["per_step"], fields["per_tap"] = printer.leave(), printer.leave()
        fields["per_tile"] = printer.take()
        return fields

    def epilogue(self) -> dict[str, Any]:
        """For four columns of every row."""
        kernel, product, printer = self.kernel, self.product, self.printer()
        quad = ix.variable("quad", sizes.ceil_divide(product.columns, 4))
        printer.bind(quad, "quad", self.interface.target.panels == 1)
        aligned = sizes.quotient(product.columns, 4) is not None
        columns = [(quad * 4 + lane).clamp(product.columns) for lane in range(4)]
        stores = []
        for i, row in enumerate(self.rows):
            values, places = [], []
            for lane, column in enumerate(columns):
                total = Local(f"sum{i}.{'xyzw'[lane]}", torch.float32)
                printer.bind(total, total.name)
                at = {product.variable("rows"): row, product.variable("columns"): column}
                rewrite = Rewriter(at, locals_={SUM: total})
                values.append(rewrite(kernel.result))
                places.append(rewrite.index(kernel.position))
            if aligned:
                stores.append(printer.store_four(kernel.output, places[0] // 4, values))
                continue
            limit = printer.size(product.columns)
            stores.append(
                "\n".join(
                    f"if (4 * quad + {lane} < {limit}) {printer.store(kernel.output, place, value)}"
                    for lane, (place, value) in enumerate(zip(places, values, strict=True))
                )
            )
        return {"epilogue": printer.take(), "stores": stores}


def build(kernel: Matmul, interface: Interface) -> Dispatch:
    builder = _Builder(kernel, interface)
    fields = builder.main() | builder.epilogue()
    source = render("matmul.glsl", interface, tile=kernel.tile, **fields)
    groups = builder.row_blocks * sizes.ceil_divide(builder.count, interface.target.panels)
    cost = builder.count * builder.slab_vectors * kernel.product.rows * 8
    repeats = sizes.ceil_divide(builder.slabs, builder.window) if builder.windowed else 1
    return Dispatch(
        kernel.label, source, interface.operands, interface.parameters, groups, cost, repeats
    )
