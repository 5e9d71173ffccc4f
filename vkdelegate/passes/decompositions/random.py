"""PyTorch's distributions, from the bits of a counter-based generator."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vkdelegate.edge.primitives import RANDOM_BITS, UNLESS
from vkdelegate.passes.decompositions.tables import draws

Shape = Sequence[Any]
_PRECISION = 24


@dataclass(frozen=True)
class Source:
    """`streams` gives numbers that no other draw with this key has. `dtype` is the result's."""

    key: Tensor
    streams: Iterator[int]
    dtype: torch.dtype

    def bits(self, shape: Shape) -> Tensor:
        bits: Tensor = RANDOM_BITS(self.key, next(self.streams), list(shape))
        return bits

    def uniform(self, shape: Shape, precision: int = _PRECISION) -> Tensor:
        """In [0, 1)."""
        return (self.bits(shape).int() & (1 << precision) - 1).float() * 2.0**-precision

    def inside(self, shape: Shape) -> Tensor:
        """In (0, 1)."""
        return self.uniform(shape, _PRECISION - 1) + 2.0**-_PRECISION

    def normal(self, shape: Shape) -> Tensor:
        """By Box and Muller's transform."""
        radius = (-2 * self.inside(shape).log()).sqrt()
        return radius * (self.uniform(shape) * (2 * math.pi)).cos()

    def below(self, shape: Shape, count: Any) -> Tensor:
        """The remainder of 64 bits, as in eager."""
        bits = self.bits(shape)
        half = (bits & (1 << 63) - 1) % count
        remainder: Tensor = (half - count + half + (bits < 0)) % count
        return remainder


def _sized(names: str, like: str, make: Callable[[Source, Shape], Tensor]) -> None:
    draws(names)(lambda source, shape, *_: make(source, shape))
    draws(like)(lambda source, x, *_: make(source, x.shape))


def _rand(source: Source, shape: Shape) -> Tensor:
    """In steps that the result's dtype holds, so that none rounds to 1."""
    return source.uniform(shape, 1 - round(math.log2(torch.finfo(source.dtype).eps)))


def _randint(source: Source, shape: Shape, low: Any, high: Any) -> Tensor:
    integers: Tensor = source.below(shape, high - low) + low
    return integers


_sized(".rand", ".rand_like", _rand)
_sized(".randn", ".randn_like", Source.normal)
draws(".randint.default .randint.generator")(lambda s, high, shape, *_: _randint(s, shape, 0, high))
draws(".randint.low .randint.low_generator")(
    lambda s, low, high, shape, *_: _randint(s, shape, low, high)
)
draws(".randint_like.default .randint_like.Tensor")(
    lambda s, x, high, *_: _randint(s, x.shape, 0, high)
)
draws(".randint_like.low_dtype")(lambda s, x, low, high, *_: _randint(s, x.shape, low, high))
draws(".randperm")(lambda source, count, *_: source.bits([count]).argsort())
draws(".uniform")(lambda source, x, low, high, _: _rand(source, x.shape) * (high - low) + low)
draws(".normal_functional")(lambda source, x, mean, std, _: source.normal(x.shape) * std + mean)
draws(".normal.float_float")(lambda source, mean, std, shape, *_: source.normal(shape) * std + mean)
draws(".log_normal")(lambda source, x, mean, std, _: (source.normal(x.shape) * std + mean).exp())
draws(".exponential")(lambda source, x, rate, _: source.inside(x.shape).log() / -rate)
draws(".geometric")(lambda source, x, p, _: (source.inside(x.shape).log() / math.log1p(-p)).ceil())
draws(".cauchy")(
    lambda source, x, median, width, _: (
        ((source.inside(x.shape) - 0.5) * math.pi).tan() * width + median
    )
)


@draws(".normal.Tensor_float .normal.float_Tensor .normal.Tensor_Tensor")
def normal(source: Source, mean: Any, std: Any, _: Any) -> Any:
    shape = torch.broadcast_shapes(*(x.shape for x in (mean, std) if isinstance(x, Tensor)))
    if isinstance(std, Tensor):
        std = UNLESS(std, ~(std >= 0), "BadProbability")
    return source.normal(shape) * std + mean


@draws(".bernoulli.p .bernoulli.Tensor")
def bernoulli(source: Source, x: Tensor, p: Any, _: Any = None) -> Tensor:
    if isinstance(p, Tensor):
        p = UNLESS(p, ~((p >= 0) & (p <= 1)), "BadProbability")
    chosen: Tensor = source.uniform(x.shape) < p
    return chosen


draws(".bernoulli.default")(lambda source, p, _: bernoulli(source, p, p))


@draws(".native_dropout")
def dropout(source: Source, x: Tensor, p: float, _: bool) -> Any:
    kept = bernoulli(source, x, 1 - p)
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


@draws(".multinomial")
def multinomial(source: Source, weights: Tensor, count: Any, replaces: bool, _: Any) -> Tensor:
    weights = weights.float()
    is_bad = ~(weights.isfinite() & (weights >= 0)).all(-1) | ~(weights.sum(-1) > 0)
    weights = UNLESS(weights, is_bad, "BadProbability")
    if not replaces or (isinstance(count, int) and count == 1):
        return (weights / -source.inside(weights.shape).log()).topk(count).indices
    # The running maximum keeps rounding from giving a weight of 0 a chance.
    ends = torch.where(weights > 0, weights.cumsum(-1), 0).cummax(-1).values
    places = source.inside([*weights.shape[:-1], count]) * ends[..., -1:]
    return torch.searchsorted(ends, places)
