import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import OWN_TARGET, Net, assert_close, check, export, ids, load, r, t

N, M = Dim("n", min=1, max=32), Dim("m", min=1, max=9)
FREE = Dim("free", min=1)
both_modes = pytest.mark.parametrize("mode", ["upper_bound", "full_dynamic"])


@both_modes
def test_derived_sizes(mode):
    def model(x, y):
        joined = torch.cat([x, y, x + 1], 1)
        shrinking = F.pad(x, (0, 40 - x.shape[1])) + x.new_ones(40 - x.shape[1]).sum()
        return (
            joined.softmax(1),
            joined.mean(1),
            shrinking,
            x.t() @ y,
            x.flatten()[::2],
            x.diagonal(),
        )

    calls = [(r(2, n), r(2, m)) for n, m in [(8, 3), (1, 1), (32, 9), (5, 4), (8, 3)]]
    check(model, *calls, shapes=({1: N}, {1: M}), memory_planning=mode)


@both_modes
def test_sizes_whose_bounds_do_not_show_that_they_are_positive(mode):
    def halves(x, w):
        late, rest = w[w.shape[0] // 2 :], w[w.shape[0] // 3 + w.shape[0] // 4 :]
        return (
            x @ late.t(),
            (x @ rest.t()).softmax(1),
            late.t().flatten() + 1,
            rest.t().flip(0) @ rest,
        )

    calls = [(r(5, 3), r(n, 3)) for n in (12, 7, 32)]
    check(halves, *calls, shapes=(None, {0: Dim.AUTO(min=6, max=32)}), memory_planning=mode)


@both_modes
def test_convolutions_follow_the_image(mode):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.AdaptiveAvgPool2d(1),
    )
    shape = {0: M, 2: Dim("height", min=8, max=64), 3: Dim("width", min=8, max=64)}
    calls = [(r(*size),) for size in [(2, 3, 16, 20), (1, 3, 9, 63), (9, 3, 64, 8)]]
    check(model, *calls, shapes=(shape,), memory_planning=mode)


def test_inputs_whose_sizes_are_derived():
    calls = [(r(2 * n), r(n + 1)) for n in (6, 1, 32)]
    program = check(lambda x, y: x[::2] + y[1:], *calls, shapes=({0: 2 * N}, {0: N + 1}))
    with pytest.raises(vkd.InputError, match="is 7, expected a multiple of 2"):
        vkd.load(program)(r(7), r(4))


def test_integer_inputs_and_outputs():
    def model(x, count, offset):
        return x[:count] * count, x.long() + offset, count * 2 + x.shape[0]

    calls = [(r(9), 4, 3), (r(9), 8, 2**40), (r(9), 2, 5)]
    shapes = (None, Dim.DYNAMIC, Dim.DYNAMIC)
    check(model, *calls, shapes=shapes, memory_planning="full_dynamic")


def test_sizes_may_be_zero():
    def model(x, y):
        return torch.cat([x, y]), x.sum(0), x * 2, x.t() @ x

    shapes = ({0: Dim("maybe", min=0, max=8)}, None)
    check(model, (r(3, 4), r(2, 4)), (r(0, 4), r(2, 4)), shapes=shapes)


@both_modes
def test_sizes_that_depend_on_data(mode):
    def model(x, count):
        size = count.item()
        torch._check(size >= 0)
        return x[x > 0] * 2, x.nonzero().sum(1), x.new_ones(size) * x.sum().item()

    calls = [(r(9), t(3)), (-r(9).abs(), t(0)), (r(9), t(5000))]
    check(model, *calls, memory_planning=mode)


def test_work_follows_the_size_and_a_known_size_is_replayed():
    model = nn.Sequential(nn.Embedding(20, 8), nn.LayerNorm(8))
    module = vkd.load(export(model, (ids(20, 8),), ({0: N},)))
    module(ids(20, 5))
    first = module.statistics()
    module(ids(20, 5))
    assert module.statistics().recordings == first.recordings
    module(ids(20, 32))
    assert module.statistics().recordings > first.recordings
    assert module.statistics().allocations == first.allocations


def test_full_dynamic_memory_grows_and_is_reused():
    model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 4))
    program = export(model, (r(5, 8),), ({0: FREE},), "full_dynamic", targets=None)
    assert program.arena_bytes == 0
    for driver, _ in OWN_TARGET:
        module, seen = load(program, driver), []
        for rows in (5, 50_000, 2, 50_000):
            x = r(rows, 8)
            assert_close(module(x), model(x).detach())
            seen.append(module.statistics())
        assert seen[0].memory_bytes < 10_000 < 50_000 * 64 * 4 < seen[1].memory_bytes
        assert seen[3].allocations == seen[1].allocations


