"""`precision="fp16"`."""

import functools
import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tests.harness import (
    EACH_TARGET_ONCE,
    INF,
    NAN,
    VERSATILE,
    Net,
    assert_close,
    check,
    export,
    ids,
    load,
    r,
    t,
    with_small_matrices,
)
from tests.program_files import decompressed
from vkdelegate.backend.targets.built_in import BY_NAME


def layers():
    def forward(s, words, image):
        pixels = s.depthwise(s.conv(image)).relu().flatten(2).transpose(1, 2)
        return F.linear(s.linear(s.table(words) + pixels), s.table.weight)

    convs = {"conv": nn.Conv2d(3, 128, 3), "depthwise": nn.Conv2d(128, 128, 3, groups=128)}
    model = Net(forward, table=nn.Embedding(900, 128), linear=nn.Linear(128, 128), **convs)
    return model, (ids(900, 2, 9), r(2, 3, 7, 7))


def test_weights_take_half_the_bytes_and_results_stay_close():
    model, inputs = layers()
    check(model, inputs, on=EACH_TARGET_ONCE, tolerance=2e-3, precision="fp16")
    full, half = (export(model, inputs, precision=each) for each in ("fp32", "fp16"))
    assert len(bytes(full)) - len(bytes(half)) > 0.9 * 2 * sum(
        p.numel() for p in model.parameters()
    )
    assert load(half).statistics().constant_bytes < 0.52 * load(full).statistics().constant_bytes


@pytest.mark.parametrize("scale", [1e-7, 1e6])
def test_weights_beyond_the_range_of_float16_stay_wide(scale):
    model = nn.Linear(64, 64, bias=False)
    model.weight.data *= scale
    check(model, (r(3, 64) / scale,), precision="fp16", tolerance=1e-5)


def test_activations_and_other_constants_stay_wide():
    def forward(s, x):
        return (x * 1e5) @ s.weight, (x + s.angles).sin(), x @ s.shared - s.shared

    constants = {"weight": ids(9, 64, 64) / 8, "angles": r(64, 64) * 99, "shared": r(64, 64)}
    check(Net(forward, **constants), (r(64, 64),), precision="fp16", tolerance=1e-5)
    check(
        torch.matmul, (torch.rand(4, 4096), torch.rand(4096, 4)), precision="fp16", tolerance=1e-5
    )


def test_bounded_activations_between_layers_take_half_the_bytes():
    model = nn.Sequential(
        *(nn.Conv2d(4, 96, 1), nn.ReLU6(), nn.Conv2d(96, 96, 3, groups=96), nn.ReLU6()),
        *(nn.Conv2d(96, 4, 1), nn.LayerNorm(12), nn.Linear(12, 5)),
    )
    inputs = (r(1, 4, 14, 14) * 9,)
    inputs[0][0, 0, 0, 0] = NAN
    check(model, inputs, on=EACH_TARGET_ONCE, tolerance=2e-3, precision="fp16")
    full, half = (export(model, inputs, precision=each).arena_bytes for each in ("fp32", "fp16"))
    assert half < 0.6 * full


def test_a_bounded_activation_with_another_use_stays_wide():
    def forward(s, x):
        bounded = x.tanh()
        return s.linear(bounded) * 0 + (bounded * 1000).sin()

    check(Net(forward, linear=nn.Linear(64, 64)), (r(9, 64),), precision="fp16", tolerance=1e-3)


def identity(channels):
    layer = nn.Conv2d(channels, channels, 1, groups=channels, bias=False)
    nn.init.ones_(layer.weight)
    return layer


@functools.cache
def through_16_bits(target):
    """Stores groups of four activations, and gives them back."""
    model = nn.Sequential(identity(4), nn.MaxPool2d((1, 2)))
    program = export(model, (r(1, 64, 2, 4).movedim(3, 1),), targets=target, precision="fp16")
    assert b"encoded(vec4(t" in decompressed(program)
    module = load(program, VERSATILE)
    return lambda groups: module(groups.T[None, :, :, None].expand(1, 4, 64, 2))[0, :, :, 0].T


SPECIALS = st.sampled_from([0.0, 1023.0, 1022.99, 2.0**-17, 2.0**-9, 3e38, INF, -INF, NAN])
FLOATS = st.builds(math.ldexp, st.floats(-1, 1, width=32), st.integers(-100, 127))


