"""Builds random graphs from the registry's operators."""

import contextlib
import functools

import torch

from vkdelegate.backend.ops import REGISTRY
from vkdelegate.backend.ops.registry import parameters_of

aten = torch.ops.aten


def _takes_plain_operands(operator):
    required = [str(p.type) for p in parameters_of(operator) if not p.has_default_value()]
    return torch.Tag.pointwise in operator.tags and set(required) <= {"Tensor", "number"}


class Builder:
    """A step is an operator and its arguments, in which a `Value` stands for an earlier result."""

    def __init__(self, random):
        self.random, self.steps = random, []
        self.generator = torch.Generator().manual_seed(random.getrandbits(32))
        self.values, self.inputs = [], []

    def size(self):
        return self.random.choice([1, 2, 3, 4, 5, 8, 12])

    def axis(self, x):
        return self.random.randrange(max(len(x.shape), 1))

    def fresh(self, *shape, high=None):
        """A new input or constant. Quarters make for ties, and for sums that are exact."""
        low = -8 if high is None else 0
        tensor = torch.randint(low, high or 9, shape, generator=self.generator)
        value = Value(tensor if high else tensor / 4)
        if self.random.random() < 0.6:
            self.inputs.append(value)
        return value

    def like(self, x):
        fitting = [v for v in self.values if v.shape == x.shape[len(x.shape) - len(v.shape) :]]
        return self.random.choice([*fitting, self.fresh(*x.shape), self.fresh(*x.shape[-1:])])

    def pointwise(self, operator, x):
        kinds = [str(p.type) for p in parameters_of(operator) if not p.has_default_value()]
        given = [self.like(x) if k == "Tensor" else self.random.choice([2, -1, 0.5]) for k in kinds]
        given[len(kinds) - 1 - kinds[::-1].index("Tensor")] = x
        return given

    def grow(self):
        recent = self.values[-3:] if self.random.random() < 0.8 else self.values
        x = self.random.choice(recent or [self.fresh(*(self.size() for _ in range(4)))])
        operator = self.random.choice(self.random.choice([POINTWISE, [*RECIPES], [*RECIPES]]))
        recipe = RECIPES.get(operator, lambda b, x: b.pointwise(operator, x))
        # Most recipes suit only some shapes and dtypes.
        with contextlib.suppress(RuntimeError, IndexError, ValueError):
            arguments = recipe(self, x)
            if value := Value.of(operator, arguments, self.generator):
                self.values.append(value)
                self.steps.append((value, operator, arguments))

    def run(self, outputs, *inputs):
        known = dict(zip(self.inputs, inputs, strict=True))
        for value, operator, arguments in self.steps:
            known[value] = _call(operator, arguments, lambda v: known.get(v, v.tensor))
        return [known[value] for value in outputs]


def _call(operator, arguments, tensor_of):
    result = operator(*torch.utils._pytree.tree_map_only(Value, tensor_of, arguments))
    return result[0] if isinstance(result, tuple) else result


class Value:
    """`shadows` are the same with rounding errors of their own, to see how much those matter."""

    def __init__(self, tensor, shadows=None):
        self.tensor, self.shape = tensor, tuple(tensor.shape)
        self.shadows = shadows or [tensor] * 3

    @classmethod
    def of(cls, operator, arguments, generator):
        """None for a result that is huge, or that rounding errors could change much."""
        call = functools.partial(_call, operator, arguments)
        call(lambda v: v.tensor.to("meta"))  # tracing is stricter than eager
        tensor, shadows = (
            call(lambda v: v.tensor),
            [call(lambda v, n=n: v.shadows[n]) for n in range(3)],
        )
        if not 0 < tensor.numel() < 20_000 or not tensor.double().abs().max() < 1e4:
            return None
        scale = tensor.double().abs().max()
        if tensor.is_floating_point() and not (tensor * 256).frac().eq(0).all():
            noise = [torch.randn(tensor.shape, generator=generator) for _ in shadows]
            shadows = [
                each + 5e-7 * scale.float() * n for each, n in zip(shadows, noise, strict=True)
            ]
        drift = torch.stack(
            [(each.double() - tensor.double()).abs().max() for each in shadows]
        ).max()
        return cls(tensor, shadows) if drift <= 2e-5 * scale * tensor.is_floating_point() else None


def _convolution(b, x):
    groups, rank = b.random.choice([1, 1, x.shape[1]]), len(x.shape) - 2
    outputs, size = groups * b.random.choice([1, 3, 8]), b.random.choice([1, 2, 3])
    weight = b.fresh(outputs, x.shape[1] // groups, *[size] * rank)
    stride, padding = [b.random.choice([1, 1, 2])], [b.random.choice([0, 1])]
    return x, weight, b.fresh(outputs), stride, padding, [1], False, [0], groups


def _reshape(b, x):
    factors = [f for size in x.shape for f in ([2, size // 2] if size % 2 == 0 else [size])]
    return x, [*b.random.sample(factors, b.random.randint(0, min(len(factors), 3))), -1]


def _positions(b, x):
    axis = b.axis(x)
    return x, axis, b.fresh(*x.shape, high=x.shape[axis])


def _along(b, x):
    return x, b.axis(x)


def _over(b, x):
    return x, list({b.axis(x), b.axis(x)}), b.random.random() < 0.5


POINTWISE = sorted(filter(_takes_plain_operands, REGISTRY), key=str)
RECIPES = {
    aten.permute.default: lambda b, x: (x, b.random.sample(range(len(x.shape)), len(x.shape))),
    aten.reshape.default: _reshape,
    aten.expand.default: lambda b, x: (x, [2, *x.shape[:7]]),
    aten.slice.Tensor: lambda b, x: (*_along(b, x), 1, None, b.random.choice([1, 2])),
    aten.select.int: lambda b, x: (*_along(b, x), -1),
    aten.flip.default: lambda b, x: (x, [b.axis(x)]),
    aten.unfold.default: lambda b, x: (*_along(b, x), 2, 1),
    aten.cat.default: lambda b, x: ([x, b.like(x), x][b.random.randrange(2) :], b.axis(x)),
    aten.constant_pad_nd.default: lambda b, x: (x, [1, 2, b.random.choice([-1, 1]), 0], 1),
    aten.reflection_pad2d.default: lambda b, x: (x, [1, 0, 1, 1]),
    aten.sum.dim_IntList: _over,
    aten.amax.default: _over,
    aten.mean.dim: _over,
    aten.argmax.default: _along,
    aten.cumsum.default: _along,
    aten.sort.default: _along,
    aten.softmax.int: _along,
    aten.layer_norm.default: lambda b, x: (x, x.shape[-1:], b.fresh(x.shape[-1]), None, 0.1),
    aten.linear.default: lambda b, x: (x, b.fresh(n := b.size(), x.shape[-1]), b.fresh(n)),
    aten.matmul.default: lambda b, x: (x, b.fresh(*x.shape[:-2], x.shape[-1], b.size())),
    aten.scaled_dot_product_attention.default: lambda b, x: (x, b.like(x), b.like(x)),
    aten.convolution.default: _convolution,
    aten.max_pool2d.default: lambda b, x: (x, [2], [1], [1]),
    aten.avg_pool2d.default: lambda b, x: (x, [3], [2], [1]),
    aten.gather.default: _positions,
    aten.scatter.src: lambda b, x: (*_positions(b, x), b.like(x)),
    aten.scatter_add.default: lambda b, x: (*_positions(b, x), b.like(x)),
}
