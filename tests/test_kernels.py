"""The tuned kernels and their fusion, on every target that each driver is able to run."""

import dataclasses
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.export import Dim

from tests.harness import (
    DRIVER_FOR,
    DRIVERS,
    EVERY_TARGET,
    INF,
    NAN,
    OWN_TARGET,
    USUAL,
    Net,
    assert_close,
    check,
    export,
    kernel_counts,
    load,
    r,
    run_runner,
    t,
    trained,
)
from vkdelegate.backend.targets import BUILT_IN, Tile

RUNNABLE = [target for target in BUILT_IN if target.name in DRIVER_FOR]


def test_linear_with_bias_residual_and_activation_is_one_kernel():
    model = Net(lambda s, x, y: F.gelu(s.linear(x) + y), linear=nn.Linear(24, 44))
    program = check(model, (r(3, 13, 24), r(3, 13, 44)), on=EVERY_TARGET)
    assert kernel_counts(program) == {1}


def test_convolution_with_norm_residual_and_activation_is_one_kernel():
    model = Net(
        lambda s, x: (s.norm(s.conv(x)) + x).relu(),
        conv=nn.Conv2d(4, 4, 3, padding=1),
        norm=trained(nn.BatchNorm2d(4)),
    )
    x = r(2, 4, 7, 9).to(memory_format=torch.channels_last)
    assert kernel_counts(check(model, (x,), on=EVERY_TARGET)) == {1}


