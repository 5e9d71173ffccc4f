"""The types of what kernels store, multiply and add up."""

import enum
from dataclasses import dataclass

import torch

# With this, a product can tell from its results whether float16 has served it.
# See docs/precision.md.
WEIGHT_NORM = 8.0
# As in `shaders/include/activations.glsl`.
ACTIVATION_SCALE = 64.0


class Format(enum.Enum):
    """What a buffer's elements mean, beyond their dtype. The two are its storage type."""

    EXACT = enum.auto()
    # float32 that a target may store in 16 bits: weights as ROUNDED, and activations as SCALED.
    ROUNDABLE = enum.auto()
    # float16 that precision="fp16" has made of float32 weights. Its denormals need no care.
    ROUNDED = enum.auto()
    # The same for a layer's weights, of which those of each output have a norm of `WEIGHT_NORM` or
    # up to half less.
    NORMALIZED = enum.auto()
    # Activations in 16 bits with the range of float32. `shaders/include/activations.glsl` has the
    # coding.
    SCALED = enum.auto()
    # Words of quantized weights, or their scales. They are read as texels where floats would be.
    QUANTIZED = enum.auto()

    @property
    def is_rounded(self) -> bool:
        return self in (Format.ROUNDED, Format.NORMALIZED)


@dataclass(frozen=True)
class Types:
    """The narrowest type in which a kernel may multiply its operands, and the one that it adds up
    in."""

    operand: torch.dtype = torch.float32
    accumulator: torch.dtype = torch.float32


@dataclass(frozen=True)
class Grid:
    """Says that activations are `(code - zero) * step`, for codes of int8."""

    step: float
    zero: int


@dataclass(frozen=True)
class Quantization:
    """The type of quantized weights. `rewrites/quantize.py` describes their words and scales."""

    bits: int
    # float16 if they are normalized, as `Format.NORMALIZED` weights are.
    dtype: torch.dtype = torch.float32
    # Whether a product may quantize its other operand to int8.
    takes_integers: bool = False
    # That of the other operand, if the model has quantized it. Integers then lose nothing.
    grid: Grid | None = None

    @property
    def per_word(self) -> int:
        return 32 // self.bits
