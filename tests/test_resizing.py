"""`interpolate` samples the pixels that eager does, and rounds bytes as it does."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.export import Dim

from tests.harness import NAN, OWN_TARGET, USUAL, check, export, load, r

PORTABLE = [(USUAL, "portable")]
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
FILTERS = [
    {"mode": mode, "antialias": antialias, "align_corners": aligns}
    for mode, antialias, aligns in itertools.product(("bilinear", "bicubic"), *[(False, True)] * 2)
]
if hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"):
    FILTERS.append({"mode": "lanczos", "antialias": True})


def modes(rank):
    smooth = FILTERS if rank == 2 else [{"mode": LINEAR[rank], "align_corners": a} for a in (0, 1)]
    smooth = [{**each, "align_corners": bool(each.get("align_corners"))} for each in smooth]
    return [{"mode": "nearest"}, {"mode": "nearest-exact"}, *smooth]


def resized(options, **how):
    return lambda x: [F.interpolate(x, **how, **each) for each in options]


def image(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def any_size(rank):
    return ({axis: Dim.DYNAMIC(min=4, max=1000) for axis in range(2, 2 + rank)},)


@pytest.mark.parametrize(
    ("shape", "factors"), [([4], [1.2]), ([4, 4], [1.2, 2.2]), ([4, 3, 7], [1.2, 2.3, 0.6])]
)
def test_fractional_factors_where_an_axis_keeps_or_doubles_its_size(shape, factors):
    check(resized(modes(len(shape)), scale_factor=factors), (r(1, 2, *shape),), on=PORTABLE)


def test_nearest_follows_the_kernel_that_eager_picks():
    def resize(*images):
        return [F.interpolate(x, scale_factor=(1.3, 2, 1)[: x.dim() - 2]) for x in images]

    def channels_last(*shape):
        return r(shape).movedim(-1, 1)

    around_128 = r(1, 1, 2, 63), r(1, 1, 3, 63), r(1, 1, 3, 3, 3)
    by_channels = (
        channels_last(1, 3, 70, 3),
        channels_last(1, 3, 70, 4),
        channels_last(1, 3, 2, 2, 4),
    )
    check(resize, (*around_128, *by_channels), on=PORTABLE, tolerance=0)


@pytest.mark.parametrize("options", [{"mode": "nearest"}, FILTERS[0], FILTERS[2]], ids=str)
def test_fractional_factors_at_dynamic_sizes(options):
    calls = [(r(1, 2, height, 4),) for height in (9, 4, 120)]
    check(resized([options], scale_factor=(1.2, 2.2)), *calls, shapes=any_size(1), on=PORTABLE)


def test_a_spare_tap_spreads_no_nan():
    x = r(1, 1, 2, 48)
    x[..., 20] = NAN
    check(resized([{"mode": "bilinear", "antialias": True}], size=(2, 24)), (x,), on=PORTABLE)


def test_bytes_are_exact_at_fixed_sizes():
    check(resized(modes(2), size=(13, 37)), (image(1, 3, 48, 20),), on=OWN_TARGET[-1:])


@settings(max_examples=6)
@given(st.data())
def test_random_resizes_of_bytes_are_exact(data):
    lengths = st.tuples(st.integers(1, 70), st.integers(1, 70))
    shape, size = data.draw(lengths), data.draw(lengths)
    factors = [(count + 0.7) / length for count, length in zip(size, shape, strict=True)]
    how = data.draw(st.sampled_from([{"size": size}, {"scale_factor": factors}]))
    x = image(2, data.draw(st.integers(1, 5)), *shape)
    check(resized([data.draw(st.sampled_from(FILTERS))], **how), (x,), on=PORTABLE)


@pytest.mark.parametrize(
    ("options", "how"),
    [(FILTERS[2], {"scale_factor": (1.2, 0.3)}), (FILTERS[5], {"size": (24, 224)})],
    ids=["antialiased", "bicubic"],
)
def test_bytes_are_within_one_at_dynamic_sizes(options, how):
    resize = resized([options], **how)
    program = export(resize, (image(1, 3, 30, 50),), any_size(2))
    assert program.host_ops == []
    with load(program) as module:
        for x in (image(1, 3, 4, 999), image(1, 3, 24, 224), image(1, 3, 301, 7)):
            for got, want in zip(module(x), resize(x), strict=True):
                difference = (got.int() - want.int()).abs()
                assert difference.max() <= 1
                assert difference.float().mean() < 0.01
