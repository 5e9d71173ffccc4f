"""Turns a kernel into its dispatches."""

import dataclasses
import math
from typing import Any

import sympy

from vkdelegate.backend.ir.kernel import Kernel, Pointwise, Scatter
from vkdelegate.backend.ir.matmul_kernels import Matmul
from vkdelegate.backend.ir.rounds import Rounds
from vkdelegate.backend.kernels.interface import Dispatch, Interface, bundle_of
from vkdelegate.backend.kernels.registry import TEMPLATES
from vkdelegate.backend.kernels.template import Shader
from vkdelegate.backend.schedule.selection import ranked
from vkdelegate.backend.schedule.splitting import Split, split
from vkdelegate.backend.targets import Target
from vkdelegate.edge import sizes


def _split(kernel: Kernel, target: Target) -> Split:
    """Weights that are too large for one texel buffer are bound a few panels at a time."""
    window_bytes, most_operations = target.capabilities.window_bytes, target.quirks.most_operations
    if isinstance(kernel, Matmul) and isinstance(kernel.right.count, int):
        weights, able = kernel.right, target.capabilities
        limit = able.half_texel_bytes if weights.format.is_rounded else able.texel_bytes
        small = 0 < limit < min(window_bytes, weights.nbytes)
        if small and weights not in bundle_of(kernel.reads, target, len(kernel.outputs)):
            parts = split(
                kernel, lambda b: limit if b is weights else window_bytes, most_operations
            )
            if weights in parts.windows:
                return parts
    return split(kernel, lambda _: window_bytes, most_operations)


def _shaders(kernel: Kernel, target: Target) -> list[tuple[Shader, Any]]:
    """Each with the condition under which a run takes it."""
    named = [template for template in TEMPLATES if template.name == kernel.template]
    templates = [*ranked(TEMPLATES, kernel, target), *named]
    shaders = [shader for template in templates for shader in template.shaders(kernel, target)]
    found, above, rows = [], -math.inf, kernel.height
    low, high = sizes.lowest(rows), sizes.highest(rows)
    for shader in sorted(shaders, key=lambda each: each.most_rows):
        most = shader.most_rows
        if low <= most and above < min(most, high):
            limits = [sympy.Gt(rows, above, evaluate=False)] if low <= above else []
            limits += [sympy.Le(rows, most, evaluate=False)] if most < high else []
            found.append((shader, sympy.And(*limits, evaluate=False) if limits else True))
        above = max(above, most)
    return found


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
        dispatches = dispatches_of(Pointwise(kernel.output, kernel.start), target)
    if isinstance(kernel, Rounds) and kernel.is_filled:
        dispatches = dispatches_of(Pointwise(kernel.output, kernel.result), target)
    given = target, kernel.outputs, kernel.reads, _split(kernel, target), kernel.has_checks
    for shader, chosen in _shaders(kernel, target):
        if shader.build is None:
            continue
        interface = Interface(*given, hopeful=True)
        fast = shader.build(kernel, interface)
        dispatches.append(_only_if(fast, chosen, *interface.conditions))
        if interface.conditions:
            large = sympy.Not(sympy.And(*interface.conditions, evaluate=False), evaluate=False)
            dispatches.append(_only_if(shader.build(kernel, Interface(*given)), chosen, large))
    return dispatches
