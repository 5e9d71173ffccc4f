"""Turns a kernel into its dispatches."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.kernel import Attention, Kernel, Matmul, Pointwise, Rows, Scatter, Sort
from vkdelegate.backend.kernels import (
    attention,
    blocked_attention,
    blocked_matmul,
    matmul,
    pointwise,
    rows,
    scatter,
    sort,
    strip_matmul,
)
from vkdelegate.backend.kernels.interface import Dispatch, Interface, bundle_of
from vkdelegate.backend.schedule.splitting import Split, split
from vkdelegate.backend.targets import Target
from vkdelegate.backend.targets.tiles import Block
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

# Of one head of keys. So many each get a workgroup of their own.
_FEW_QUERIES = 4

_Builder = Callable[[Any, Interface], Dispatch]
_BUILDERS: dict[type[Kernel], _Builder] = {
    Pointwise: pointwise.build,
    Rows: rows.build,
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


def _by_rows(rows: Size, choices: Sequence[tuple[float, _Builder]]) -> list[tuple[_Builder, Any]]:
    """Each choice serves up to so many rows, and more than the one before it."""
    found, above = [], -math.inf
    low, high = sizes.lowest(rows), sizes.highest(rows)
    for most, build in choices:
        if low <= most and above < min(most, high):
            limits = [sympy.Gt(rows, above, evaluate=False)] if low <= above else []
            limits += [sympy.Le(rows, most, evaluate=False)] if most < high else []
            found.append((build, sympy.And(*limits, evaluate=False) if limits else True))
        above = max(above, most)
    return found


def _builders(kernel: Kernel, target: Target) -> list[tuple[_Builder, Any]]:
    """Each with the condition under which a run takes it."""
    if isinstance(kernel, Attention) and target.attends_in_blocks(kernel.depth):
        few = max(kernel.group, _FEW_QUERIES), blocked_attention.build_for_few_rows
        return _by_rows(kernel.rows, [few, (math.inf, blocked_attention.build)])
    if not isinstance(kernel, Matmul):
        return [(_BUILDERS[type(kernel)], True)]
    choices: list[tuple[float, _Builder]] = []
    if kernel.weight is not None:
        choices.append((1, strip_matmul.build_for_one_row))
    if isinstance(kernel.tile, Block):
        for most, block in target.blocks_by_rows(kernel.product.problem, kernel.tile):
            choices.append((most, functools.partial(blocked_matmul.build, block=block)))
    else:
        choices.append((math.inf, strip_matmul.build if kernel.per_word > 1 else matmul.build))
    return _by_rows(kernel.product.rows, choices)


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
    for build, chosen in _builders(kernel, target):
        interface = Interface(*given, hopeful=True)
        fast = build(kernel, interface)
        dispatches.append(_only_if(fast, chosen, *interface.conditions))
        if interface.conditions:
            large = sympy.Not(sympy.And(*interface.conditions, evaluate=False), evaluate=False)
            dispatches.append(_only_if(build(kernel, Interface(*given)), chosen, large))
    return dispatches
