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
    strip_matmul,
)
from vkdelegate.backend.kernels.interface import Dispatch, Interface, bundle_of
from vkdelegate.backend.splitting import Split, split
from vkdelegate.backend.targets import Target
from vkdelegate.backend.tiles import Block
from vkdelegate.edge import sizes

_Builder = Callable[[Any, Interface], Dispatch]
_BUILDERS: dict[type[Kernel], _Builder] = {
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


def _builders(kernel: Kernel) -> list[tuple[_Builder, Any]]:
    """Each with the condition under which a run takes it."""
    build = _BUILDERS[type(kernel)]
    if not isinstance(kernel, Matmul):
        return [(build, True)]
    if isinstance(kernel.tile, Block):
        build = blocked_matmul.build
    elif kernel.per_word > 1:
        build = strip_matmul.build
    rows = kernel.product.rows
    if kernel.weight is None or sizes.lowest(rows) > 1:
        return [(build, True)]
    if sizes.highest(rows) <= 1:
        return [(strip_matmul.build_for_one_row, True)]
    one = sympy.Le(rows, 1, evaluate=False)
    return [(strip_matmul.build_for_one_row, one), (build, sympy.Not(one, evaluate=False))]


def _only_if(dispatch: Dispatch, *conditions: Any) -> Dispatch:
    needed = [condition for condition in conditions if condition is not True]
    return dataclasses.replace(
        dispatch, condition=sympy.And(*needed, evaluate=False) if needed else True
    )


def dispatches_of(kernel: Kernel, target: Target) -> list[Dispatch]:
    """Where sizes decide on the template, or on how operands are read, there are several, of which
    a run takes one."""
    dispatches = []
    if isinstance(kernel, Scatter) and not kernel.is_prefilled:
        dispatches = dispatches_of(Pointwise(kernel.label, kernel.output, kernel.start), target)
    checks = ex.has_checks(*kernel.expressions)
    given = target, kernel.output, kernel.reads, _split(kernel, target), checks
    for build, chosen in _builders(kernel):
        interface = Interface(*given, hopeful=True)
        fast = build(kernel, interface)
        dispatches.append(_only_if(fast, chosen, *interface.conditions))
        if interface.conditions:
            large = sympy.Not(sympy.And(*interface.conditions, evaluate=False), evaluate=False)
            dispatches.append(_only_if(build(kernel, Interface(*given)), chosen, large))
    return dispatches
