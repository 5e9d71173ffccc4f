"""The kernels in which a workgroup of a desktop GPU works together."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.export import Dim

from tests.harness import (
    DRIVER_FOR,
    DRIVERS,
    NAN,
    Net,
    assert_close,
    check,
    export,
    ids,
    load,
    r,
    with_small_matrices,
)
from tests.program_files import decompressed
from vkdelegate.backend.targets import MATRICES, Block, Tile, resolve_targets

(DESKTOP,) = resolve_targets("desktop")
ON = [(DRIVER_FOR["desktop"], "desktop")]


def attend(q, k, v, mask=None):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


@settings(max_examples=4)
@given(st.integers(1, 40), st.integers(1, 300), st.integers(1, 128), st.integers(1, 128))
@example(1, 1100, 128, 128)
@example(9, 1100, 8, 68)
def test_attention_at_any_size(queries, keys, depth, width):
    inputs = r(1, 2, queries, depth) * 3, r(1, 1, keys, depth), r(1, 1, keys, width)
    check(attend, inputs, on=ON)


def test_attention_with_workgroups_to_spare_takes_its_largest_tiles():
    inputs = r(2, 3, 70, 16), r(2, 3, 75, 16), r(2, 3, 75, 12)
    program = export(attend, inputs, targets=[dataclasses.replace(DESKTOP, width=512)])
    module = load(program, ON[0][0])
    assert_close(module(*inputs), attend(*inputs))
    assert module.statistics().dispatches == 2  # the second lays out the result


def test_attention_on_a_cache_reads_nothing_beyond_its_last_key():
    def inputs(queries, filled):
        mask = torch.arange(600) <= torch.arange(filled - queries, filled)[:, None]
        return r(1, 4, queries, 8), r(1, 2, 600, 8), r(1, 2, 600, 8), mask

    queries = Dim("queries", min=1, max=40)
    shapes = {2: queries}, None, None, {0: queries}
    module = load(export(attend, inputs(3, 9), shapes, targets="desktop"), ON[0][0])
    for count, filled in ((1, 1), (1, 257), (2, 600), (3, 3), (40, 97)):
        q, k, v, mask = inputs(count, filled)
        beyond = (each.index_fill(2, torch.arange(filled, 600), NAN) for each in (k, v))
        assert_close(module(q, *beyond, mask), attend(q, k, v, mask), (count, filled))


def test_many_rows_are_written_to_state_at_once_and_the_last_duplicate_stays():
    def step(s, positions, rows):
        s.cache[:, positions] = rows
        return s.cache * 1

    count = Dim("count", min=1, max=99)
    calls = [(ids(30, n), r(2, n, 4)) for n in (5, 99, 1)]
    on = [*ON, (DRIVER_FOR["mobile"], "mobile")]
    check(Net(step, cache=r(2, 30, 4)), *calls, shapes=({0: count}, {1: count}), on=on)


@pytest.mark.parametrize("weights", [None, "int8"])
def test_few_rows_and_many_take_their_own_blocks(weights):
    blocks = Block(64, 64, 8, Tile(4, 4)), Block(8, 32, 16, Tile(1, 4, 0.9))
    target = dataclasses.replace(DESKTOP, blocks=blocks, width=1 << 16)
    model = nn.Linear(48, 100, bias=False).requires_grad_(False)
    # int8 keeps these exactly.
    model.weight.copy_(ids(255, 100, 48) - 127)[:, 0] = 127
    shapes = ({0: Dim("rows", min=1, max=4000)},)
    module = load(export(model, (r(3, 48),), shapes, targets=[target], weights=weights), ON[0][0])
    for rows in (1, 2, 128, 129, 1025, 4000):
        assert_close(module(x := r(rows, 48)), model(x), rows)
    assert module.statistics().dispatches == 6


@pytest.mark.parametrize("driver", [name for name in ("gpu", "lavapipe26") if name in DRIVERS])
@pytest.mark.parametrize(
    ("weights", "step", "precision", "cooperative"),
    [
        ("int4", 2**-8, "fp16", True),
        ("int8", 2**40, "fp16", True),
        ("int4", 2**20, "fp16", True),
        ("int4", 2**-20, "fp16", True),
        ("int4", 2**-8, "fp32", False),
    ],
)
def test_quantized_weights_take_cooperative_matrices_at_any_scale(
    driver, weights, step, precision, cooperative
):
    model, x = nn.Linear(96, 70, bias=False).requires_grad_(False), r(19, 96)
    # Each group has both ends of its range, so that these are kept exactly.
    high, middle = (15, 7.5) if weights == "int4" else (254, 127)
    levels = ids(high, 70, 3, 32)
    levels[..., 0], levels[..., 1] = 0, high
    model.weight.copy_((levels.flatten(1) - middle) * step)
    target = with_small_matrices(MATRICES)
    program = export(model, (x,), targets=[target], weights=weights, precision=precision)
    assert (b"SPV_KHR_cooperative_matrix" in decompressed(program)) == cooperative
    assert_close(load(program, driver)(x), model(x), tolerance=2e-3 if cooperative else 1e-5)
