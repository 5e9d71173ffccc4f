"""The memory that kernels read and write."""

import enum
from dataclasses import dataclass

import torch

from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

# The largest allocation that every device allows.
LARGEST_BYTES = 1 << 30


class Role(enum.Enum):
    INPUT = enum.auto()  # of the partition
    OUTPUT = enum.auto()
    SCRATCH = enum.auto()
    STORED = enum.auto()  # a constant in the file, which only prepacking can read
    RESIDENT = enum.auto()  # filled at load


@dataclass(eq=False)
class Buffer:
    """A flat array. Kernels may touch up to the next multiple of 16 bytes."""

    dtype: torch.dtype
    count: Size
    role: Role
    # For an input or an output: its position among the call's arguments.
    position: int = -1
    # For a stored constant: its value. For a resident that is a plain copy: the stored buffer.
    data: torch.Tensor | None = None
    copy_of: "Buffer | None" = None
    # Whether it holds what precision="fp16" has rounded, so that denormals need no care; and for
    # an activation in float32, whether it could.
    rounded: bool = False
    may_round: bool = False
    # Whether it is an input that holds a mutable buffer of the model.
    is_state: bool = False
    # Whether its words are quantized weights, which are read as texels if floats would be.
    holds_codes: bool = False

    @property
    def nbytes(self) -> Size:
        return sizes.normal(self.count * self.dtype.itemsize)
