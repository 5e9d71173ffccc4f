"""Operators whose results have sizes that depend on data, histograms, and assertions."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import NAN, USUAL, assert_close, check, export, ids, load, r, t

ONE = [(USUAL, "portable")]
ROWS = Dim("rows", min=1, max=600)


def selections(x, limit):
    mask = x > limit
    rows = x[mask.all(1)]
    return (
        (mask.nonzero(), torch.where(mask), x.masked_select(mask), x[:, mask[0]]),
        (rows.sum(0), rows.softmax(1), rows @ x[:1].T, rows[:3], rows[-2:], rows[:, 0].sort()[0]),
    )


@pytest.mark.parametrize("planning", ["upper_bound", "full_dynamic"])
def test_selections_of_all_none_one_and_some(planning):
    x = r(6, 3)
    only_one = x.amin(1).topk(2).values.mean()
    calls = [(x, limit) for limit in (t(-0.5), t(9.0), only_one, t(-9.0))] + [(r(600, 3), t(-1.0))]
    check(selections, *calls, shapes=({0: ROWS}, None), memory_planning=planning)


def test_a_selection_is_planned_at_its_bound():
    assert "growable" not in export(lambda x: x[x > 0] * 2, (r(50),)).summary()


def uniques(x):
    both = {"return_inverse": True, "return_counts": True}
    along = x.unique(dim=0, **both), x.unique_consecutive(dim=0, **both)
    return x.unique(**both), x.unique_consecutive(**both), along, x.flatten().bincount(minlength=2)


@pytest.fixture(scope="module")
def unique_module():
    program = export(uniques, (ids(3, 5, 3),), ({0: ROWS},), require_full=True)
    with load(program, self_check=True) as module:
        yield module


@settings(max_examples=25)
@given(rows=st.integers(1, 600), values=st.integers(1, 40))
def test_unique_values_and_rows_are_eagers(unique_module, rows, values):
    x = ids(values, rows, 3)
    assert_close(unique_module(x), uniques(x))


def test_each_nan_is_unique():
    check(lambda x: x.unique(return_counts=True), (t([2.0, NAN, -0.0, 0.0, NAN, 2.0]),), on=ONE)


def test_repeats_may_be_zero_and_not_negative():
    def forward(x, counts):
        fixed = x.repeat_interleave(counts.new_full([3], 2), 1, output_size=6)
        return x.repeat_interleave(counts, 0), counts.repeat_interleave(counts), fixed

    calls = [(r(4, 3), t(counts)) for counts in ([1, 0, 3, 2], [0] * 4, [0, 1, 0, 0], [900] * 4)]
    module = load(check(forward, *calls))
    with pytest.raises(vkd.InputError, match="a count is negative"):
        module(r(4, 3), t([1, -1, 2, 3]))


def test_a_size_that_the_model_states_is_checked():
    def forward(x):
        found = x.nonzero()
        torch._check(found.shape[0] == 2)
        return found * 2

    module = load(check(forward, (t([0.0, 1, 0, 3]),), on=ONE))
    with pytest.raises(vkd.InputError, match="not what the model says"):
        module(t([0.0, 1, 2, 3]))


def test_histograms():
    def forward(x, weights):
        plain = x.histc(7), x.histc(4, -1, 1), x[:1, 0].histc(3), x.histogram(5, density=True)
        return plain, x.histogram(t([-1, 0, 0.5, 3]), weight=weights), torch.histogramdd(x, [2, 3])

    check(forward, (r(500, 2), r(500, 2)), on=ONE)


def test_assertions_on_tensors_are_kept():
    def forward(x, n):
        torch._check_tensor_all(x > -99)
        torch._check(n.item() == 5)
        torch._assert_async((x < 99).all(), "too large")
        return x * 2

    module = load(check(forward, (r(8), t(5)), on=ONE))
    wrong = {"assertion failed": (-200, 5), "is 4, expected 5": (0, 4), "too large": (200, 5)}
    for message, (shift, n) in wrong.items():
        with pytest.raises(vkd.InputError, match=message):
            module(r(8) + shift, t(n))
