"""Turns a kernel into its dispatches."""

import dataclasses
from collections.abc import Callable
from typing import Any

import sympy

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.kernel import Attention, Kernel, Matmul, Pointwise, Rows, Scatter, Sort
from vkdelegate.backend.kernels import (
    attention,
    blocked_matmul,
    matmul,
    pointwise,
    rows,
    scatter,
    sort,
)
from vkdelegate.backend.kernels.interface import Dispatch, Interface, bundle_of
from vkdelegate.backend.splitting import Split, split
from vkdelegate.backend.targets import Target
from vkdelegate.backend.tiles import Block

_BUILDERS: dict[type[Kernel], Callable[[Any, Interface], Dispatch]] = {
    Pointwise: pointwise.build,
    Rows: rows.build,
    Matmul: matmul.build,
    Scatter: scatter.build,
    Sort: sort.build,
    Attention: attention.build,
}


def _split(kernel: Kernel, target: Target) -> Split:
    """Weights that are too large for one texel buffer are bound a few panels at a time."""
    if isinstance(kernel, Matmul) and isinstance(kernel.right.count, int):
        weights, limit = kernel.right, target.texel_bytes
        small = 0 < limit < min(target.window_bytes, weights.nbytes)
        if small and weights not in bundle_of(kernel.reads, target, checks=False):
            parts = split(
                kernel,
                lambda b: limit if b is weights else target.window_bytes,
                target.most_operations,
            )
            if weights in parts.windows:
                return parts
    return split(kernel, lambda _: target.window_bytes, target.most_operations)


def dispatches_of(kernel: Kernel, target: Target) -> list[Dispatch]:
    """Where sizes decide how operands are read, there are two, of which a run takes one."""
    first = []
    if isinstance(kernel, Scatter):
        first = dispatches_of(Pointwise(kernel.label, kernel.output, kernel.start), target)
    build, checks = _BUILDERS[type(kernel)], ex.has_checks(*kernel.expressions)
    if isinstance(kernel, Matmul) and isinstance(kernel.tile, Block):
        build = blocked_matmul.build
    given = target, kernel.output, kernel.reads, _split(kernel, target), checks
    interface = Interface(*given, hopeful=True)
    fast = build(kernel, interface)
    if not interface.conditions:
        return [*first, fast]
    small = sympy.And(*interface.conditions, evaluate=False)
    general = build(kernel, Interface(*given, hopeful=False))
    return [
        *first,
        dataclasses.replace(fast, condition=small),
        dataclasses.replace(general, condition=sympy.Not(small, evaluate=False)),
    ]
