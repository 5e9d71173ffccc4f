"""Tensors that are larger than one binding. Most tests shrink the binding instead."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import OWN_TARGET, Net, as_module, assert_close, check, export, ids, load, r, t
from vkdelegate.backend.emit.variants import VariantBuilder

WINDOW = 8192
NARROW = vkd.Target("narrow", window_bytes=WINDOW)


@pytest.fixture
def widest(monkeypatch):
    """Gives the most bytes that the last export binds at once, for fixed sizes."""
    schedules = []
    make = VariantBuilder.build
    monkeypatch.setattr(
        VariantBuilder, "build", lambda *a: schedules.append(make(*a)) or schedules[-1]
    )

    def nbytes(operand, repetition):
        size = operand.window[1] if operand.window else sum(b.nbytes for b in operand.buffers)
        return size if isinstance(size, int) else size.subs(size.free_symbols.pop(), repetition)

    return lambda: max(
        nbytes(operand, repetition)
        for dispatch in (*schedules[-1].dispatches, *schedules[-1].prepacks.values())
        for operand in dispatch.operands
        for repetition in {0, dispatch.repeats // 2, dispatch.repeats - 1}
    )


CASES = {
    "pointwise": lambda: (
        lambda x, y: (x * y + 1, x > 0, x.long(), x.half()),
        (r(99, 101), r(101)),
    ),
    "transposes": lambda: (lambda x: ((x.t() + x).contiguous(), x.flip(0)), (r(90, 90),)),
    "joins": lambda: (lambda x, y: torch.cat([x, y, x]), (r(50, 70), r(41, 70))),
    "reductions": lambda: (
        lambda x: (x.sum(0), x.amax(1), x.softmax(1), x.cumsum(0)),
        (r(99, 68),),
    ),
    "table": lambda: (nn.Embedding(500, 18), (ids(500, 7, 30),)),
    "weights": lambda: (
        Net(lambda s, x: s.layer(x) @ s.back, layer=nn.Linear(24, 201), back=r(201, 30)),
        (r(130, 24),),
    ),
    "attention": lambda: (F.scaled_dot_product_attention, tuple(r(1, 3, 70, 16) for _ in "qkv")),
    "convolutions": lambda: (
        nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, groups=8), nn.MaxPool2d(2)),
        (r(2, 3, 40, 20),),
    ),
    "scatters": lambda: (
        lambda x, i, v: (x.index_add(0, i, v), x.index_put((i,), v), x.sort(stable=True)),
        (r(3000, 3), ids(3000, 2500), r(2500, 3)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_no_binding_exceeds_the_window(name, widest):
    model, inputs = CASES[name]()
    program = export(model, inputs, targets=[NARROW], require_full=True)
    assert WINDOW // 4 < widest() <= WINDOW
    for driver, _ in OWN_TARGET:
        got = load(program, driver)(*inputs)
        assert_close(got, as_module(model).requires_grad_(False)(*inputs), driver, tolerance=1e-3)


def test_windows_follow_dynamic_sizes():
    model = Net(lambda s, i: s.layer(s.table(i)).softmax(1).sum(0), table=nn.Embedding(500, 12))
    model.layer = nn.Linear(12, 20)
    program = export(model, (ids(500, 9),), ({0: Dim("n", max=999)},), targets=[NARROW])
    module = load(program)
    for count in (2, 171, 999):
        words = ids(500, count)
        assert_close(module(words), model(words).detach())


def test_long_work_is_cut_into_short_dispatches():
    def work(x, y):
        return x @ y, torch.cdist(x, y.t(), p=1), x.exp()

    inputs, hasty = (r(1000, 24), r(24, 20)), vkd.Target("hasty", most_operations=150_000)
    module = load(export(work, inputs, targets=[hasty], require_full=True))
    assert_close(module(*inputs), work(*inputs))
    operations = [dispatch.operations for dispatch in module.profile(*inputs)]
    assert max(operations) < 200_000 < sum(operations) / 10


def test_a_table_and_a_tied_head_beyond_128_mib():
    model = Net(lambda s, i: F.linear(s.table(i), s.table.weight), table=nn.Embedding(33_000, 1024))
    check(model, (t([0, 32_767, 32_768, 32_999]),))


def test_sizes_with_no_bound_may_grow_beyond_128_mib():
    calls, shapes = [(r(5, 64),), (r(530_000, 64),)], ({0: Dim("rows", min=1)},)
    model = nn.Sequential(nn.ReLU(), nn.Softmax(1))
    check(model, *calls, shapes=shapes, memory_planning="full_dynamic", on=OWN_TARGET[-1:])


def test_a_row_that_is_too_short_to_split_and_exceeds_a_window_is_refused():
    with pytest.raises(vkd.ExportError, match="too large to be bound"):
        export(nn.GroupNorm(1, 257), (r(3, 257, 10),), targets=[NARROW], require_full=True)
