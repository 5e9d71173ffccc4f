"""Fourier transforms, and the ends of complex arithmetic. `passes/decompositions` has the rest.

Here a complex tensor is a real one with a last axis of 2.
"""

from vkdelegate.backend.algorithms import fourier
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.tensor import Coordinates, Tensor
from vkdelegate.backend.ops.registry import aten, lowers
from vkdelegate.edge import primitives, sizes
from vkdelegate.edge.sizes import Size


@lowers(primitives.PART, takes_complex=True)
def part(graph: Graph, z: Tensor, imaginary: bool) -> Tensor:
    return z.narrow(-1, int(imaginary), 1).reshape(graph.result.shape)


@lowers(aten.complex.default, takes_complex=True)
def complex_of(graph: Graph, real: Tensor, imaginary: Tensor) -> Tensor:
    both = [x.expand(graph.result.shape[:-1]) for x in (real, imaginary)]

    def body(at: Coordinates) -> Expr:
        return ex.where(ex.inside(at[-1], 1), *(x.at(at[:-1]) for x in both))

    return graph.compute(graph.result.shape, both, body)


@lowers(primitives.FOURIER)
def transform(graph: Graph, x: Tensor, length: Size, count: Size, parts: int, sign: int) -> Tensor:
    rows = x.reshape([sizes.product(x.shape[:-2]), *x.shape[-2:]])
    return fourier.transform(graph, rows, length, count, parts, sign).reshape(graph.result.shape)
