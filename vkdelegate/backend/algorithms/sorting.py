"""The order of a tensor's elements along its last axis."""

import math

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import functions as fn
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.graph import Graph, require
from vkdelegate.backend.ir.kernel import Sort
from vkdelegate.backend.ir.tensor import Tensor
from vkdelegate.edge import sizes


def order_key(x: Expr) -> Expr:
    """An integer that sorts as eager sorts `x`: NaN last, and both zeros alike."""
    if not x.dtype.is_floating_point:
        return x if x.dtype is torch.int64 else x.to(torch.int32)
    bits = fn.bits_of(x)
    size = bits & 0x7FFFFFFF
    return ex.where(fn.is_nan(x), 0x7FFFFFFF, ex.where(bits < 0, -size, size))


def sorted_positions(graph: Graph, x: Tensor, descending: bool) -> Tensor:
    """int32, in memory. Equal elements keep their order."""
    count, length = sizes.product(x.shape[:-1]), x.shape[-1]
    longest = sizes.highest(length)
    fits = math.isinf(longest) or 8 * longest < graph.limits.window_bytes
    require(fits, "its rows are too long for one binding")
    keys = graph.map(lambda v: ~order_key(v) if descending else order_key(v), x, shape=x.shape)
    # One round, and one more for each power of two that the length exceeds.
    powers = [1 << n for n in range(1, 31) if 1 << n < longest]
    rounds = 1 + sum(sizes.minimum(sizes.maximum(length - power, 0), 1) for power in powers)
    output = graph.buffer(torch.int32, sizes.normal(2 * x.count), Role.SCRATCH)
    nothing = ex.number(0, torch.int32)
    graph.add(Sort(output, nothing, count, length, rounds, graph.write(keys)))
    return Tensor.stored_in(output, (count, 2, length)).narrow(1, 0, 1).reshape(x.shape)
