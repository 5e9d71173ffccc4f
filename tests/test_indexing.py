"""Scatters, scans, sorts and resampling, at fixed and at dynamic sizes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import INF, NAN, OWN_TARGET, Net, check, export, ids, load, r, t

N, M = Dim("n", min=1, max=3000), Dim("m", min=1, max=6)


def scatters(x, places, values):
    rows = places[:, 0]
    modes = [(how, own) for how in ("sum", "mean", "amax", "amin") for own in (True, False)]
    return (
        x.scatter(0, places, values),
        x.scatter(0, places, 2.5),
        x.index_put((rows,), values),
        x.index_put((rows - 7,), values, accumulate=True),
        x.index_put((places, places % 3), values, accumulate=True),
        x.t().index_add(1, rows, values.t(), alpha=2),
        x.scatter_reduce(0, places, 1 + values / 100, "prod"),
        *(x.scatter_reduce(0, places, values, how, include_self=own) for how, own in modes),
    )


def test_scatters_with_duplicates_follow_the_number_of_indices():
    calls = [(r(7, 3), ids(7, n, 3), r(n, 3)) for n in (9, 1, 2999)]
    check(scatters, *calls, shapes=(None, {0: N}, {0: N}))


def test_a_long_accumulation_takes_parts_or_repetitions():
    def sums(few, many, places, values):
        return few.index_add(0, places % 5, values), many.index_add(0, places * 3, values)

    check(sums, (ids(9, 5), ids(9, 300_000), ids(100_000, 70_001), ids(2**40, 70_001)))


def test_writes_under_a_mask():
    def masked(x, mask, source):
        y = x.clone()
        y[mask] = 1.5
        y[:, mask[0]] = source[0]
        return y, x.masked_scatter(mask, source), x.index_put((mask,), source[:3], accumulate=True)

    masks = [torch.randperm(20).view(4, 5) < 3 for _ in range(2)]
    check(masked, *((r(4, 5), mask, r(6)) for mask in masks))


FAULTY = {
    "scatter": (lambda x, i: x.scatter(0, i, 1.0)[:1], t([0, 3]), t([0, 4])),
    "scatter_add": (lambda x, i: x.scatter_add(0, i, x), t([0, 3]), t([-1, 0])),
    "index_put": (lambda x, i: x.index_put((i,), x[:2]), t([-4, 3]), t([-5, 2**32])),
    "masked_scatter": (
        lambda x, i: x.masked_scatter(i > 0, x[:1]),
        t([1, 0, 0, 0]),
        t([1, 1, 0, 0]),
    ),
    "mask": (lambda x, i: x.index_put((i > 0,), x[:2]), t([1, 0, 0, 1]), t([1, 0, 0, 0])),
    "bag": (lambda x, i: F.embedding_bag(i, x[:, None], t([0, 1])), t([0, 3]), t([0, 4])),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_write_out_of_range_fails_and_the_module_lives_on(name):
    function, good, bad = FAULTY[name]
    x = r(4)
    program = export(function, (x, good), require_full=True)
    for driver, _ in OWN_TARGET:
        module = load(program, driver)
        with pytest.raises(vkd.InputError, match="out of range"):
            module(x, bad)
        assert torch.equal(module(x, good), function(x, good))


@pytest.mark.parametrize("adds", [False, True])
def test_a_write_out_of_range_leaves_state_alone(driver, adds):
    def update(s, rows, columns):
        return s.cells.index_put_((rows, columns), t(1.0), adds) * 1

    module = load(export(Net(update, cells=torch.zeros(3, 3)), (t([0]), t([1]))), driver)
    for row, column in ((3, 1), (1, -4)):
        with pytest.raises(vkd.InputError, match="out of range"):
            module(t([row]), t([column]))
    assert module(t([2]), t([2])).flatten().tolist() == [0] * 8 + [1]


def with_ties(*shape):
    return t([NAN, INF, -INF, 0.0, -0.0, 1, -1, 2.5, -NAN])[ids(9, *shape)]


def test_sorts_are_stable_and_put_nan_last():
    def sorts(x):
        plain = x.sort(stable=True), x.sort(dim=0, descending=True, stable=True)
        return *plain, x.argmax(1), x.argmin(0), x.topk(1).values, x.median(1).values, x.cummax(1)

    calls = [(with_ties(m, n),) for m, n in ((3, 9), (1, 1), (2, 2), (6, 1025), (1, 3000))]
    check(sorts, *calls, shapes=({0: M, 1: N},), on=OWN_TARGET)


def test_a_sort_whose_length_has_no_bound():
    calls, shapes = [(r(n),) for n in (5, 1, 70_001)], ({0: Dim("n", min=1)},)
    check(lambda x: x.sort().values, *calls, shapes=shapes, memory_planning="full_dynamic")


def test_top_k_of_a_vocabulary():
    x = torch.stack([torch.randperm(50_257) for _ in range(2)]) / 7
    check(lambda x: (x.topk(50), x.topk(3, largest=False), x.kthvalue(999)), (x,))


def test_scans_follow_their_length():
    def scans(x):
        return (
            x.cumsum(1),
            x.cumsum(0),
            (1 + x / 100).cumprod(1),
            x.logcumsumexp(1),
            (x > 0).cumsum(1),
        )

    calls = [(r(m, n),) for m, n in ((3, 9), (1, 1), (2, 256), (2, 257), (6, 3000))]
    check(scans, *calls, shapes=({0: M, 1: N},))


def test_a_long_scan_stays_accurate():
    check(lambda x: x.cumsum(0), (torch.rand(3_000_001),), tolerance=3e-6, each=True)


def test_searches_follow_their_length():
    def searches(edges, x):
        return torch.bucketize(x, edges), torch.searchsorted(edges, x, right=True)

    calls = [
        (r(n).round(decimals=1).sort().values, r(4, 5).round(decimals=1)) for n in (5, 1, 3000)
    ]
    check(searches, *calls, shapes=({0: N}, None))


@pytest.mark.parametrize("value", [1.5, t(-2.0)], ids=["number", "tensor"])
def test_index_fill_of_views(value):
    def fill(x, i):
        views = x.mT, x.permute(2, 0, 1), x[:, ::2], x[0, 0].expand(3, -1)
        return [view.index_fill(axis, i, value) for view in views for axis in (0, -1)]

    check(fill, (r(3, 5, 4), t([0, -1])), on=OWN_TARGET[-1:])


IMAGE = {2: Dim("height", min=4, max=40), 3: Dim("width", min=4, max=40)}
IMAGES = [(2, 3, 9, 11), (2, 3, 4, 40), (2, 3, 23, 5)]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
def test_interpolation_follows_the_image(mode):
    options = [{}] + [{"align_corners": True}, {"antialias": True}] * mode.startswith("bi")

    def resize(x):
        to_size = [F.interpolate(x, (7, 13), mode=mode, **each) for each in options]
        return *to_size, F.interpolate(x, scale_factor=2, mode=mode)

    check(resize, *((r(shape),) for shape in IMAGES), shapes=(IMAGE,), on=OWN_TARGET[-1:])


def test_pools_pads_and_grids_follow_the_image():
    def layers(x, grid):
        pads = [F.pad(x, (3, 1, 0, 2), mode) for mode in ("reflect", "replicate", "circular")]
        modes = [("bilinear", "zeros"), ("nearest", "border"), ("bicubic", "reflection")]
        samples = [F.grid_sample(x, grid, *mode, align_corners=False) for mode in modes]
        pools = F.adaptive_avg_pool2d(x, (3, 7)), F.adaptive_max_pool2d(x, (5, 2), True)
        return *pads, *samples, *pools

    calls = [(r(shape), r(2, 4, 5, 2)) for shape in IMAGES]
    check(layers, *calls, shapes=(IMAGE, None), on=OWN_TARGET)


def test_embedding_bags():
    bags = nn.ModuleList(
        nn.EmbeddingBag(9, 5, mode=m, padding_idx=2) for m in ("sum", "mean", "max")
    )
    model = Net(lambda s, words, starts: [bag(words, starts) for bag in s.bags], bags=bags)
    check(model, (ids(9, 12), t([0, 3, 3, 8])), (ids(9, 12), t([0, 0, 1, 12])))


def test_rank_eight():
    def deep(x, places):
        y = x.permute(7, 2, 0, 5, 1, 6, 4, 3)
        return (
            y.cumsum(3),
            y.sort(dim=5, stable=True),
            y.scatter_add(1, places, y),
            y.sum((0, 4, 6)),
        )

    check(deep, (r(2, 1, 3, 2, 2, 3, 2, 2), ids(3, 2, 3, 2, 3, 1, 2, 2, 2)))


@pytest.mark.parametrize("with_self", [True, False])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int8])
def test_an_integer_mean_needs_no_more_bindings_than_every_device_has(dtype, with_self):
    def mean(x, places, values):
        return x.scatter_reduce(0, places, values, "mean", include_self=with_self)

    # 256 terms meet at place 0, which is a count of 0 in int8.
    places = torch.cat([torch.zeros(256 - with_self, dtype=torch.int64), ids(2, 9) + 1])
    x, values = ((ids(40, n) - 25).to(dtype) for n in (4, len(places)))
    check(mean, (x, places, values))
