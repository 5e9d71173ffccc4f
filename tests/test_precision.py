"""`precision="fp16"`."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.harness import EVERY_TARGET, Net, check, export, ids, load, r


def layers():
    def forward(s, words, image):
        pixels = s.depthwise(s.conv(image)).relu().flatten(2).transpose(1, 2)
        return F.linear(s.linear(s.table(words) + pixels), s.table.weight)

    convs = {"conv": nn.Conv2d(3, 128, 3), "depthwise": nn.Conv2d(128, 128, 3, groups=128)}
    model = Net(forward, table=nn.Embedding(900, 128), linear=nn.Linear(128, 128), **convs)
    return model, (ids(900, 2, 9), r(2, 3, 7, 7))


def test_weights_take_half_the_bytes_and_results_stay_close():
    model, inputs = layers()
    check(model, inputs, on=EVERY_TARGET, tolerance=2e-3, precision="fp16")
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
