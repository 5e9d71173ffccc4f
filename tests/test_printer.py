"""Where the printer puts loads: out of loops, but never across a guard or a write."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from tests.harness import EACH_TARGET_ONCE, check, ids, r, t
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.expr import Load
from vkdelegate.backend.kernels.interface import Interface
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.targets import PORTABLE
from vkdelegate.edge.sizes import Ranged

OUTPUT, INPUT = Buffer(torch.float32, 8, Role.SCRATCH), Buffer(torch.float32, 8, Role.SCRATCH)
LENGTH = Ranged("length", 0, 9)
MAYBE_EMPTY = Buffer(torch.float32, LENGTH, Role.SCRATCH)


def scope_of(load, *scopes):
    """Which scope gets the load that the innermost asks for: 0 is the outermost."""
    printer = Printer(Interface(PORTABLE, [OUTPUT]), shared=False)
    printer.bind(ix.variable("row", LENGTH), "row")
    for scope in scopes:
        printer.enter_guarded() if scope == "guard" else printer.enter()
    printer.value(load)
    texts = [printer.leave() for _ in scopes] + [printer.take()]
    (found,) = [level for level, text in enumerate(reversed(texts)) if "b0_" in text]
    return found


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.float16, torch.bool], ids=str)
def test_a_load_leaves_loops_but_stays_behind_its_guard(dtype):
    load = Load(ix.index(5), Buffer(dtype, 8, Role.SCRATCH))
    assert scope_of(load, "loop", "loop") == 0
    assert scope_of(load, "guard") == 1
    assert scope_of(load, "loop", "guard", "loop") == 2


def test_a_load_of_the_output_stays_in_the_loop_that_may_write_it():
    assert scope_of(Load(ix.ZERO, OUTPUT), "loop") == 1


def test_a_load_leaves_a_loop_only_if_its_element_is_sure_to_exist():
    assert scope_of(Load(ix.ZERO, MAYBE_EMPTY), "loop") == 1
    assert scope_of(Load(ix.variable("row", LENGTH), MAYBE_EMPTY), "loop") == 0


def test_an_index_from_data_is_kept_in_range():
    printer = Printer(Interface(PORTABLE, [OUTPUT]), shared=False)
    position = Load(ix.ZERO, Buffer(torch.int32, 1, Role.SCRATCH))
    printer.value(Load(ix.lookup(position, 8), INPUT))
    assert ", 7), 0)" in printer.take()


def test_every_term_is_accumulated_into_an_axis_of_size_one():
    def model(x, i, v):
        reduced = [x.scatter_reduce(0, i[:, None], v, how) for how in ("prod", "amax", "mean")]
        return x.index_add(0, i, v), x[0].scatter_add(0, i, v[:, 0]), *reduced

    check(model, (r(1, 1), ids(1, 3), t([[1.0], [5.0], [2.0]])), on=EACH_TARGET_ONCE[-1:])


def test_a_dynamic_number_of_rows_is_accumulated_into_one():
    rows = {0: Dim("n", min=1, max=40)}
    calls = [(ids(1, n), r(n, 4)) for n in (5, 1, 40)]
    check(lambda i, v: torch.zeros(1, 4).index_add(0, i, v), *calls, shapes=(rows, rows))


def test_a_tail_does_not_read_indices_that_its_output_has_overwritten():
    inputs = torch.arange(7.0) * 1e18, t([1, 4, 6])
    check(lambda x, i: x[i].softmax(0), inputs, on=EACH_TARGET_ONCE)


def test_a_dynamic_trilinear_resize():
    depth = {2: Dim("n", min=2, max=9)}
    calls = [(r(1, 1, n, 3, 3),) for n in (5, 2, 9)]
    resize = lambda x: F.interpolate(x, (3, 5, 3), mode="trilinear")  # noqa: E731
    check(resize, *calls, shapes=(depth,), on=EACH_TARGET_ONCE[-1:])
