"""The targets of GPU families, on a driver that can run them all, with their accesses checked."""

import dataclasses
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import (
    INF,
    NAN,
    VERSATILE,
    Net,
    assert_close,
    export,
    kernel_counts,
    load,
    r,
    with_small_matrices,
)
from tests.program_files import decompressed
from tests.test_quantization import with_rounded_weights
from vkdelegate.backend.targets import resolve_targets
from vkdelegate.backend.targets.built_in import BY_NAME

FAMILIES = (
    "adreno6 adreno7 mali powervr videocore apple intel intel-discrete amd-integrated amd nvidia"
)
# A real GPU has at most one kind of matrices, and its own family's target finds those.
MATRICES = ["matrices", "amd-matrices"] * (VERSATILE != "gpu")


@pytest.fixture(autouse=True)
def checking_bounds(monkeypatch):
    monkeypatch.setenv("VKD_CHECK_BOUNDS", "1")


def run(model, calls, target, tolerance, expected=None, **options):
    target = with_small_matrices(BY_NAME[target]) if isinstance(target, str) else target
    program = export(model, calls[0], targets=[target], require_full=True, **options)
    with load(program, VERSATILE, target.name) as module, torch.no_grad():
        for inputs in calls:
            assert_close(module(*inputs), (expected or model)(*inputs), target.name, tolerance)
        assert module.statistics().dispatches > 0
    return program


def shaders(program):
    return decompressed(program).decode(errors="replace")


@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, "fp32") for name in FAMILIES.split()]
    + [(name, "fp16") for name in (*FAMILIES.split(), *MATRICES)],
)
def test_convolutions_and_attention(name, precision):
    def forward(s, image, q, k, v):
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return s.dense(F.relu6(s.depthwise(image))), attended

    convs = {
        "depthwise": nn.Conv2d(32, 32, 3, 1, 1, groups=32),
        "dense": nn.Conv2d(32, 22, 3, 1, 1),
    }
    inputs = r(1, 32, 6, 7), r(1, 2, 70, 16), r(1, 1, 70, 16), r(1, 1, 70, 16)
    tolerance = 2e-3 if precision == "fp16" else 1e-5
    program = run(Net(forward, **convs).eval(), [inputs], name, tolerance, precision=precision)
    target = BY_NAME[name]
    has_halves = precision == "fp16" and bool(
        target.capabilities.half_arithmetic or target.matrices
    )
    assert ("f16vec4" in shaders(program)) == has_halves


def quantized_layer():
    model = nn.Linear(256, 38)
    return model, ({0: Dim("rows", min=1, max=40)},), [(r(n, 256),) for n in (37, 1, 2)]


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("adreno6", "int4"),
        ("adreno7", "int8"),
        ("mali", "int4"),
        ("amd-integrated", "int8"),
        ("amd", "int4"),
        ("videocore", "int4"),
    ],
)
def test_quantized_weights_in_float16_for_one_row_and_for_many(name, weights):
    model, shapes, calls = quantized_layer()
    rounded = with_rounded_weights(model, int(weights[3]))
    run(model, calls, name, 2e-3, rounded, shapes=shapes, weights=weights, precision="fp16")


def in_int8(x):
    groups = x.unflatten(-1, (-1, 32))
    steps = groups.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return ((groups / steps).round() * steps).flatten(-2)


@pytest.mark.parametrize(
    ("name", "weights"), [("mali-int8", "int4"), ("adreno7-int8", "int8"), ("amd-int8", "int4")]
)
def test_int8_activations(name, weights):
    model, shapes, calls = quantized_layer()
    rounded = with_rounded_weights(model, int(weights[3]))
    # These are exact in int8, and a single row is taken as it is.
    calls = [(x if len(x) == 1 else in_int8(x * 10.0 ** r(len(x), 1)),) for (x,) in calls]
    options = {"shapes": shapes, "weights": weights, "activations": "int8"}
    program = run(model, calls, name, 2e-5, rounded, **options)
    assert "SPV_KHR_integer_dot_product" in shaders(program)

    x = r(8, 256)
    x[1], x[2, 7], x[3, 200], x[4, :32] = 0, NAN, INF, 1e-30
    with load(program, VERSATILE) as module:
        got, expected = module(x), rounded(x)
    assert got[2:4].isnan().all()
    error = (got - expected)[[0, 1, 4, 5, 6, 7]].abs().max() / expected[0].abs().max()
    assert 1e-4 < error < 1.5e-2


def test_int8_activations_of_a_convolution_and_of_layers_with_one_input():
    def forward(s, image):
        x = s.conv(image).flatten(2).mT
        return s.gate(x).relu() * s.up(x)

    layers = {name: nn.Linear(32, 40) for name in ("gate", "up")}
    model = Net(forward, conv=nn.Conv2d(64, 32, 3, 2, 1), **layers).eval()
    calls, options = [(r(2, 64, 5, 6),)], {"weights": "int4", "activations": "int8"}
    program = run(model, calls, "mali-int8", 2e-2, with_rounded_weights(model, 4), **options)
    assert kernel_counts(program) == {6}  # a change of layout, three products and two quantizers


