"""The types of what kernels store, multiply and add up."""

import enum
from dataclasses import dataclass

import torch


class Format(enum.Enum):
    """What a buffer's elements mean, beyond their dtype. The two are its storage type."""

    EXACT = enum.auto()
    # float32 that a target may store as ROUNDED, since it cannot overflow there.
    ROUNDABLE = enum.auto()
    # float16 that precision="fp16" has made of float32. Its denormals need no care.
    ROUNDED = enum.auto()
    # Words of quantized weights, or their scales. They are read as texels where floats would be.
    QUANTIZED = enum.auto()


@dataclass(frozen=True)
class Types:
    """The narrowest type in which a kernel may multiply its operands, and the one that it adds up
    in."""

    operand: torch.dtype = torch.float32
    accumulator: torch.dtype = torch.float32


@dataclass(frozen=True)
class Quantization:
    """The type of quantized weights. `rewrites/quantize.py` describes their words and scales."""

    bits: int
    # The narrowest float type that holds their values.
    dtype: torch.dtype = torch.float32

    @property
    def per_word(self) -> int:
        return 32 // self.bits
