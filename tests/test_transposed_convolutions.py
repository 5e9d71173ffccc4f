"""Transposed convolutions, which run as an ordinary one with a channel per phase of the stride."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.export import Dim

from tests.harness import EACH_TARGET_ONCE, OWN_TARGET, USUAL, check, r

LAYERS = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}


@settings(max_examples=20)
@given(st.data())
def test_random_geometries(data):
    rank, groups = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 3))

    def each_axis(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * rank))

    most = (9, 6, 3)[rank - 1]
    kernel, stride, dilation, pixels = (each_axis(1, most) for _ in range(4))
    padding, extra = each_axis(0, most), tuple(data.draw(st.integers(0, s - 1)) for s in stride)
    axes = zip(pixels, stride, dilation, kernel, padding, extra, strict=True)
    assume(all((n - 1) * s + d * (k - 1) + e >= 2 * p for n, s, d, k, p, e in axes))
    channels = (groups * data.draw(st.sampled_from([1, 3, 4])) for _ in range(2))
    model = LAYERS[rank](*channels, kernel, stride, padding, extra, groups, dilation=dilation)
    check(model, (r(2, model.in_channels, *pixels),), on=[(USUAL, "portable")])


@pytest.mark.parametrize(
    "model",
    [
        nn.ConvTranspose1d(8, 4, 16, 8, 4),
        nn.ConvTranspose1d(5, 5, 11, 5, 3, 2, groups=5),
        nn.ConvTranspose1d(3, 2, 2, 6, 0, 1, dilation=4),
    ],
    ids=["vocoder", "depthwise", "dilated"],
)
def test_any_length(model):
    calls = [(r(1, model.in_channels, length),) for length in (9, 2, 40)]
    check(model, *calls, shapes=({2: Dim("length", min=2, max=40)},), on=OWN_TARGET[-1:])


def test_on_each_target():
    # Its phases have 3 x 3 taps, for which some targets use Winograd's method.
    check(nn.ConvTranspose2d(32, 8, 5, 2, 2, 1), (r(1, 32, 16, 15),), on=EACH_TARGET_ONCE)
