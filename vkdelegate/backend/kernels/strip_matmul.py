"""Builds `shaders/strip_matmul.glsl`."""

from dataclasses import dataclass, replace
from typing import Any

from vkdelegate.backend.algorithms.quantized import NO_OFFSET
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Rewriter
from vkdelegate.backend.ir.matmul_kernels import Matmul, QuantizedMatmul
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.kernels import epilogue
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer, Ref
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.edge import sizes


def _bound_rows(printer: Printer, kernel: Matmul, count: int) -> list[ix.Index]:
    """For a function that has `batch` and so many rows."""
    rows = [ix.variable(f"row{i}", kernel.product.rows) for i in range(count)]
    printer.enter()
    printer.bind(kernel.product.variable("batches"), "batch", uniform=True)
    for i, row in enumerate(rows):
        printer.bind(row, f"row{i}", uniform=True)
    return rows


@dataclass(frozen=True)
class _Shape:
    tile: Tile
    lanes: int
    slices: int
    step_terms: int
    # Whether quantized weights' scales and offsets go into each step's sums.
    is_factored: bool = False


def _sums(kernel: Matmul, interface: Interface, shape: _Shape) -> dict[str, Any]:
    product, printer = kernel.product, Printer(interface, shared=False, addresses=True)
    tile, slices = shape.tile, shape.slices
    per_tap = sizes.floor_divide(product.depth, shape.step_terms)
    # Slices share out the steps of all taps together.
    taps = product.taps if slices == 1 else 1
    steps = per_tap if slices == 1 else sizes.product((product.taps, per_tap))
    numbers = {"taps": taps, "steps": steps, "quads": sizes.ceil_divide(product.columns, 4)}
    fields: dict[str, Any] = {name: printer.size(size) for name, size in numbers.items()}
    fields |= {"rows": printer.run("rows"), "batches": printer.run("batches")}
    fields |= {"bundles": printer.run("columns", tile.columns), "bits": 0, "fours": []}

    rows = _bound_rows(printer, kernel, tile.rows)
    bundle = ix.variable("bundle", sizes.floor_divide(kernel.padded_columns, tile.columns))
    printer.bind(bundle, "bundle")
    printer.enter()
    printer.bind(own_tap := ix.variable("tap", taps), "tap", uniform=True)
    printer.enter()
    printer.bind(step := ix.variable("step", steps), "step", uniform=slices == 1)
    tap, step = (own_tap, step) if slices == 1 else ix.unflatten(step, (product.taps, per_tap))

    def place(term: int) -> dict[ix.Index, ix.Index]:
        depth = step * shape.step_terms + term
        return {product.variable("taps"): tap, product.variable("depth"): depth}

    def quads(expr: Expr, term: int = 0) -> list[str]:
        return printer.quads(expr, place(term), kernel.column, bundle * tile.columns, tile.columns)

    def left(term: int, row: ix.Index) -> Ref:
        return printer.value(Rewriter({**place(term), product.variable("rows"): row})(kernel.left))

    factored = kernel if shape.is_factored and isinstance(kernel, QuantizedMatmul) else None
    # Between fences, a value that was loaded before its row's turn would wait in memory.
    loads_late = interface.target.quirks.fences and tile.rows > 1
    for first in range(0, shape.step_terms, 4):
        terms, weights = range(first, first + 4), []
        for term in terms:
            for row in [] if loads_late else rows:
                left(term, row)
            columns = quads(factored.word if factored else kernel.weight, term)
            weights.append((printer.take(), columns))
        lefts = [([left(term, row) for term in terms], printer.take()) for row in rows]
        fields["fours"].append((weights, lefts))
    if factored:
        fields |= {"bits": factored.bits, "has_offsets": factored.offset is not NO_OFFSET}
        fields["factors"] = list(zip(quads(factored.scale), quads(factored.offset), strict=True))
    fields["scaling"] = printer.leave()
    return fields | {
        "per_tap": printer.leave(),
        "per_tile": printer.leave(),
        "head": printer.take(),
    }


def _width(most: int, lanes: int, panel: int) -> int:
    """The columns of an invocation. It is best if a workgroup reads whole panels, which then
    stream through the cache."""
    widths = [width for width in range(4, most + 1, 4) if panel % width == 0]
    return max(widths, key=lambda width: (lanes * width % panel == 0, width))


def _build(kernel: Matmul, interface: Interface, shape: _Shape, has_one_row: bool) -> Dispatch:
    tile = Tile(shape.tile.rows, _width(shape.tile.columns, shape.lanes, kernel.tile.columns))
    fields = _sums(kernel, interface, replace(shape, tile=tile))
    printer = Printer(interface, shared=False)
    rows = _bound_rows(printer, kernel, tile.rows)
    fields["stores"] = epilogue.stores(printer, kernel, rows, uniform=False)
    fields["epilogue"] = "\n".join(reversed([printer.leave(), printer.take()]))
    fields |= {"tile": tile, "lanes": shape.lanes, "slices": shape.slices}
    fields["has_one_row"] = has_one_row
    source, runs = render("strip_matmul.glsl", interface, **fields), interface.split.runs
    across = sizes.ceil_divide(runs["columns"][1], tile.columns * shape.lanes)
    groups = runs["batches"][1] * across * sizes.ceil_divide(runs["rows"][1], tile.rows)
    return interface.dispatch(kernel, source, groups)


def _step_terms(kernel: Matmul, most: float) -> int:
    """Those of one load, doubled while they divide the depth."""
    terms = kernel.step_terms
    while 2 * terms <= most and sizes.quotient(kernel.product.depth, 2 * terms) is not None:
        terms *= 2
    return terms


def build_for_one_row(kernel: Matmul, interface: Interface) -> Dispatch:
    """Memory bounds it, so it takes as many slices as keep the device's loads under way."""
    kernel = replace(kernel, left=kernel.lefts[-1])
    target, problem = interface.target, kernel.product.problem
    strip, width = target.tuning.strip, target.capabilities.width
    lanes, slices, terms = strip.lanes, strip.slices, kernel.step_terms
    bundles = problem.count(problem.rows, strip.vector_columns)
    while lanes % 2 == 0 and bundles * slices < width and 2 * slices * terms <= problem.terms:
        lanes, slices = lanes // 2, slices * 2
    is_factored = isinstance(kernel, QuantizedMatmul) and strip.factored_terms > 0
    if is_factored:
        terms = _step_terms(kernel, min(strip.factored_terms, problem.terms / slices))
    shape = _Shape(Tile(1, strip.vector_columns), lanes, slices, terms, is_factored)
    return _build(kernel, interface, shape, has_one_row=True)


def build(kernel: Matmul, interface: Interface) -> Dispatch:
    strip = interface.target.tuning.strip
    shape = _Shape(strip.tile, strip.lanes, 1, _step_terms(kernel, strip.terms))
    return _build(kernel, interface, shape, has_one_row=False)
