"""The index algebra and the reasoning about sizes, against plain integers."""

import itertools
import math

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.tensor import Tensor, axes
from vkdelegate.edge import sizes

N, M = sizes.Ranged("n", 1, 3), sizes.Ranged("m", 2, 4)


def value(size, symbols):
    return int(size if isinstance(size, int) else size.subs(symbols))


def evaluate(index, variables, symbols):
    def atom(it):
        if isinstance(it, ix.Var):
            return variables[it.name]
        base, extent = evaluate(it.base, variables, symbols), value(it.extent, symbols)
        if isinstance(it, ix.Clamp):
            return max(min(base, extent - 1), 0)
        assert base >= 0, "shaders divide unsigned numbers"
        digit = base // value(it.divisor, symbols)
        assert it.wraps or digit < extent
        return digit % extent

    return value(index.offset, symbols) + sum(atom(a) * value(c, symbols) for a, c in index.terms)


@settings(max_examples=300)
@given(st.data())
def test_arithmetic_agrees_with_integers(data):
    extents = {name: data.draw(st.integers(1, 6)) for name in "ab"}
    grids = dict(zip(extents, np.indices(extents.values()), strict=True))
    pool = [(ix.variable(name, extent), grids[name]) for name, extent in extents.items()]
    for _ in range(data.draw(st.integers(1, 7))):
        (x, p), (y, q) = data.draw(st.sampled_from(pool)), data.draw(st.sampled_from(pool))
        n = data.draw(st.sampled_from([1, 2, 3, 4, 6, 8, 12]))
        options = [(x * n + y, p * n + q), (x - y + n, p - q + n), (x.clamp(n), p.clip(0, n - 1))]
        if p.min() >= 0:
            options += [(x // n, p // n), (x % n, p % n)] * 2
        pool.append(data.draw(st.sampled_from(options)))
    for index, expected in pool:
        for a, b in np.ndindex(expected.shape):
            assert evaluate(index, {"a": a, "b": b}, {}) == expected[a, b]
        assert index.low <= expected.min() <= expected.max() <= index.high


@settings(max_examples=120)
@given(st.data())
def test_chains_of_views_read_what_numpy_reads(data):
    factors = data.draw(st.lists(st.sampled_from([1, 2, 3, 4, N, M]), min_size=2, max_size=4))
    symbols = {N: data.draw(st.integers(1, 3)), M: data.draw(st.integers(2, 4))}
    tensor = Tensor.stored_in(Buffer(torch.int32, sizes.product(factors), Role.INPUT), (*factors,))

    def concrete(shape):
        return [value(size, symbols) for size in shape]

    array = np.arange(math.prod(concrete(factors))).reshape(concrete(factors))
    for _ in range(data.draw(st.integers(1, 3))):
        order = data.draw(st.permutations(range(tensor.rank)))
        tensor, array = tensor.permute(order), array.transpose(order)
        if data.draw(st.booleans()):
            tensor, array = tensor.narrow(0, tensor.shape[0] - 1, tensor.shape[0], -1), array[::-1]
        shuffled = data.draw(st.permutations(factors))
        cut = data.draw(st.integers(1, len(factors)))
        shape = [sizes.product(shuffled[:cut]), *shuffled[cut:]]
        tensor, array = tensor.reshape(shape), array.reshape(concrete(shape))
    index = tensor.body.index
    for at in itertools.islice(np.ndindex(array.shape), 0, None, 1 + array.size // 12):
        assert evaluate(index, {f"x{i}": n for i, n in enumerate(at)}, symbols) == array[at]


def test_a_reshape_of_a_dense_tensor_needs_no_division():
    dense = Tensor.stored_in(Buffer(torch.int32, 24 * N * M, Role.INPUT), (N, 6, M, 4))
    assert dense.reshape([2, 12 * N * M]).body.index is ix.flatten(
        axes((2, 12 * N * M)), (2, 12 * N * M)
    )


def test_what_is_known_of_sizes():
    assert sizes.bounds(64 - N) == (61, 63)
    assert sizes.known_le(N, N * M)
    assert not sizes.known_le(N, M)
    assert sizes.quotient(6 * N * M + 3 * N, 3 * N) == 2 * M + 1
    assert sizes.quotient(6 * N, 4) is None
    assert sizes.quotient(sizes.round_up(N, 4), 4) is not None


def test_the_bound_of_a_quotient_times_its_divisor_is_true_and_near():
    n, m = sizes.Ranged("n", 2, 300), sizes.Ranged("m", 1, 200)
    half = sizes.floor_divide(n, 2)
    for divisor in (half, m):
        size = sizes.normal(divisor * sizes.ceil_divide(n, divisor))
        values = [size.subs({n: a, m: b}) for a in (2, 151, 299, 300) for b in (1, 149, 200)]
        assert max(values) <= sizes.highest(size) <= 2 * max(values)
