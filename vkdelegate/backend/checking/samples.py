"""Made-up inputs. Each repeats a short pattern, which is all that a file needs to hold."""

import enum
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

# A prime, so that the rows of a tensor differ.
_PERIOD = 509
# How much further into its pattern each input starts than the one before it.
_LEAD = 97


class Integers(enum.Enum):
    """Ranges, the most telling first. Ones are valid divisors, and zeros valid indices."""

    SEVERAL = 0, 8
    BITS = 0, 2
    ONES = 1, 2
    ZEROS = 0, 1


@dataclass(frozen=True)
class Samples:
    integers: Integers = Integers.SEVERAL
    # Between 0 and 1, where roots and logarithms are defined.
    positive: bool = False

    def pattern(self, dtype: torch.dtype) -> torch.Tensor:
        return _pattern(self, dtype)

    def tensor(
        self, position: int, dtype: torch.dtype, shape: Sequence[int], order: Sequence[int]
    ) -> torch.Tensor:
        count = math.prod(shape)
        flat = self.pattern(dtype).roll(-phase_of(position)).repeat(count // _PERIOD + 1)[:count]
        stored = flat.view([shape[axis] for axis in order])
        return stored.permute([order.index(axis) for axis in range(len(shape))])


def phase_of(position: int) -> int:
    """The element of its pattern that an input starts with."""
    return position * _LEAD % _PERIOD


@functools.cache
def _pattern(samples: Samples, dtype: torch.dtype) -> torch.Tensor:
    if dtype.is_complex:
        real = _pattern(samples, dtype.to_real())
        return torch.complex(real, real.roll(_PERIOD // 2))
    generator = torch.Generator().manual_seed(0)
    if dtype.is_floating_point:
        uniform = torch.rand(_PERIOD, generator=generator, dtype=torch.float32)
        return (uniform * 0.8 + 0.1 if samples.positive else uniform * 4 - 2).to(dtype)
    low, high = samples.integers.value
    if dtype is torch.bool:
        high = min(high, 2)
    elif dtype.itemsize == 1 and samples.integers is Integers.SEVERAL:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return torch.randint(low, high, [_PERIOD], generator=generator).to(dtype)
