"""Models that quantize their own activations: PT2E's, QAT's and torchao's."""

import re

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.export import Dim
from torch.nn import functional as F
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from tests.harness import USUAL, VERSATILE, Net, check, export, load, r
from tests.test_families import shaders

qd = torch.ops.quantized_decomposed
DOTS = "mali-int8"
BOTH = [(VERSATILE, DOTS), (USUAL, "portable")]


def codes(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def rounded(x, step, zero, dtype=torch.int8):
    grid = step, zero, torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype
    return qd.dequantize_per_tensor(qd.quantize_per_tensor(x, *grid), *grid)


def weight(stored, step=2**-9):
    steps = torch.full([len(stored)], step)
    return qd.dequantize_per_channel(stored, steps, None, 0, -128, 127, torch.int8)


def integer_products(program):
    return len(re.findall(r"int packed_dot\(", shaders(program)))


@settings(max_examples=5, phases=[Phase.generate])
@given(st.sampled_from([torch.int8, torch.uint8]), st.integers(0, 255), st.booleans())
def test_a_block_of_layers_is_exact_in_integers(dtype, zero, halves):
    """Its steps are powers of two, so that eager's floats are exact too."""
    zero += torch.iinfo(dtype).min

    def forward(s, x):
        x = rounded(x, 2**-5, zero, dtype)
        y = rounded(F.conv2d(x, weight(s.wide), padding=1).relu(), 2**-4, -128)
        y = rounded(F.conv2d(y, weight(s.own), padding=1, groups=160), 2**-4, 3)
        y = rounded(F.conv2d(y, weight(s.narrow)) + x, 2**-3, -7)
        return F.linear(y.movedim(1, -1), weight(s.last))

    shapes = {"wide": (160, 32, 3, 3), "own": (160, 1, 3, 3), "narrow": (32, 160, 1, 1)}
    model = Net(forward, last=codes(130, 32), **{k: codes(*v) for k, v in shapes.items()})
    options = {"precision": "fp16", "on": BOTH[:1]} if halves else {"on": BOTH}
    program = check(model, (r(2, 32, 5, 7),), tolerance=0, **options)
    assert integer_products(program) == 3


@pytest.mark.parametrize("is_rounded", [False, True])
@pytest.mark.parametrize(
    "piece",
    [lambda x: x.chunk(2, -1)[1], lambda x: x.view(-1, 2, 32).unbind(1)[1]],
    ids=["chunk", "unbind"],
)
def test_a_quantized_layer_takes_a_piece_of_a_split(piece, is_rounded):
    def forward(s, x):
        return F.linear(piece(rounded(x, 2**-5, 3) if is_rounded else x), weight(s.stored))

    on = BOTH if is_rounded else BOTH[1:]
    program = check(Net(forward, stored=codes(130, 32)), (r(9, 64),), on=on)
    assert integer_products(program) == is_rounded


def test_activations_between_layers_take_a_byte_each():
    def forward(s, x):
        x = rounded(x, 2**-5, 0)
        for _ in range(3):
            x = rounded(F.conv2d(x, weight(s.own), padding=1, groups=8), 2**-5, 1)
        return x.amax((2, 3))

    model, x = Net(forward, own=codes(8, 1, 3, 3)), r(1, 8, 64, 64)
    program = check(model, (x,), on=BOTH[:1], tolerance=0)
    assert len(re.findall("<< 24;", shaders(program))) >= 2


def test_an_integer_product_of_any_number_of_rows():
    model = Net(lambda s, x: torch._int_mm(x, s.stored.T), stored=codes(24, 2112))
    calls, shapes = [(codes(n, 2112),) for n in (9, 1, 40)], ({0: Dim("rows", max=40)},)
    assert integer_products(check(model, *calls, shapes=shapes, on=BOTH))
    extreme = torch.full((4, 3000), -128, dtype=torch.int8)
    check(torch._int_mm, (extreme, extreme.T + 1), on=BOTH)


@pytest.mark.parametrize("is_trained", [False, True])
def test_what_pt2e_makes(is_trained):
    layers = nn.Conv2d(32, 32, 3, 1, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)
    model, x = nn.Sequential(*layers, nn.Flatten(), nn.Linear(288, 16)), r(2, 32, 6, 6)
    config = x86.get_default_x86_inductor_quantization_config(is_qat=is_trained)
    prepare = quantize_pt2e.prepare_qat_pt2e if is_trained else quantize_pt2e.prepare_pt2e
    graph = torch.export.export(model.train(is_trained), (x,)).module()
    prepared = prepare(graph, x86.X86InductorQuantizer().set_global(config))
    prepared(x)
    converted = quantize_pt2e.convert_pt2e(prepared)
    assert integer_products(check(lambda x: converted(x), (x,), on=BOTH)) == 2


def test_torchaos_dynamic_int8():
    model = nn.Sequential(nn.Linear(64, 96)).eval()
    quantize_(model, Int8DynamicActivationInt8WeightConfig())
    assert integer_products(check(model, (r(20, 64),), on=BOTH)) == 1


def test_fake_quantization_rounds_as_eager():
    def forward(x, steps, zeros):
        by_row = torch.fake_quantize_per_channel_affine(x, steps, zeros, 0, 0, 15)
        return by_row, torch.fake_quantize_per_tensor_affine(x, 0.25, 3, -8, 7)

    ties = torch.arange(-40, 40).view(4, 20) / 8
    check(forward, (ties, torch.tensor([0.25, 0.5, 1, 2]), torch.arange(4).int()), tolerance=0)


def test_a_model_of_floats_gets_no_targets_with_dot_products():
    program = export(nn.Linear(64, 64), (r(5, 64),), targets="mali")
    assert load(program, VERSATILE, "mali").target == "mali"
    assert DOTS not in program.summary()
