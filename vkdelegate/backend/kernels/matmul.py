"""Builds `shaders/matmul.glsl`."""

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.expr import Rewriter
from vkdelegate.backend.ir.matmul_kernels import Matmul
from vkdelegate.backend.ir.tiles import Tile
from vkdelegate.backend.kernels import recompute
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.printer import Decoding
from vkdelegate.backend.kernels.tiles import TileBuilder
from vkdelegate.edge import sizes


def build(tile: Tile, kernel: Matmul, interface: Interface) -> Dispatch:
    product, target = kernel.product, interface.target
    is_quick = recompute.reads_scaled(kernel) and recompute.is_possible(kernel, tile, target)
    builder = TileBuilder(kernel, interface, tile, is_quick)
    count = target.tuning.tiled.steps
    while count > 1 and sizes.quotient(product.depth, 4 * count) is None:
        count //= 2
    turns, halves = sizes.floor_divide(product.depth, 4 * count), kernel.right.format.is_rounded
    weights, shift = interface.reading(kernel.right, uniform=True, halves=halves)
    vectors = sizes.floor_divide(kernel.slab_size, 4)
    builder.push(slab_vectors=vectors, first_weight=shift, taps=product.taps, turns=turns)

    printer = builder.printer(Decoding.QUICK if is_quick else Decoding.EXACT)
    printer.enter()
    printer.bind(product.variable("taps"), "tap")
    printer.enter()
    printer.bind(turn := ix.variable("turn", turns), "turn")
    printer.bind(first := ix.variable("first vector", kernel.right.count), "at")

    def left(row: ix.Index, term: int) -> str:
        at = {product.variable("rows"): row, product.variable("depth"): turn * 4 * count + term}
        return printer.value(Rewriter(at)(kernel.left)).text

    steps = []
    for step in range(count):
        places = range(step * tile.columns, (step + 1) * tile.columns)
        right = [
            printer.fetch_ahead(weights, "vec4", printer.index(first), n, halves) for n in places
        ]
        lefts = [[left(row, 4 * step + lane) for lane in range(4)] for row in builder.rows]
        steps.append((printer.take(), lefts, right))
    printer.leave()
    scopes = {"per_tap": printer.leave(), "per_tile": printer.take()}
    return builder.dispatch("matmul.glsl", steps=steps, **scopes)