@pytest.mark.parametrize("target", ["mali", "portable"])
@settings(max_examples=60)
@given(st.integers(0, 1 << 30), st.lists(SPECIALS | FLOATS, min_size=16, max_size=16))
def test_activations_keep_their_precision_over_the_range_of_float32(target, seed, picked):
    torch.manual_seed(seed)
    powers = torch.cat([ids(220, 32, 1) - 100, ids(36, 32, 1) - 22])
    groups = r(64, 4) * 2.0 ** (powers - ids(4, 64, 4) ** 2) * (ids(5, 64, 4) > 0)
    groups[:4] = t(picked).view(4, 4)
    got, is_finite = through_16_bits(target)(groups), groups.isfinite()
    torch.testing.assert_close(got[~is_finite], groups[~is_finite], equal_nan=True)
    peaks = groups.where(is_finite, 0).abs().amax(1, keepdim=True)
    is_usual = is_finite.all(1, keepdim=True) & (peaks >= 2**-17) & (peaks < 1023)
    allowed = peaks * torch.where(is_usual, 2.0**-11, 1.3 * 2.0**-9)
    # Beside an infinity or a NaN, the others have only the range of float16.
    allowed += torch.where(is_finite.all(1, keepdim=True), 1e-37, 2.0**-28)
    assert ((got - groups).abs() <= allowed)[is_finite].all()
    assert (got[groups == 0] == 0).all()


@pytest.mark.parametrize("name", ["mali", "amd", "matrices", "portable", "desktop", "lavapipe26"])
def test_each_row_is_right_at_any_scale(name):
    model = nn.Sequential(nn.Linear(200, 64, bias=False), nn.ReLU(), nn.Linear(64, 36, bias=False))
    scales = t([1, 1e9, 1e-9, 0, 7e4, 1e-3, 1e30, 1e-30, 900, 1e-2, 1e-5] + [1] * 26)[:, None]
    x = r(37, 200) * scales
    x[11, 3], x[12, 5], x[13, 7] = INF, NAN, 1e7
    scales[13] = 1e6
    target = with_small_matrices(BY_NAME[name])
    program = export(model, (x,), precision="fp16", targets=[target])
    assert (b"SPV_KHR_cooperative_matrix" in decompressed(program)) == bool(target.matrices)
    scales = scales.clamp(min=1e-30)
    got, expected = load(program, VERSATILE)(x) / scales, model(x).detach() / scales
    assert_close(got, expected, name, tolerance=2e-3)


@pytest.mark.parametrize("name", ["adreno7", "amd"])
def test_a_long_sum_of_positive_terms_does_not_drift(name):
    model = nn.Linear(16384, 8, bias=False)
    model.weight.data.uniform_()
    target = replace(BY_NAME[name], width=0)
    program = export(model, (x := torch.rand(4, 16384),), precision="fp16", targets=[target])
    assert b"f16vec4" in decompressed(program)
    assert_close(load(program, VERSATILE)(x), model(x).detach(), tolerance=5e-4)


@pytest.mark.parametrize("name", ["mali", "matrices"])
def test_attention_is_right_at_any_scale(name):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask)

    q, k, v, mask = r(1, 2, 9, 16), r(1, 2, 150, 16), r(1, 2, 150, 16), r(9, 150) > -1
    mask[3, 40:] = False
    target = with_small_matrices(BY_NAME[name])
    module = load(export(attend, (q, k, v, mask), precision="fp16", targets=[target]), VERSATILE)
    for a, b, c in ((1, 1, 1), (1e6, 1e-6, 1e8), (1e-7, 1e7, 1e-9), (300, 30, 3e3)):
        inputs = q * a, k * b, v * c, mask
        assert_close(module(*inputs) / c, attend(*inputs) / c, (name, a, b, c), tolerance=3e-3)


def test_a_convolutional_networks_arena_halves():
    def forward(s, x):
        x = F.max_pool2d(s.stem(x).relu(), 3, 1, 1)
        x = (s.second(s.first(x).relu()) + s.shortcut(x)).relu()
        return s.head(x.mean((2, 3)))

    convs = {"stem": nn.Conv2d(3, 32, 3, padding=1), "first": nn.Conv2d(32, 32, 3, padding=1)}
    convs |= {"second": nn.Conv2d(32, 64, 1), "shortcut": nn.Conv2d(32, 64, 1)}
    model, inputs = Net(forward, **convs, head=nn.Linear(64, 10)), (r(1, 3, 96, 96),)
    full, half = (
        export(model, inputs, precision=each, targets=["mali", "desktop", "portable"]).arena_bytes
        for each in ("fp32", "fp16")
    )
    assert half < 0.52 * full
