"""Every dtype that the device holds, though its shaders have only 32-bit types."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.harness import INF, NAN, OWN_TARGET, Net, assert_close, check, export, ids, load, r, t
from vkdelegate.backend.ir.dtypes import HALVES, ON_DEVICE, name

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]


def over_the_range(dtype, count):
    info = torch.iinfo(dtype)
    edges = t([info.min + 1, info.max, 0, 1, 2, 7], dtype=dtype)
    return torch.cat([edges, torch.randint(info.min + 1, info.max, (count - 6,), dtype=dtype)])


@pytest.mark.parametrize("dtype", INTEGERS, ids=name)
def test_integers_wrap_as_in_eager(dtype):
    def arithmetic(x, y):
        divisor, count = y | 1, y % 70
        results = x + y, x - y, x * y, -x, x.abs(), ~x, x ^ y, x * 3 + 100, x**3, x ** (count % 9)
        results += x // divisor, x % divisor, x.fmod(divisor), x << count, x >> count
        wide = x * y
        results += wide.sum(0), wide.amax(1), wide.cumsum(1, dtype=dtype), wide.sort(stable=True)
        return *results, x < y, x.maximum(y), wide @ wide.t(), torch.cat([y, x[:, 0], y])

    check(arithmetic, (over_the_range(dtype, 13)[:, None], over_the_range(dtype, 11)))


def test_numbers_beyond_a_dtypes_range():
    def beyond(u, s, i):
        return (
            u < 300,
            u == -1,
            u + 300,
            s >= -1000,
            s * 1000,
            s == 256,
            i < 2**40,
            i == 2.5,
            u.clamp(2.5),
        )

    check(
        beyond,
        (
            over_the_range(torch.uint8, 30),
            over_the_range(torch.int8, 30),
            over_the_range(torch.int32, 30),
        ),
    )


def test_every_cast_and_promotion():
    def mixed(*xs):
        casts = [x.to(dtype) for x in xs for dtype in ON_DEVICE]
        return casts + [x + y for x in xs for y in xs] + [x * 2.5 for x in xs]

    values = t([0, 1, 2.5, 7.75, 100, 127, 3.25])
    check(mixed, tuple(values.to(dtype, copy=True) for dtype in ON_DEVICE), tolerance=0)


@pytest.mark.parametrize("dtype", HALVES, ids=name)
def test_every_half_widens_exactly_and_every_tie_rounds_to_even(dtype):
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    ordered = every[2**15 :].float()
    ties = (ordered[:-1] / 2 + ordered[1:] / 2).view(torch.int32)
    around = torch.cat([ties - 1, ties, ties + 1]).view(torch.float32)
    around = torch.cat([around, -around, t([65519.9, 65520, 3.4e38, INF, NAN])])
    check(lambda h, x: (h.float(), x.to(dtype)), (every, around), tolerance=0, each=True)


@pytest.mark.parametrize("dtype", HALVES, ids=name)
def test_casts_and_comparisons_round_but_arithmetic_does_not(dtype):
    def rounding(x, h):
        filled = torch.full_like(h, 0.1).float(), h.masked_fill(h > 0, 0.1).float()
        return x.to(dtype).float(), h == 0.1, h < 0.3, *filled, (h * 10).long()

    halves = t([0.1, 0.3, 0.7, -0.9, 0.5]).to(dtype)
    check(rounding, (r(9), halves), tolerance=0)
    large = t([300.0, 301]).to(dtype)
    got = load(export(lambda h: (h * h + 1 - h * h) * 1e6 / 1e6, (large,)))(large)
    assert got.tolist() == [1, 1]


def test_an_overflow_or_underflow_of_float16_is_seen():
    def seen(h, limit):
        y = h * h * h.sign()
        scrubbed = y.nan_to_num(), y.nan_to_num(1, 2, 3), y.float().nan_to_num()
        tests = y.isposinf(), y.isneginf(), y.isinf(), y.isfinite(), y.isclose(h / 0), y == limit
        truths = y.logical_not(), y.logical_and(h), y[:, None].any(1)
        return *scrubbed, *tests, *truths, torch.zeros_like(limit).copy_(y)

    halves = t([300, 2, -400, 255.875, 256, 1e-5]).half()
    check(seen, (halves, torch.full((6,), torch.inf)), tolerance=0, each=True)


@pytest.mark.parametrize("dtype", HALVES, ids=name)
def test_a_checkpoint_in_half_is_computed_in_float32(dtype):
    def forward(s, tokens, image):
        x = s.layer(s.table(tokens)) + s.norm(s.conv(image)).relu().flatten(2).transpose(1, 2)
        return F.linear(F.rms_norm(x, (16,)), s.table.weight)

    model = Net(
        forward,
        table=nn.Embedding(33, 16),
        layer=nn.TransformerEncoderLayer(16, 2, 24, batch_first=True),
        conv=nn.Conv2d(3, 16, 3),
        norm=nn.BatchNorm2d(16),
    )
    model, inputs = model.to(dtype).eval(), (ids(33, 2, 9), r(2, 3, 5, 5).to(dtype))
    program = export(model, inputs, targets=[target for _, target in OWN_TARGET])
    assert program.host_ops == []
    exact = copy.deepcopy(model).float()(inputs[0], inputs[1].float()).detach()
    for driver, _ in OWN_TARGET:
        got = load(program, driver)(*inputs)
        assert got.dtype is dtype
        assert_close(got.float(), exact, driver, tolerance=torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.float16], ids=name)
def test_neighbours_in_a_word_survive_scatters_and_state(dtype):
    def update(s, places, values):
        s.cells[places] = values
        return s.cells.flip(0), s.cells.index_add(0, places, values)

    calls = [(torch.randperm(11)[:5], ids(50, 5, 3).to(dtype)) for _ in range(3)]
    check(Net(update, cells=torch.zeros(11, 3, dtype=dtype)), *calls)


def test_a_bound_beyond_the_dtype_does_what_eagers_does():
    check(lambda x: (x.clamp(-1, 2), x.clamp_min(-3)), (t([0, 1, 5, 255], dtype=torch.uint8),))
