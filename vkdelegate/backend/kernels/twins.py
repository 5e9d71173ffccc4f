"""Builds kernels that differ only in their buffers once, as those of a model's layers do."""

import dataclasses
from collections.abc import Hashable
from typing import Any

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.expr import Expr, Indexed, Op
from vkdelegate.backend.ir.kernel import Kernel, Pass
from vkdelegate.backend.kernels.build import dispatches_of
from vkdelegate.backend.kernels.interface import Dispatch
from vkdelegate.backend.targets import Target

# What no shader depends on.
_IGNORED = ("label", "operators", "position", "data", "copy_of", "serial")


class _Form:
    """A kernel as a flat list, in which a buffer or an expression that recurs is its number."""

    def __init__(self, kernel: Kernel) -> None:
        self.numbers: dict[Any, int] = {}
        self.entries: list[Any] = []
        self._of(kernel)
        self.buffers = [each for each in self.numbers if isinstance(each, Buffer)]

    def _of(self, value: Any) -> Hashable:
        if isinstance(value, tuple | list):
            return tuple(map(self._of, value))
        if not isinstance(value, Kernel | Pass | Buffer | Expr | ix.Index | ix.Atom):
            return value
        if isinstance(value, Expr) and not isinstance(value, Op | Indexed):
            return value
        if value not in self.numbers:
            fields = (f.name for f in dataclasses.fields(value) if f.name not in _IGNORED)  # type: ignore[arg-type]
            entry = type(value), *(self._of(getattr(value, name)) for name in fields)
            self.numbers[value] = len(self.entries)
            self.entries.append(entry)
        return "#", self.numbers[value]


class Builder:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._built: dict[Hashable, tuple[list[Buffer], list[Dispatch]]] = {}

    def dispatches_of(self, kernel: Kernel) -> list[Dispatch]:
        form = _Form(kernel)
        if (key := tuple(form.entries)) not in self._built:
            self._built[key] = form.buffers, dispatches_of(kernel, self._target)
        theirs, dispatches = self._built[key]
        ours = dict(zip(theirs, form.buffers, strict=True))

        def moved(dispatch: Dispatch) -> Dispatch:
            operands = [
                dataclasses.replace(operand, buffers=tuple(ours[b] for b in operand.buffers))
                for operand in dispatch.operands
            ]
            return dataclasses.replace(dispatch, label=kernel.label, operands=operands)

        return list(map(moved, dispatches))
