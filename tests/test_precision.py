"""`precision="fp16"`."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.harness import (
    DRIVERS,
    EACH_TARGET_ONCE,
    INF,
    NAN,
    Net,
    assert_close,
    check,
    export,
    ids,
    load,
    r,
    t,
)
from tests.program_files import decompressed
from vkdelegate.backend.targets import MATRICES, MatrixBlock, Tile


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


ABLE = "gpu" if "gpu" in DRIVERS else "lavapipe26"


def halved(block):
    """For lavapipe 26, whose matrices have half the side. It compiles large tiles for minutes."""
    tile = Tile(block.tile.rows // 2, block.tile.columns // 2)
    return MatrixBlock(block.rows // 2, block.columns // 2, block.depth // 2, tile, 8, 8)


@pytest.mark.parametrize(
    "block",
    {"gpu": MATRICES.matrices, "lavapipe26": [halved(MATRICES.matrices[2])]}[ABLE]
    * (ABLE in DRIVERS),
    ids=str,
)
def test_cooperative_matrices_at_awkward_sizes_and_any_scale(block):
    layers = {"conv": nn.Conv2d(7, 67, 3, padding=1), "linear": nn.Linear(200, 36, bias=False)}
    model = Net(lambda s, x, y: (s.conv(x).relu(), s.linear(y)), **layers)
    scales = t([1, 1e9, 1e-9, 0, 7e4, 1e-3, 1e30, 1e-30] + [1] * 140)[:, None]
    x, y = r(2, 7, 7, 11), r(148, 200) * scales
    y[9, 3], y[10, 5] = INF, NAN
    target = replace(MATRICES, matrices=(block,))
    program = export(model, (x, y), precision="fp16", targets=[target])
    assert b"SPV_KHR_cooperative_matrix" in decompressed(program)
    got, expected = load(program, ABLE)(x, y), model(x, y)
    assert_close(got[0], expected[0].detach(), tolerance=2e-3)
    scales = scales.clamp(min=1e-30)
    assert_close(got[1] / scales, expected[1].detach() / scales, tolerance=2e-3)
