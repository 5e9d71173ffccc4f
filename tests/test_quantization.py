"""`weights="int8"` and `"int4"`, and models that come quantized."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.export import Dim

from tests.harness import DRIVER_FOR, INF, Net, assert_close, check, export, ids, load, r
from vkdelegate.backend.rewrites.quantize import quantize


def restored(quantized, shape):
    """The weights, [rows, taps, depth], by the format's own description."""
    bits, factors = quantized.bits, quantized.factors
    factors = factors.view(torch.bfloat16).float() if factors.dtype is torch.int32 else factors
    fields = quantized.words[..., None] >> torch.arange(0, 32, bits) & (1 << bits) - 1
    codes = (fields - (fields >> bits - 1 << bits)).view(shape[0], factors.shape[1], -1)
    values = codes * factors[..., :1] + factors[..., 1:].sum(2, keepdim=True)
    return values.view(*shape[:2], -1)[..., : shape[2]]


def with_rounded_weights(model, bits):
    model = copy.deepcopy(model)
    for weight in model.parameters():
        if weight.dim() > 1:
            rows = weight.data.movedim(1, -1)
            flat = rows.reshape(len(rows), -1, rows.shape[-1])
            rows.copy_(restored(quantize(flat, bits), flat.shape).view(rows.shape))
    return model.requires_grad_(False)


@settings(max_examples=40)
@given(st.sampled_from([4, 8]), st.integers(1, 3), st.integers(1, 70), st.integers(-25, 25))
def test_rounding_is_no_worse_than_by_the_largest_value(bits, taps, depth, exponent):
    torch.manual_seed(depth)
    weights = r(40, taps, depth)
    weights[0], weights[1] = 0, 0.37
    quantized = quantize(weights * 10.0**exponent, bits)
    assert quantized.bits == (bits if depth % 8 == 0 else 8)
    groups = weights.view(40, quantized.factors.shape[1], -1)
    step = groups.abs().amax(2, keepdim=True).clamp(min=1e-9) / (2 ** (quantized.bits - 1) - 1)
    plain = ((groups / step).round() * step - groups).norm()
    error = (restored(quantized, weights.shape) / 10.0**exponent - weights).norm()
    assert error <= plain * (0.9 if quantized.bits == 4 else 1.001) + 1e-5


def test_kernels_unpack_the_weights_for_one_row_and_for_many():
    """The layers of 77 and of 3 inputs get 8 bits."""

    def forward(s, words, image):
        return s.odd(s.linear(s.table(words)).relu()), s.grouped(s.first(image).relu())

    linears = {"table": nn.Embedding(50, 96), "linear": nn.Linear(96, 77), "odd": nn.Linear(77, 21)}
    convs = {"first": nn.Conv2d(3, 64, 3), "grouped": nn.Conv2d(64, 36, 3, 2, 1, groups=2)}
    model, image = Net(forward, **linears, **convs), r(1, 3, 7, 9)
    shapes = {0: Dim("n", min=1, max=40)}, None
    program = export(
        model, (ids(50, 5), image), shapes, weights="int4", targets=DRIVER_FOR, require_full=True
    )
    rounded = with_rounded_weights(model, 4)
    for target, driver in DRIVER_FOR.items():
        module = load(program, driver, target)
        for inputs in ((ids(50, 1), image), (ids(50, 37), image)):
            assert_close(module(*inputs), rounded(*inputs), (driver, target), 1e-5)


@pytest.mark.parametrize(("weights", "share"), [(None, 1), ("int8", 1 / 4), ("int4", 5 / 32)])
def test_tied_weights_are_held_once_and_packed(weights, share):
    model = Net(lambda s, x: s.table(x).tanh() @ s.table.weight.t(), table=nn.Embedding(2048, 256))
    program = check(model, (ids(2048, 3),), weights=weights, tolerance=0.15 if weights else 1e-4)
    expected = model.table.weight.nbytes * share
    assert expected <= load(program).statistics().constant_bytes < 1.05 * expected
    assert len(bytes(program)) < 1.05 * expected + 100_000


def test_weights_that_are_used_otherwise_or_are_not_finite_stay_as_they_are():
    model = Net(
        lambda s, x: (F.linear(x, s.both) + s.both, F.linear(x, s.odd)),
        both=r(64, 64),
        odd=r(64, 64),
    )
    model.odd[3, 4] = INF
    check(model, (r(64, 64),), weights="int4", tolerance=1e-5)


@pytest.mark.parametrize("bits", [8, 4])
def test_torchao_weights_keep_their_values_and_stay_packed(bits):
    from torchao import quantization as ao

    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 128, bias=False))
    full = sum(weight.nbytes for weight in model.parameters())
    groups = {"granularity": ao.PerGroup(64), "mapping_type": ao.MappingType.ASYMMETRIC}
    ao.quantize_(
        model,
        ao.Int8WeightOnlyConfig() if bits == 8 else ao.IntxWeightOnlyConfig(torch.int4, **groups),
    )
    program = check(model, (r(5, 256),), tolerance=1e-5, weights="int4")
    assert load(program).statistics().constant_bytes < full * (bits + 1.5) / 32
    assert program.arena_bytes < full / 20