def test_projections_of_one_input_are_one_product():
    def forward(s, x):
        q, k, v = (layer(x).view(-1, 2, layer.out_features // 2) for layer in s.layers)
        return q[..., :4] * k + v.flip(0)

    model = Net(forward, layers=nn.ModuleList(nn.Linear(12, n) for n in (16, 8, 8)))
    shapes = ({0: Dim("n", max=9)},)
    assert kernel_counts(check(model, (r(3, 5, 12),), (r(9, 5, 12),), shapes=shapes)) == {2}


def test_pointwise_chain_with_views_and_reuse_is_one_kernel():
    def chain(x, y):
        z = (x.t() * 2 + y).tanh()
        return (z * z.sigmoid() - 1).contiguous()

    assert kernel_counts(check(chain, (r(6, 7), r(6)), on=EVERY_TARGET)) == {1}


def test_softmax_and_layer_norm_are_one_kernel_each():
    model = nn.Sequential(nn.LayerNorm(20), nn.Softmax(-1))
    nn.init.normal_(model[0].weight)
    assert kernel_counts(check(model, (r(70, 20),), on=EVERY_TARGET)) == {2}


def test_a_norm_that_is_spelled_out_is_one_kernel():
    model = Net(lambda s, x: s.gain * (x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt()), gain=r(20))
    shapes = ({0: Dim("n", min=1, max=70)},)
    assert kernel_counts(check(model, (r(70, 20),), (r(1, 20),), shapes=shapes)) == {1}


def test_one_row_and_many_take_their_own_kernels_over_one_copy_of_the_weights():
    model, shapes = nn.Linear(203, 256), ({0: Dim("n", min=1, max=9)},)
    on = [(driver, target) for target, driver in DRIVER_FOR.items()]
    module = load(check(model, (r(9, 203),), (r(1, 203),), shapes=shapes, on=on))
    assert module.statistics().constant_bytes < 1.05 * model.weight.nbytes


@pytest.mark.parametrize(
    ("target", "tile"),
    [(target, tile) for target in RUNNABLE for tile in target.blocks or target.tiles],
    ids=lambda each: getattr(each, "name", None) or f"{each.rows}x{each.columns}",
)
def test_every_tile_at_awkward_sizes(target, tile):
    model, x = nn.Conv2d(3, 67, 3, padding=1), r(1, 3, 7, 11)
    program = export(
        model,
        (x,),
        targets=[dataclasses.replace(target, **{"blocks" if target.blocks else "tiles": (tile,)})],
    )
    assert_close(load(program, DRIVER_FOR[target.name])(x), model(x).detach())


@pytest.mark.software
def test_no_load_through_an_address_leaves_its_buffer(tmp_path):
    source = Path(__file__).parent.parent / "runtime/tests/guard_pages.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "guard.so"], check=True)
    # With the runtime's padding, these weights end where a page does.
    model, x = nn.Linear(40, 96, bias=False), r(8, 40)
    target = dataclasses.replace(BUILT_IN[0], tiles=(Tile(1, 96),))
    assert target.weights == "address"
    export(model, (x,), targets=[target]).save(tmp_path / "m.vkd")
    process, outputs = run_runner(
        tmp_path,
        tmp_path / "m.vkd",
        inputs=[x.numpy()],
        VK_ICD_FILENAMES=str(DRIVERS.get("lavapipe26", DRIVERS[USUAL])),
        VKD_VALIDATE="0",  # the layer does not load behind the system's C++ library
        LD_PRELOAD=str(tmp_path / "guard.so"),
    )
    assert process.returncode == 0, process.stderr
    assert_close(torch.from_numpy(outputs[0]), model(x).detach())


@settings(max_examples=8)
@given(st.data())
def test_random_convolutions(data):
    def draw(low, high):
        return data.draw(st.integers(low, high))

    def pair(low, high):
        return draw(low, high), draw(low, high)

    groups = draw(1, 3)
    geometry = pair(1, 3), pair(1, 2), pair(0, 2), pair(1, 2)
    model = nn.Conv2d(
        groups * draw(1, 8), groups * draw(1, 20), *geometry, groups, bool(draw(0, 1))
    )
    check(model, (r(draw(1, 2), model.in_channels, *pair(5, 12)),))


@pytest.mark.software
def test_weights_beyond_one_texel_buffer_take_a_repeated_dispatch():
    model, x = nn.Linear(600, 1001), r(5, 600)
    program = check(model, (x,))
    module = load(program, "swiftshader")
    module(x)
    assert kernel_counts(program) == {1}
    assert module.statistics().dispatches == 3


def test_long_sums_of_few_results_are_cut_into_parts():
    def layers(s, x, y):
        return s.conv(x).relu(), s.linear(y)

    model = Net(layers, conv=nn.Conv2d(96, 20, 3, padding=1), linear=nn.Linear(1031, 7))
    on = [pair for pair in EVERY_TARGET if pair[1] in ("desktop", "mobile")]
    x = r(1, 96, 3, 5).to(memory_format=torch.channels_last)
    assert kernel_counts(check(model, (x, r(2, 1031)), on=on)) == {5}


@pytest.mark.software
@pytest.mark.parametrize(("size", "padding"), [((1, 256, 7, 7), 1), ((2, 96, 22, 17), (0, 2))])
def test_winograd_at_awkward_sizes(size, padding):
    model = nn.Sequential(nn.Conv2d(size[1], size[1] + 4, 3, padding=padding), nn.ReLU())
    x = r(size).to(memory_format=torch.channels_last)
    program = check(model, (x,), on=OWN_TARGET, tolerance=2e-5)
    direct = 2 * 9 * size[1] * model(x).numel()
    products = load(program, OWN_TARGET[-1][0]).profile(x)[1]
    assert 0.2 * direct < products.operations < 0.6 * direct


def test_explicit_padding_is_read_in_place():
    convs = {"conv": nn.Conv2d(8, 8, 3, 2), "depthwise": nn.Conv2d(8, 8, 3, groups=8)}
    model = Net(
        lambda s, x: s.depthwise(F.pad(s.conv(F.pad(x, (0, 1, 2, 1))), (1, 1, 1, 1))), **convs
    )
    x = r(2, 8, 14, 24).to(memory_format=torch.channels_last)
    assert kernel_counts(check(model, (x,))) == {2}
    check(
        Net(
            lambda s, x: s.conv(F.pad(x, (-1, 1, 1, 1))) + s.conv(F.pad(x, (0, 0, 1, 1), value=2)),
            **convs,
        ),
        (x,),
    )


def attentions(q, k, v, seen, bias):
    attend, shared = F.scaled_dot_product_attention, (k[:, :2], v[:, :2])
    plain = attend(q, k, v), attend(q, k, v, seen), attend(q, k, v, bias, scale=0.4)
    return *plain, attend(q, *shared, is_causal=True, enable_gqa=True)


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
def test_fused_attention_follows_its_lengths(target):
    def inputs(queries, keys):
        seen = (r(queries, keys) > 0) & (torch.arange(queries) != 1)[:, None]
        tensors = r(2, 4, queries, 8), r(2, 4, keys, 8), r(2, 4, keys, 6)
        return *tensors, seen, r(4, 1, keys).masked_fill(torch.arange(keys) < keys // 2, -INF) * 9

    queries, keys = Dim("queries", min=1, max=70), Dim("keys", min=1, max=150)
    shapes = {2: queries}, {2: keys}, {2: keys}, {0: queries, 1: keys}, {2: keys}
    fused = dataclasses.replace(target, fuses_attention=True)
    program = export(attentions, inputs(5, 7), shapes, targets=[fused], require_full=True)
    module = load(program, DRIVER_FOR[target.name])
    for lengths in ((1, 1), (70, 150), (37, 33)):
        given = inputs(*lengths)
        assert_close(module(*given), attentions(*given), lengths)


@pytest.mark.parametrize("additive", [False, True])
def test_attention_reads_only_the_keys_that_its_mask_leaves(additive):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    def masked(seen):
        return (
            r(seen.shape).masked_fill(~seen, torch.finfo(torch.float32).min) if additive else seen
        )

    q, k, v = r(1, 6, 3, 8), r(1, 2, 200, 8), r(1, 2, 200, 8)
    mask, blind = (
        masked(torch.arange(200) < t([[5], [37], [6]])),
        masked(torch.arange(200) < t([[5], [0], [6]])),
    )
    program = check(attend, (q, k, v, mask), (q, k, v, blind))
    beyond = v.index_fill(2, torch.arange(64, 200), NAN)
    assert_close(load(program)(q, k, beyond, mask), attend(q, k, v, mask))


@pytest.mark.software
def test_fused_attention_with_heads_too_deep_to_write_out():
    inputs = r(2, 1, 5, 132), r(2, 1, 17, 132), r(2, 1, 17, 8)
    on = [(DRIVER_FOR["lavapipe26"], "lavapipe26")]
    assert kernel_counts(check(F.scaled_dot_product_attention, inputs, on=on)) == {1}


def test_a_product_whose_depth_turns_out_empty_is_zero():
    depth = Dim("depth", min=0, max=9)
    calls = [(r(5, n), r(n, 7)) for n in (9, 0, 1)]
    check(torch.matmul, *calls, shapes=({1: depth}, {0: depth}))


def test_the_memory_of_attention_is_linear_in_the_length():
    def arena(length):
        inputs = tuple(r(1, 4, length, 32) for _ in "qkv")
        return export(F.scaled_dot_product_attention, inputs, targets=BUILT_IN).arena_bytes

    assert arena(8192) <= 2 * arena(4096) < 4 * 4096 * 4096


def test_weights_that_differ_only_in_size_are_packed_apart():
    def model(s, x):
        return x @ s.one.expand(8, 64), x @ s.one.expand(8, 128)

    check(Net(model, one=r(1)), (r(8, 8),))


def test_long_sums_stay_below_the_loop_limit_of_lavapipe_22():
    def sums(x, row):
        return x.sum(), x.view(2, -1).softmax(1).amax(1), row @ row.t()

    x = torch.rand(1_000_002)
    check(sums, (x, torch.rand(1, 300_001)), tolerance=2e-5)


def test_a_grid_beyond_65535_workgroups_is_folded():
    check(lambda x: ~x, (r(17_000_003) > 0,), on=OWN_TARGET)


def test_a_sine_is_not_copied_into_each_sum_of_a_product():
    model, x = Net(lambda s, x: (s.layer(x) * 30).sin(), layer=nn.Linear(8, 16)), r(9, 8)
    assert len(load(check(model, (x,)), target="portable").profile(x)) == 2