def test_an_unbounded_input_names_both_ways_out():
    with pytest.raises(vkd.ExportError, match=r"axis 0 of input 'input'.*max.*full_dynamic"):
        export(nn.Linear(8, 4), (r(5, 8),), ({0: FREE},))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((33, 33), r"'inputs_0' has shape \[33\], expected \[1 to 32\]"),
        (
            (4, 5),
            r"axis 0 of input 'inputs_1' is 5, expected 4 to go with axis 0 of input 'inputs_0'",
        ),
    ],
)
def test_wrong_sizes_are_refused_with_state_unchanged(sizes, message):
    model = Net(lambda s, x, y: s.total.add_((x + y).sum()).clone(), total=t(0.0))
    module = vkd.load(export(model, (r(8), r(8)), ({0: N}, {0: N})))
    with pytest.raises(vkd.InputError, match=message):
        module(*map(torch.ones, sizes))
    assert module(torch.ones(3), torch.ones(3)) == 6


def test_what_tracing_assumed_of_a_size_is_checked():
    program = export(lambda x: x.view(-1, 2) + 1, (r(6),), ({0: Dim.AUTO},), "full_dynamic")
    module = vkd.load(program)
    assert module(r(10)).shape == (5, 2)
    with pytest.raises(vkd.InputError, match="the export assumed that"):
        module(r(7))


@pytest.mark.parametrize(
    ("function", "size", "message"),
    [
        (lambda x: x[:2] * 1, 1, "too short for this slice"),
        (lambda x: x[-2:] * 1, 1, "too short for this slice"),
        (lambda x: x.squeeze() * 1, 1, "would change the rank"),
        (lambda x: x[0] + x[-1], 0, "index is out of range"),
        (lambda x: x.argmax(0), 0, "an empty axis has no extreme"),
    ],
)
def test_a_size_too_small_for_the_traced_shapes_is_refused(function, size, message):
    program = export(function, (r(8, 3),), ({0: Dim("n", max=32)},), require_full=True)
    module, x = vkd.load(program), r(2, 3)
    with pytest.raises(vkd.InputError, match=message):
        module(r(size, 3))
    assert_close(module(x), function(x))


def test_a_reshape_whose_sizes_tracing_has_exchanged_is_refused_where_they_differ():
    def function(x):
        diagonal = x.diagonal(1, 1, 2)
        return diagonal.reshape(diagonal.shape[0], 1, diagonal.shape[1]) * 2

    n, x = Dim("n", min=1, max=9), r(2, 1, 2)
    module = vkd.load(export(function, (r(6, 1, 6),), ({0: n, 2: n},), require_full=True))
    with pytest.raises(vkd.InputError, match="too small for this shape"):
        module(r(1, 1, 1))
    assert_close(module(x), function(x))


def test_an_index_from_data_may_be_negative_but_not_out_of_range():
    x = r(4, 3)
    program = check(lambda x, k: x[k.item()] * 2, *[(x, t(k)) for k in (1, -1, -4, 3)])
    with pytest.raises(vkd.InputError):
        vkd.load(program)(x, t(4))


def test_a_branch_in_python_on_an_integer_input_is_guarded():
    program = export(lambda x, k: x * 2 if k != 1 else x * 3, (r(2), 5), (None, Dim.DYNAMIC))
    with pytest.raises(vkd.InputError, match="the export assumed that"):
        vkd.load(program)(r(2), 1)


@pytest.mark.parametrize("least", [0, 1])
def test_a_convolution_takes_batches_on_which_eager_changes_its_library(least):
    layers = nn.Sequential(nn.Conv1d(16, 23, 3), nn.Conv1d(23, 36, 2, padding=1))
    batch = {0: Dim("batch", min=least, max=21)}
    model = Net(lambda s, x: s.layers(x).transpose(0, 1).contiguous().add_(1), layers=layers)
    check(model, (r(6, 16, 4),), (r(21, 16, 4),), on=OWN_TARGET[:1], shapes=(batch,))


def test_a_slice_that_ends_before_a_short_tensor_starts_is_refused():
    module, x = load(export(lambda x: x[-2:-1] + 1, (r(10),), ({0: N},))), r(2)
    assert_close(module(x), x[:1] + 1)
    with pytest.raises(vkd.InputError, match="too short for this slice"):
        module(r(1))
    check(lambda x: (x[2:-2] + 1, x[-5:-4] + 1, x[:-1:2] + 1), (r(3),), on=OWN_TARGET[:1])
