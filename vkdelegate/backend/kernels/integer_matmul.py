"""Builds `shaders/quantize_rows.glsl` and `shaders/integer_matmul.glsl`."""

from typing import Any

import torch

from vkdelegate.backend.algorithms.quantized import NO_OFFSET
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Load, Local, Rewriter
from vkdelegate.backend.ir.integer_kernels import (
    ROWS,
    SCALES,
    STEP_TERMS,
    SUMS,
    TERMS,
    IntegerMatmul,
    QuantizeRows,
    blocks_of,
    place_in,
)
from vkdelegate.backend.ir.matmul_kernels import Product
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer, Ref
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.backend.kernels.tiles import TileBuilder
from vkdelegate.backend.schedule import tiling
from vkdelegate.edge import sizes


def _term(product: Product, group: ix.Index, term: int) -> dict[ix.Index, ix.Index]:
    tap, stretch = ix.unflatten(group, (product.taps, product.depth // TERMS))
    return {product.variable("taps"): tap, product.variable("depth"): stretch * TERMS + term}


def build_quantizer(kernel: QuantizeRows, interface: Interface) -> Dispatch:
    product, printer = kernel.product, Printer(interface, shared=False)
    _, blocks, groups, _ = blocks_of(product)
    fields: dict[str, Any] = {"groups": printer.size(groups), "blocks": printer.run("rows", ROWS)}
    fields |= {"rows": printer.run("rows"), "batches": printer.run("batches")}
    fields |= {"head": printer.take(), "bits": kernel.bits, "has_codes": kernel.has_codes}
    extents = {"block": blocks, "group": groups, "member": ROWS}
    block, group, member = (ix.variable(*each) for each in extents.items())
    variables = (block, group, member, product.variable("batches"), product.variable("rows"))
    for variable, name in zip(variables, (*extents, "batch", "row"), strict=True):
        printer.bind(variable, name)

    order = (0, 2, 4, 6, 1, 3, 5, 7) if kernel.bits == 4 else range(STEP_TERMS)
    terms = [first + n for first in range(0, TERMS, STEP_TERMS) for n in order]
    values = [printer.value(Rewriter(_term(product, group, n))(kernel.result)) for n in terms]
    fields["vectors"] = ["vec4({}, {}, {}, {})".format(*values[n:]) for n in range(0, TERMS, 4)]
    fields["loads"] = printer.take()

    places = {f"word{n}": member * 2 + (n // 2 * 2 * ROWS + n % 2) for n in range(TERMS // 4)}
    stores = []
    for name, word in (places | {"scale": member + SCALES, "sum": member + SUMS}).items():
        printer.bind(value := Local(name, torch.int32), name)
        stores.append(printer.store(kernel.output, place_in(product, block, group, word), value))
    source = render(
        "quantize_rows.glsl", interface, **fields, stores="\n".join([printer.take(), *stores])
    )
    runs = interface.split.runs
    count = runs["batches"][1] * sizes.round_up(runs["rows"][1], ROWS) * groups
    return interface.dispatch(
        kernel, source, sizes.ceil_divide(count, interface.target.tuning.workgroup)
    )


def build(tile: Tile, kernel: IntegerMatmul, interface: Interface) -> Dispatch:
    product, builder = kernel.product, TileBuilder(kernel, interface, tile, is_quick=False)
    groups = blocks_of(product)[2]
    builder.push(groups=groups)
    printer = builder.printer()
    printer.enter()
    printer.bind(group := ix.variable("group", groups), "group")

    def of_row(m: int, first: int, per_row: int) -> list[Ref]:
        """A row's words, among those of its block from `first` on."""
        block, start = builder.rows[m - m % ROWS] // ROWS, first + m % ROWS * per_row
        places = [place_in(product, block, group, start + n) for n in range(per_row)]
        return [printer.value(Load(place, kernel.integers)) for place in places]

    def quads(expr: Expr, term: int = 0) -> list[str]:
        first = builder.panel * tile.columns
        return printer.quads(expr, _term(product, group, term), kernel.column, first, tile.columns)

    rows, steps = range(tile.rows), []
    for first in range(0, TERMS, STEP_TERMS):
        left = [of_row(m, first // STEP_TERMS * 2 * ROWS, 2) for m in rows]
        words = [quads(kernel.word, first + n) for n in range(0, STEP_TERMS, kernel.per_word)]
        steps.append((printer.take(), left, words))
    fields: dict[str, Any] = {"steps": steps, "has_offsets": kernel.offset is not NO_OFFSET}
    fields["factors"] = list(zip(quads(kernel.scale), quads(kernel.offset), strict=True))
    fields["row_scales"] = [of_row(m, SCALES, 1)[0] for m in rows]
    fields["row_sums"] = [of_row(m, SUMS, 1)[0] for m in rows]
    fields |= {"scaling": printer.leave(), "per_tile": printer.take()}
    fields["slices"] = tiling.slices_of(product.problem, tile, interface.target)
    return builder.dispatch("integer_matmul.glsl", bits=kernel.bits, spacing=1, **fields)
