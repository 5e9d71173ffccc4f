"""The operands and push constants of one shader."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch

from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.kernel import Kernel
from vkdelegate.backend.ir.types import Format
from vkdelegate.backend.schedule.splitting import Split
from vkdelegate.backend.targets import Target
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size
from vkdelegate.passes.allocation import align

PUSH_WORDS = 32


@dataclass
class Operand:
    """One binding: a buffer, several resident ones side by side, or with none the status word."""

    name: str
    buffers: tuple[Buffer, ...]
    binding: str  # as in the schema
    written: bool = False
    read: bool = False
    # (offset, nbytes), where only a part is bound.
    window: tuple[Size, Size] | None = None
    # The GLSL element types that it is accessed as.
    views: dict[str, None] = field(default_factory=dict)

    @property
    def has_texels(self) -> bool:
        return self.binding.endswith("Texels")


@dataclass(frozen=True)
class Dispatch:
    source: str
    operands: Sequence[Operand]
    parameters: Sequence[tuple[Any, str]]  # value and encoding
    workgroups: Size
    cost: Size
    repeats: Size = 1
    condition: Any = True
    # The most that one invocation makes in all its loops, where a target's limit decides that.
    iterations: int = 0
    label: str = ""

    def bound_to(self, buffers: Mapping[Buffer, Buffer], label: str) -> "Dispatch":
        """For a call, whose buffers take the place of its form's."""
        operands = [
            Operand(
                each.name,
                tuple(buffers[b] for b in each.buffers),
                each.binding,
                each.written,
                each.read,
                each.window,
                each.views,
            )
            for each in self.operands
        ]
        return replace(self, operands=operands, label=label)


def bundle_offsets(buffers: Sequence[Buffer]) -> list[int]:
    """Where each buffer of a shared binding starts, and where the last ends."""
    offsets = [0]
    for buffer in buffers:
        offsets.append(offsets[-1] + align(buffer.nbytes))
    return offsets


def bundle_of(reads: Sequence[Buffer], target: Target, others: int) -> tuple[Buffer, ...]:
    """The constants that share a binding, for want of room beside so many others."""
    crowded = len(reads) + others > target.capabilities.max_operands
    return tuple(buffer for buffer in reads if crowded and buffer.role is Role.RESIDENT)


class Interface:
    """`hopeful` reads as texels what may be small enough, and notes the conditions for that."""

    def __init__(
        self,
        target: Target,
        outputs: Sequence[Buffer] = (),
        reads: Sequence[Buffer] = (),
        split: Split | None = None,
        checks: bool = False,
        hopeful: bool = False,
    ) -> None:
        self.target, self.outputs, self.split = target, outputs, split or Split()
        self.operands: list[Operand] = []
        self.parameters: list[tuple[Any, str]] = []
        self.named: dict[tuple[Any, str], str] = {}
        self.conditions: list[Any] = []
        self._hopeful = hopeful
        self._bundle = bundle_of(reads, target, len(outputs) + checks)

    @property
    def spare_words(self) -> int:
        addresses = sum(operand.binding == "Address" for operand in self.operands)
        return PUSH_WORDS - len(self.parameters) - 2 * addresses

    def own_parameter(self, value: Any, encoding: str = "Int32") -> str:
        self.parameters.append((value, encoding))
        return f"p{len(self.parameters) - 1}"

    def parameter(self, value: Any, encoding: str = "Int32") -> str:
        """One push constant serves all who ask for the same value."""
        if (value, encoding) not in self.named:
            self.named[value, encoding] = self.own_parameter(value, encoding)
        return self.named[value, encoding]

    def operand(self, buffers: tuple[Buffer, ...], binding: str, written: bool = False) -> Operand:
        for operand in self.operands:
            if (operand.buffers, operand.binding, operand.written) == (buffers, binding, written):
                return operand
        self.operands.append(Operand(f"b{len(self.operands)}", buffers, binding, written))
        return self.operands[-1]

    def _windowed(self, buffer: Buffer, binding: str, written: bool) -> tuple[Operand, Size]:
        operand = self.operand((buffer,), binding, written)
        if buffer not in self.split.windows:
            return operand, 0
        first, nbytes = self.split.windows[buffer]
        operand.window = first * buffer.dtype.itemsize, nbytes
        return operand, -first

    def writing(self, buffer: Buffer) -> tuple[Operand, Size]:
        """The binding, and what to add to an element's index there: a multiple of 8."""
        return self._windowed(buffer, "Storage", written=True)

    def reading(
        self, buffer: Buffer, uniform: bool = False, halves: bool = False
    ) -> tuple[Operand, Size]:
        """The same for the fastest way to read. `uniform` says that a whole workgroup reads the
        same element, and `halves` that the device may convert groups of four float16 itself."""
        if buffer in self.outputs:
            operand, shift = self.writing(buffer)
            operand.read = True
            return operand, shift
        if buffer in self._bundle:
            start = bundle_offsets(self._bundle)[self._bundle.index(buffer)]
            return self.operand(self._bundle, "Storage"), start // buffer.dtype.itemsize
        binding, able = "Storage", self.target.capabilities
        is_words = buffer.dtype is torch.int32 and buffer.format is Format.QUANTIZED
        if uniform and self.target.tuning.weights == "address":
            binding = "Address"
        elif halves and self._fits_texels(buffer, able.half_texel_bytes):
            binding = "HalfTexels"
        elif (buffer.dtype is torch.float32 or is_words) and self._fits_texels(
            buffer, able.texel_bytes
        ):
            binding = "WordTexels" if is_words else "Texels"
        return self._windowed(buffer, binding, written=False)

    def status(self) -> Operand:
        operand = self.operand((), "Storage", written=True)
        operand.read = True
        return operand

    def dispatch(self, kernel: Kernel, source: str, workgroups: Size) -> Dispatch:
        cost = math.prod(count for _, count in self.split.runs.values()) * kernel.operations
        repeats = self.split.repeats
        return Dispatch(source, self.operands, self.parameters, workgroups, cost, repeats)

    def _fits_texels(self, buffer: Buffer, limit: int) -> bool:
        nbytes = buffer.nbytes
        if (
            min(self.split.limits.get(buffer, math.inf), self.target.capabilities.window_bytes)
            <= limit
        ):
            return True
        if limit == 0 or sizes.lowest(nbytes) > limit:
            return False
        if sizes.highest(nbytes) <= limit:
            return True
        if (
            self._hopeful
            and (fits := sympy.Le(nbytes, limit, evaluate=False)) not in self.conditions
        ):
            self.conditions.append(fits)
        return self._hopeful
