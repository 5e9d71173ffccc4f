"""Builds `shaders/half_matmul.glsl`."""

from typing import Any

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Expr, Load, Rewriter
from vkdelegate.backend.ir.matmul_kernels import Matmul, QuantizedMatmul
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.kernels import recompute
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Decoding, Printer
from vkdelegate.backend.kernels.tiles import TileBuilder
from vkdelegate.edge import sizes


def first_of_vector(kernel: Matmul, count: int) -> tuple[Load, Expr] | None:
    """The left operand's first element at a `turn` of so many terms, and whether they count; if
    they are one aligned vector."""
    if (turns := sizes.quotient(kernel.product.depth, count)) is None:
        return None
    lane, first = ix.variable("lane", count), ix.variable("turn", turns) * count
    depth = kernel.product.variable("depth")
    load, counts = recompute.unmasked(Rewriter({depth: first + lane})(kernel.left))
    if not isinstance(load, Load) or lane.atom in counts.variables | (load.index - lane).variables:
        return None
    start = load.index - lane
    return (Load(start, load.buffer), counts) if start % count is ix.ZERO else None


def _left(builder: TileBuilder, printer: Printer, count: int, turn: ix.Index) -> dict[str, Any]:
    kernel, product = builder.kernel, builder.kernel.product
    found = first_of_vector(kernel, count) if recompute.reads_scaled(kernel) else None
    vectors, masks = [], []
    for row in builder.rows:
        own = Rewriter({product.variable("rows"): row})
        if found and turn.atom not in found[1].variables:
            first = own(found[0])
            assert isinstance(first, Load)
            vectors.append(list(map(str, printer.halves(first, count))))
            masks.append(printer.value(own(found[1])))
            continue
        fours = printer.quads(own(kernel.left), {}, product.variable("depth"), turn * count, count)
        factor = "" if recompute.reads_scaled(kernel) else " * ACTIVATION_SCALE"
        vectors.append([f"f16vec4({four}{factor})" for four in fours])
        masks.append(printer.value(ex.TRUE))
    return {"left": vectors, "counts": masks}


def _weights(builder: TileBuilder, printer: Printer, count: int, turn: ix.Index) -> dict[str, Any]:
    """For each term of a turn, a vector for each quad of columns."""
    kernel, width = builder.kernel, builder.tile.columns
    depth, column = kernel.product.variable("depth"), builder.panel * width

    def quads(expr: Expr, term: int = 0) -> list[str]:
        return printer.quads(expr, {depth: turn * count + term}, kernel.column, column, width)

    if isinstance(kernel, QuantizedMatmul):
        factors = list(zip(quads(kernel.scale), quads(kernel.offset), strict=True))
        words = [quads(kernel.word, term) for term in range(count)]
        return {"bits": kernel.bits, "factors": factors, "weights": words}
    first = Rewriter({depth: turn * count, kernel.column: column})(kernel.weight)
    assert isinstance(first, Load)
    loads = [Load(first.index + n, first.buffer) for n in range(0, count * width, 8)]
    vectors = [vector for load in loads for vector in printer.halves(load, 8)]
    by_term = [vectors[n : n + width // 4] for n in range(0, len(vectors), width // 4)]
    return {"bits": 0, "factors": [], "weights": by_term}


def build(tile: Tile, kernel: Matmul, interface: Interface) -> Dispatch:
    product, builder = kernel.product, TileBuilder(kernel, interface, tile, is_quick=True)
    count = max(kernel.step_terms, 4 * interface.target.tuning.tiled.half_steps)
    count = count if first_of_vector(kernel, count) else kernel.step_terms
    turns = sizes.floor_divide(product.depth, count)
    builder.push(taps=product.taps, turns=turns)
    printer = builder.printer(Decoding.QUICK if recompute.reads_scaled(kernel) else Decoding.EXACT)
    printer.enter()
    printer.bind(product.variable("taps"), "tap")
    printer.enter()
    printer.bind(turn := ix.variable("turn", turns), "turn")
    fields = _left(builder, printer, count, turn) | _weights(builder, printer, count, turn)
    fields |= {"per_turn": printer.leave(), "per_tap": printer.leave(), "per_tile": printer.take()}
    return builder.dispatch(
        "half_matmul.glsl", halves=True, run_turns=recompute.run_terms(kernel) // count, **fields
    )
