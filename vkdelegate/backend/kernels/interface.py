"""The operands and push constants of one shader."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch

from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.targets import WINDOW_BYTES, Target
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size
from vkdelegate.passes.allocation import align

PUSH_WORDS = 32
# The delegate's variable 0, which counts the repetitions of a dispatch.
REPETITION = sizes.Ranged("repetition", 0, 1 << 20)


@dataclass
class Operand:
    """One binding: a buffer, several resident ones side by side, or with none the status word."""

    name: str
    buffers: tuple[Buffer, ...]
    binding: str  # as in the schema
    written: bool = False
    # (offset, nbytes), where only a part is bound.
    window: tuple[Size, Size] | None = None
    # The GLSL element types that it is accessed as.
    views: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True)
class Dispatch:
    label: str
    source: str
    operands: Sequence[Operand]
    parameters: Sequence[tuple[Any, str]]  # value and encoding
    workgroups: Size
    cost: Size
    repeats: Size = 1
    condition: Any = True


def bundle_offsets(buffers: Sequence[Buffer]) -> list[int]:
    """Where each buffer of a shared binding starts, and where the last ends."""
    offsets = [0]
    for buffer in buffers:
        offsets.append(offsets[-1] + align(buffer.nbytes))
    return offsets


class Interface:
    """`hopeful` reads as texels what may be small enough, and notes the conditions for that."""

    def __init__(
        self, target: Target, reads: Sequence[Buffer], checks: bool, hopeful: bool
    ) -> None:
        self.target = target
        self.operands: list[Operand] = []
        self.parameters: list[tuple[Any, str]] = []
        self.named: dict[tuple[Any, str], str] = {}
        self.conditions: list[Any] = []
        self._hopeful = hopeful
        crowded = len(reads) + 1 + checks > target.max_operands
        self._bundle = tuple(b for b in reads if crowded and b.role is Role.RESIDENT)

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

    def is_bundled(self, buffer: Buffer) -> bool:
        return buffer in self._bundle

    def reading(
        self, buffer: Buffer, uniform: bool = False, nbytes: Size | None = None
    ) -> tuple[Operand, int]:
        """The fastest way to read `nbytes` of a buffer, and the element at which it starts there.

        `uniform` says that a whole workgroup reads the same element.
        """
        if buffer in self._bundle:
            start = bundle_offsets(self._bundle)[self._bundle.index(buffer)]
            return self.operand(self._bundle, "Storage"), start // buffer.dtype.itemsize
        binding = "Storage"
        if uniform and self.target.weights == "address":
            binding = "Address"
        elif buffer.dtype is torch.float32 and self._fits_texels(nbytes or buffer.nbytes):
            binding = "Texels"
        return self.operand((buffer,), binding), 0

    def _fits_texels(self, nbytes: Size) -> bool:
        limit = self.target.texel_bytes
        if limit == 0 or sizes.lowest(nbytes) > limit:
            return False
        if limit >= WINDOW_BYTES or sizes.highest(nbytes) <= limit:
            return True
        if self._hopeful:
            self.conditions.append(sympy.Le(nbytes, limit, evaluate=False))
        return self._hopeful
