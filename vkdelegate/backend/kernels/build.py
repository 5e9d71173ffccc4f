"""Turns a kernel into its dispatches."""

import dataclasses
from collections.abc import Callable
from typing import Any

import sympy

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.kernel import Kernel, Matmul, Pointwise, Rows
from vkdelegate.backend.kernels import matmul, pointwise, rows
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.targets import Target

_BUILDERS: dict[type[Kernel], Callable[[Any, Interface], Dispatch]] = {
    Pointwise: pointwise.build,
    Rows: rows.build,
    Matmul: matmul.build,
}


def dispatches_of(kernel: Kernel, target: Target) -> list[Dispatch]:
    """One dispatch; or two, of which a run takes one, if sizes decide how operands are read."""
    build, reads, checks = _BUILDERS[type(kernel)], kernel.reads, ex.has_checks(*kernel.expressions)
    interface = Interface(target, reads, checks, hopeful=True)
    fast = build(kernel, interface)
    if not interface.conditions:
        return [fast]
    small = sympy.And(*interface.conditions, evaluate=False)
    general = build(kernel, Interface(target, reads, checks, hopeful=False))
    return [
        dataclasses.replace(fast, condition=small),
        dataclasses.replace(general, condition=sympy.Not(small, evaluate=False)),
    ]