def test_without_dot_products_activations_stay_floats():
    model, x = nn.Linear(64, 64), r(5, 64)
    program = export(model, (x,), targets="mali", weights="int8", activations="int8")
    assert re.findall(r"([\w-]+) \d", program.summary().partition("by target:")[2])[:2] == [
        "mali-int8",
        "mali",
    ]
    assert_close(
        load(program, VERSATILE, "mali")(x), with_rounded_weights(model, 8)(x), tolerance=1e-5
    )
    with pytest.raises(vkd.ExportError, match="activations='int4' is not available"):
        vkd.VulkanPartitioner(activations="int4")


def test_few_rows_and_many_take_their_own_tiles():
    model, shapes = nn.Linear(24, 64), ({0: Dim("rows", min=2, max=4000)},)
    program = run(
        model, [(r(n, 24),) for n in (3, 8, 9, 129, 4000)], "adreno7", 1e-5, shapes=shapes
    )
    assert len(set(re.findall(r"void finish\(.*?\)", shaders(program)))) > 1


def test_a_depthwise_convolution_is_computed_in_the_blocks_of_a_pointwise_one():
    model = nn.Sequential(nn.Conv2d(32, 32, 3, 2, 1, groups=32), nn.ReLU(), nn.Conv2d(32, 24, 1))
    x = r(1, 32, 23, 22).to(memory_format=torch.channels_last)
    small = dataclasses.replace(BY_NAME["nvidia"], width=512)
    assert kernel_counts(run(model, [(x,)], small, 1e-5)) == {1}
    # On a GPU that so few blocks would leave idle, it keeps its own kernel.
    assert kernel_counts(export(model, (x,), targets="nvidia")) == {2}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_norm_adds_up_the_parts_of_the_product_before_it(precision):
    def forward(s, x, y):
        stream = y + s.linear(x)
        return stream, F.layer_norm(stream, (64,))

    model, target = (
        Net(forward, linear=nn.Linear(1024, 64)),
        dataclasses.replace(BY_NAME["mali"], width=256),
    )
    program = run(
        model,
        [(r(16, 1024), r(16, 64))],
        target,
        2e-3 if precision == "fp16" else 1e-5,
        precision=precision,
    )
    assert "sum0_0" in shaders(program)
    assert kernel_counts(program) == {2 + (precision == "fp16")}  # with the input's copy in 16 bits


def test_neighbouring_pixels_share_their_loads():
    model = nn.Sequential(nn.Conv2d(4, 16, 1), nn.Conv2d(16, 16, 3, 1, 1, groups=16))
    target = dataclasses.replace(BY_NAME["adreno7"], width=16)
    calls = [(r(1, 4, 8, 12) * scale,) for scale in (1, 1e8)]
    program = run(model, calls, target, 2e-3, precision="fp16")
    assert "member < 8" in shaders(program)


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ("software", "lavapipe26 lavapipe22 swiftshader portable"),
        ("phones", "adreno6 adreno7 mali powervr videocore apple amd-integrated mobile portable"),
        (
            ["software", "pcs"],
            "lavapipe26 lavapipe22 swiftshader adreno7 apple intel intel-discrete "
            "amd-integrated amd nvidia desktop mobile portable",
        ),
    ],
)
def test_sets_of_targets(wanted, names):
    assert [target.name for target in resolve_targets(wanted)] == names.split()


def test_options_add_their_targets_ahead_of_the_plain_ones():
    names = [
        target.name for target in resolve_targets(["phones", "pcs"], halves=True, integers=True)
    ]
    for first, second in (
        ("amd-matrices", "amd-integrated"),
        ("matrices", "nvidia"),
        ("mali-int8", "mali"),
        ("adreno6", "adreno7-int8"),
        ("nvidia", "desktop-int8"),
        ("intel", "mobile-int8"),
    ):
        assert names.index(first) < names.index(second)
    assert names[-1] == "portable"


def test_a_deep_int8_layer_multiplies_in_float16():
    model, options = nn.Linear(4096, 32), {"weights": "int8", "precision": "fp16"}
    program = run(model, [(r(24, 4096),)], "mali", 2e-3, with_rounded_weights(model, 8), **options)
    assert "f16vec4" in shaders(program)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 2e-3)])
def test_masked_attention_with_few_registers(precision, tolerance):
    inputs = *r(3, 1, 12, 93, 32), r(93, 93) > -0.5
    run(F.scaled_dot_product_attention, [inputs], "mali", tolerance, precision=precision)
