"""Builds `shaders/strip_matmul.glsl`."""

from typing import Any

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Rewriter
from vkdelegate.backend.ir.matmul_kernels import Matmul
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.kernels import epilogue
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Printer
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


def _sums(kernel: Matmul, interface: Interface, tile: Tile, slices: int) -> dict[str, Any]:
    product, printer = kernel.product, Printer(interface, shared=False, addresses=True)
    per_tap = sizes.floor_divide(product.depth, kernel.step_terms)
    # Slices share out the steps of all taps together.
    taps = product.taps if slices == 1 else 1
    steps = per_tap if slices == 1 else sizes.product((product.taps, per_tap))
    numbers = {"taps": taps, "steps": steps, "quads": sizes.ceil_divide(product.columns, 4)}
    fields: dict[str, Any] = {name: printer.size(size) for name, size in numbers.items()}
    fields |= {"rows": printer.run("rows"), "batches": printer.run("batches")}
    fields["bundles"] = printer.run("columns", tile.columns)

    rows = _bound_rows(printer, kernel, tile.rows)
    bundle = ix.variable("bundle", sizes.floor_divide(kernel.padded_columns, tile.columns))
    printer.bind(bundle, "bundle")
    printer.enter()
    printer.bind(own_tap := ix.variable("tap", taps), "tap", uniform=True)
    printer.enter()
    printer.bind(step := ix.variable("step", steps), "step", uniform=slices == 1)
    tap, step = (own_tap, step) if slices == 1 else ix.unflatten(step, (product.taps, per_tap))

    fields["terms"] = []
    for term in range(kernel.step_terms):
        at = {
            product.variable("taps"): tap,
            product.variable("depth"): step * kernel.step_terms + term,
        }
        left = [Rewriter({**at, product.variable("rows"): row})(kernel.left) for row in rows]
        columns = [{kernel.column: bundle * tile.columns + n} for n in range(tile.columns)]
        weights = [printer.value(Rewriter(at | column)(kernel.weight)) for column in columns]
        vectors = ["vec4({}, {}, {}, {})".format(*weights[n:]) for n in range(0, tile.columns, 4)]
        names = list(map(printer.value, left))
        fields["terms"].append((printer.take(), names, vectors))
    printer.leave()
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


def _build(kernel: Matmul, interface: Interface, tile: Tile, slices: int) -> Dispatch:
    tile = Tile(
        tile.rows, _width(tile.columns, interface.target.tuning.strip.lanes, kernel.tile.columns)
    )
    fields = _sums(kernel, interface, tile, slices)
    printer = Printer(interface, shared=False)
    rows = _bound_rows(printer, kernel, tile.rows)
    fields["stores"] = epilogue.stores(printer, kernel, rows, uniform=False)
    fields["epilogue"] = "\n".join(reversed([printer.leave(), printer.take()]))
    source = render("strip_matmul.glsl", interface, tile=tile, slices=slices, **fields)
    runs = interface.split.runs
    across = sizes.ceil_divide(
        runs["columns"][1], tile.columns * interface.target.tuning.strip.lanes
    )
    groups = runs["batches"][1] * across * sizes.ceil_divide(runs["rows"][1], tile.rows)
    return interface.dispatch(kernel, source, groups)


def build_for_one_row(kernel: Matmul, interface: Interface) -> Dispatch:
    target = interface.target
    return _build(
        kernel, interface, Tile(1, target.tuning.strip.vector_columns), target.tuning.strip.slices
    )


def build(kernel: Matmul, interface: Interface) -> Dispatch:
    return _build(kernel, interface, interface.target.tuning.strip.tile, 1)
