"""The memory that kernels read and write, and how much of it one shader can bind."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from vkdelegate.backend.ir.types import Format
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

# The largest allocation that every device allows.
LARGEST_BYTES = 1 << 30
TOO_LARGE = "it needs a tensor of more than 1 GiB, the most that every device can allocate"
# The largest range that every device can bind as one storage buffer, and the least that a target
# may keep to.
WINDOW_BYTES, LEAST_WINDOW_BYTES = 128 << 20, 1024


class Role(enum.Enum):
    INPUT = enum.auto()  # of the partition
    STATE = enum.auto()  # an input that is a mutable buffer of the model
    OUTPUT = enum.auto()
    SCRATCH = enum.auto()
    STORED = enum.auto()  # a constant in the file, which only prepacking can read
    RESIDENT = enum.auto()  # dedicated memory on the device, filled at load


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat array. Kernels may touch up to the next multiple of 16 bytes."""

    dtype: torch.dtype
    count: Size
    role: Role
    format: Format = Format.EXACT
    # For an input or an output: its position among the call's arguments.
    position: int = -1
    # For a stored constant: its value. For its plain copy on the device: the stored buffer.
    data: torch.Tensor | None = None
    copy_of: Buffer | None = None
    # For one that a target stores in 16 bits: the buffer that it takes the place of.
    wide: Buffer | None = None

    @cached_property
    def nbytes(self) -> Size:
        return sizes.normal(self.count * self.dtype.itemsize)

    @cached_property
    def uploaded(self) -> Buffer:
        """A stored constant's plain copy on the device."""
        return Buffer(self.dtype, self.count, Role.RESIDENT, copy_of=self)


@dataclass(frozen=True)
class Limits:
    """What one shader may bind. The defaults hold on every device."""

    max_operands: int = 4
    window_bytes: int = WINDOW_BYTES

    def can_bind(self, reads: Sequence[Buffer], others: int = 1) -> bool:
        """Whether these fit beside so many `others`: the outputs, and perhaps the status word.

        Resident constants can share a binding.
        """
        spare = self.max_operands - others
        if len(reads) <= spare:
            return True
        resident = [buffer for buffer in reads if buffer.role is Role.RESIDENT]
        shared_bytes = sum(sizes.round_up(buffer.nbytes, 256) for buffer in resident)
        # Each needs its offset among the push constants.
        few = len(reads) - len(resident) < spare and len(resident) <= 8
        return few and shared_bytes <= self.window_bytes


GUARANTEED = Limits()
