"""Chains of convolutions over a large image, which run a band of rows at a time."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import EACH_TARGET_ONCE, USUAL, VERSATILE, Net, check, export, load, r
from vkdelegate.backend.schedule import bands

PORTABLE = [(USUAL, "portable")]


@pytest.fixture
def small_bands(monkeypatch):
    monkeypatch.setattr(bands, "LARGE_BYTES", 1 << 17)


def upscaler(width=16, scale=2):
    return nn.Sequential(
        nn.Conv2d(3, width, 5, padding=2),
        nn.Tanh(),
        nn.Conv2d(width, width, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(width, 3 * scale**2, 3, padding=1),
        nn.PixelShuffle(scale),
    )


def bounded(height, width):
    return ({2: Dim("height", max=height), 3: Dim("width", max=width)},)


def check_in_bands(model, *calls, **options):
    program = check(model, *calls, **options)
    targets = [target for _, target in options.pop("on")]
    options.pop("tolerance", None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bands, "LARGE_BYTES", 1 << 40)
        whole = export(model, calls[0], targets=targets, self_check=False, **options)
    assert program.arena_bytes < 0.9 * whole.arena_bytes


@pytest.mark.usefixtures("small_bands")
def test_every_height_up_to_the_bound():
    calls = [(r(1, 3, height, width),) for height, width in [(97, 23), (1, 2), (200, 24), (49, 7)]]
    check_in_bands(upscaler(), *calls, shapes=bounded(200, 24), on=EACH_TARGET_ONCE)


def test_scratch_does_not_grow_with_the_height():
    def planned(height):
        program = export(upscaler(64), (r(1, 3, 8, 8),), bounded(height, 1920), self_check=False)
        return program.arena_bytes, program.arena_bytes - 5 * 12 * 1920 * height

    (_, scratch), (arena, more) = planned(540), planned(1080)
    assert arena < 200e6
    assert more < 1.05 * scratch


def test_an_image_without_pixels_is_refused_as_in_eager():
    module = load(export(upscaler(), (r(1, 3, 8, 8),), bounded(20, 20)))
    with pytest.raises(vkd.InputError, match="smaller than the window"):
        module(r(1, 3, 0, 8))


def residual(s, x):
    features = s.first(x).relu()
    return s.last(features + s.middle(features).sigmoid()) + x


def convolutions(*channels, kind=nn.Conv2d, **options):
    return [kind(a, b, 3, **{"padding": 1, **options}) for a, b in itertools.pairwise(channels)]


def layers():
    return dict(zip(("first", "middle", "last"), convolutions(3, 32, 32, 3), strict=True))


CHAINS = {
    "residual": lambda: Net(residual, **layers()),
    "bytes": lambda: Net(lambda s, x: (s.up(x) > 0.1).to(torch.uint8) + 7, up=upscaler()),
    "by three": lambda: upscaler(32, 3),
    "unpadded": lambda: nn.Sequential(*convolutions(3, 32, 32, 2, padding=0)),
    "dilated": lambda: nn.Sequential(*convolutions(3, 32, 32, 2, padding=3, dilation=3)),
    "down and up": lambda: nn.Sequential(
        *convolutions(3, 32),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 32, 3, padding=1, groups=32),
        nn.ConvTranspose2d(32, 32, 4, 2, 1),
        *convolutions(32, 2),
    ),
    "then a mean": lambda: nn.Sequential(
        *convolutions(3, 32, 32), *convolutions(32, 8, stride=2), nn.AdaptiveAvgPool2d(1)
    ),
}


@pytest.mark.usefixtures("small_bands")
@pytest.mark.parametrize("name", CHAINS)
def test_chains_of_fixed_size(name, monkeypatch):
    monkeypatch.setenv("VKD_DEBUG_MEMORY", "1")
    on = [*PORTABLE, (VERSATILE, "desktop" if VERSATILE == "gpu" else "lavapipe26")]
    check_in_bands(CHAINS[name](), (r(1, 3, 202, 12),), on=on)


@pytest.mark.usefixtures("small_bands")
def test_a_batch_in_16_bits():
    options = {"on": [(VERSATILE, "mobile")], "precision": "fp16", "tolerance": 5e-3}
    check_in_bands(upscaler(32), (r(2, 3, 150, 8),), **options)


@pytest.mark.usefixtures("small_bands")
def test_a_long_signal():
    model = nn.Sequential(*convolutions(1, 32, 32, 1, kind=nn.Conv1d))
    shapes = ({2: Dim("length", min=2, max=4000)},)
    check_in_bands(model, (r(1, 1, 4000),), (r(1, 1, 777),), shapes=shapes, on=PORTABLE)


LAYERS = st.tuples(
    st.integers(1, 4),
    st.integers(1, 2),
    st.tuples(st.integers(0, 9), st.integers(0, 9)),
    st.sampled_from(["constant", "replicate"]),
)


@settings(max_examples=12)
@given(st.lists(LAYERS, min_size=2, max_size=3), st.integers(120, 160))
def test_any_windows_and_padding(chain, height):
    def run(s, x):
        for layer, (_, _, rows, mode) in zip(s.layers, chain, strict=True):
            x = layer(F.pad(x, (0, 0, *rows), mode)).tanh()
        return x

    widths = [4, *[64] * (len(chain) - 1), 4]
    convs = [
        nn.Conv2d(a, b, (size, 1), (stride, 1))
        for a, b, (size, stride, *_) in zip(widths, widths[1:], chain, strict=False)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bands, "LARGE_BYTES", 1 << 16)
        check(Net(run, layers=nn.ModuleList(convs)), (r(1, 4, height, 8),), on=PORTABLE)
