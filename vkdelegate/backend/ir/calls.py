"""Kernels apart from their buffers, so that the work on a repeated layer is done once.

A `Form` is a kernel over stand-ins, and a `Call` says which buffers they stand for. The layers of a
model call the same forms. `Catalog.apply` runs a function of kernels once for each such pattern.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.expr import Load, Op, Position
from vkdelegate.backend.ir.kernel import Kernel
from vkdelegate.edge import sizes


class Origin(NamedTuple):
    """The operator call that a kernel is named after, and all those that it computes."""

    label: str
    operators: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Form:
    kernel: Kernel
    stand_ins: tuple[Buffer, ...]
    # Positions among the stand-ins.
    outputs: tuple[int, ...]
    reads: tuple[int, ...]

    @cached_property
    def largest_bytes(self) -> float:
        return max(sizes.highest(buffer.nbytes) for buffer in self.stand_ins)


class Call:
    __slots__ = ("buffers", "form", "origin", "outputs", "reads")

    def __init__(self, form: Form, buffers: Sequence[Buffer], origin: Origin) -> None:
        self.form, self.buffers, self.origin = form, buffers, origin
        self.outputs = [buffers[n] for n in form.outputs]
        self.reads = [buffers[n] for n in form.reads]

    def buffer_for(self, stand_in: Buffer) -> Buffer:
        return self.buffers[self.form.stand_ins.index(stand_in)]

    def may_overwrite(self, buffer: Buffer, output: Buffer) -> bool:
        stand_ins = self.form.stand_ins
        return self.form.kernel.may_overwrite(
            stand_ins[self.buffers.index(buffer)], stand_ins[self.buffers.index(output)]
        )


def renamed(kernel: Kernel, rename: Callable[[Buffer], Buffer]) -> Kernel:
    """With other buffers. Unlike a `Rewriter`, this leaves every index as it is."""
    done: dict[Any, Any] = {}

    def visit(part: Any) -> Any:
        if (new := done.get(part)) is None:
            new = done[part] = rebuilt(part)
        return new

    def rebuilt(part: Any) -> Any:
        match part:
            case Op():
                return Op(part.operation, tuple(map(visit, part.operands)), part.dtype)
            case Load():
                return Load(visit(part.index), visit(part.buffer))
            case Buffer():
                return rename(part)
            case ix.Index() if part.has_lookups:
                return ix.Index(tuple((visit(atom), n) for atom, n in part.terms), part.offset)
            case Position():
                return Position(visit(part.index))
            case ix.Digit():
                return ix.Digit(visit(part.base), part.divisor, part.extent, part.wraps)
            case ix.Clamp():
                return ix.Clamp(visit(part.base), part.extent, part.forced)
            case ix.Lookup():
                return ix.Lookup(visit(part.value), part.extent)
        return part

    return kernel.mapped(visit)


@dataclass(frozen=True)
class _Recipe:
    """What a function made of some calls: new buffers, and calls of those and of the given ones."""

    added: list[Buffer]
    # Each buffer by its number, and whether its copy on the device is meant.
    calls: list[tuple[Form, list[tuple[int, bool]]]]


class Catalog:
    """The forms of one export, and what has been made of them."""

    def __init__(self) -> None:
        self._stand_ins: dict[Hashable, Buffer] = {}
        self._forms: dict[Kernel, Form] = {}
        self._recipes: dict[Hashable, _Recipe] = {}

    def _stand_in(self, buffer: Buffer, numbers: dict[Buffer, int]) -> Buffer:
        """A constant and its copy have one number, since a function may go from either to the
        other."""
        root = buffer.copy_of or buffer
        key = numbers.setdefault(root, len(numbers)), root.dtype, root.count, root.role, root.format
        if (stand_in := self._stand_ins.get(key)) is None:
            stand_in = self._stand_ins[key] = Buffer(*key[1:])
        return stand_in if buffer is root else stand_in.uploaded

    def call(self, kernel: Kernel, origin: Origin, replacements: Mapping[Buffer, Buffer]) -> Call:
        """`replacements` take the place of some of the kernel's buffers."""
        numbers: dict[Buffer, int] = {}
        given: dict[Buffer, Buffer] = {}

        def rename(buffer: Buffer) -> Buffer:
            buffer = replacements.get(buffer, buffer)
            given[stand_in := self._stand_in(buffer, numbers)] = buffer
            return stand_in

        general = renamed(kernel, rename)
        if (form := self._forms.get(general)) is None:
            stand_ins = tuple(given)
            outputs, reads = (
                tuple(map(stand_ins.index, each)) for each in (general.outputs, general.reads)
            )
            form = self._forms[general] = Form(general, stand_ins, outputs, reads)
        return Call(form, tuple(given.values()), origin)

    def apply(
        self, function: Callable[..., Iterable[Kernel]], calls: Sequence[Call], *options: Hashable
    ) -> list[Call]:
        """The kernels of `function(*kernels, *options)`, with the origin of the last call.

        The function sees stand-ins, so its result can depend on nothing but the forms, the types of
        the buffers, and which of those are the same.
        """
        numbers: dict[Buffer, int] = {}
        pattern = tuple(
            (call.form, *[self._stand_in(buffer, numbers) for buffer in call.buffers])
            for call in calls
        )
        if (recipe := self._recipes.get(key := (function, pattern, options))) is None:
            recipe = self._recipes[key] = self._record(function, pattern, options)
        buffers = [*numbers, *map(replace, recipe.added)]
        origin = calls[-1].origin
        return [
            Call(form, [buffers[n].uploaded if copy else buffers[n] for n, copy in slots], origin)
            for form, slots in recipe.calls
        ]

    def _record(
        self, function: Callable[..., Iterable[Kernel]], pattern: Any, options: Sequence[Hashable]
    ) -> _Recipe:
        kernels = [
            renamed(form.kernel, dict(zip(form.stand_ins, buffers, strict=True)).__getitem__)
            for form, *buffers in pattern
        ]
        numbers: dict[Buffer, int] = {}

        def slot(buffer: Buffer) -> tuple[int, bool]:
            return numbers.setdefault(buffer.copy_of or buffer, len(numbers)), bool(buffer.copy_of)

        for _, *buffers in pattern:
            for buffer in buffers:
                slot(buffer)
        given = len(numbers)
        made = [self.call(kernel, Origin(""), {}) for kernel in function(*kernels, *options)]
        calls = [(call.form, list(map(slot, call.buffers))) for call in made]
        return _Recipe(list(numbers)[given:], calls)

    def rebind(self, call: Call, replacements: Mapping[Buffer, Buffer]) -> Call:
        """With other buffers in place of some. Their types may differ."""
        if not any(buffer in replacements for buffer in call.buffers):
            return call
        buffers = [replacements.get(buffer, buffer) for buffer in call.buffers]
        return self.apply(_unchanged, [Call(call.form, buffers, call.origin)])[0]


def _unchanged(kernel: Kernel) -> list[Kernel]:
    return [kernel]
