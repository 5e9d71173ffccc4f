"""Memory and work grow in proportion to a model's sizes."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import USUAL, check, export, load, r

PORTABLE = [(USUAL, "portable")]
MILLION = 1_000_000


def up_to(top):
    return {0: Dim.DYNAMIC(min=8, max=top)}


def halved(x):
    return F.interpolate(x[None, None], (x.shape[0] // 2, 2), mode="bilinear", antialias=True)


# A function of [n, 2] floats, and the most bytes that it may plan for each of the n.
ALONG_AN_AXIS = {
    "cumsum": (lambda x: x.cumsum(0), 32),
    "cummax": (lambda x: x.cummax(0), 64),
    "softmax": (lambda x: x.softmax(0), 24),
    "product": (lambda x: x.t() @ x.repeat(1, 10), 160),
    "sort": (lambda x: x.sort(dim=0, stable=True), 96),
    "halving": (halved, 64),
    "masked_scatter": (lambda x: x.masked_scatter(x > 0, -x), 48),
}


@pytest.mark.parametrize("name", ALONG_AN_AXIS)
def test_planned_memory_is_linear_in_a_bound(name):
    function, most = ALONG_AN_AXIS[name]
    calls = [(r(n, 2),) for n in (50, 9, 257, 40_001)]
    program = check(function, *calls, shapes=(up_to(MILLION),), on=PORTABLE)
    assert program.arena_bytes <= most * MILLION


def test_a_long_product_of_few_sums_is_not_padded_to_a_tile():
    calls = [(r(n, 2),) for n in (50, 40_001)]
    program = check(lambda x: x.t() @ x, *calls, shapes=(up_to(MILLION),), on=[(USUAL, "desktop")])
    assert program.arena_bytes <= 16 * MILLION


def test_a_bound_that_some_devices_cannot_load_warns():
    with pytest.warns(UserWarning, match=r"input 'inputs_0', of shape \[200000000, 2\].*1.49 GiB"):
        export(torch.neg, (r(9, 2),), (up_to(200 * MILLION),))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.expand(-1, 16384) * 2, r"a result of shape \[1200000, 16384\]"),
        (lambda x: x.expand(-1, 16384).softmax(1)[0], "a partition's scratch"),
    ],
)
def test_a_bound_that_no_device_can_load_is_refused(function, cause):
    with pytest.raises(vkd.Error, match=cause):
        export(function, (r(9, 1),), (up_to(1_200_000),))


STEPS = {
    "reshape": lambda x: x.t().reshape(6, 35),
    "with arithmetic": lambda x: x.t().reshape(6, 35) + 1,
    "reflection": lambda x: F.pad(x, (2, 1), "reflect")[:, 1:-2],
}


@pytest.mark.parametrize("name", STEPS)
def test_a_long_chain_of_views_is_cut_by_copies(name):
    """The indices of one kernel would else be 40 deep, with 2 ** 40 paths through them."""

    def chain(x):
        for _ in range(40):
            x = STEPS[name](x)
        return x

    x = r(6, 35)
    with load(check(chain, (x,), on=PORTABLE, tolerance=0)) as module:
        before = module.statistics().dispatches
        module(x)
        assert 2 <= module.statistics().dispatches - before <= 8
