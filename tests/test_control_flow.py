import numpy as np
import pytest
import torch
from torch import cond, nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import OWN_TARGET, Net, assert_close, check, export, load, r, run_runner, t
from tests.program_files import decompressed

N = Dim("n", min=1, max=32)


def check_against(reference, model, *calls, **options):
    """Eager control flow compiles at each call, so plain Python stands in for it."""
    program = export(model, calls[0], **options)
    assert program.host_ops == []
    for driver, _ in OWN_TARGET:
        module = load(program, driver)
        with torch.no_grad():
            for inputs in calls:
                assert_close(module(*inputs), reference(*inputs), driver)
        assert module.statistics().dispatches > 0
    return program


def test_cond_with_weights_and_branches_of_different_sizes():
    layer = nn.Linear(4, 4)
    check_against(
        lambda x: (layer(x) if x.sum() > 0 else x[:1] * 2) + 1,
        Net(lambda s, x: cond(x.sum() > 0, s.layer, lambda x: x[:1] * 2, (x,)) + 1, layer=layer),
        *[(sign * r(n, 4).abs(),) for n in (5, 1, 32) for sign in (1, -1)],
        shapes=({0: N},),
    )


def test_cond_on_a_size():
    check_against(
        lambda x: x + 1 if len(x) > 4 else x * 2,
        lambda x: cond(x.shape[0] > 4, lambda x: x + 1, lambda x: x * 2, (x,)),
        (r(6),),
        (r(3),),
        shapes=({0: N},),
    )


def test_the_branches_of_a_cond_share_memory():
    def heavy(x):
        return (x[:, None] * x).softmax(0).softmax(1).sum(0)

    def arena(other):
        return export(lambda p, x: cond(p, heavy, other, (x,)), (t(True), r(256))).arena_bytes

    assert 256 * 256 * 4 < arena(lambda x: -heavy(x)) <= arena(lambda x: -x) + 2048


@pytest.mark.parametrize("mode", ["upper_bound", "full_dynamic"])
def test_scan_and_map_over_dynamic_rows(mode):
    cell = nn.Linear(4, 4)

    def model(s, xs, h):
        def step(h, x):
            h = (s.cell(x) + h).tanh()
            return h, h * 2

        h, ys = scan(step, h, xs)
        return h, map_rows(lambda y, h: (y * h).softmax(0), ys, h)

    def reference(xs, h):
        ys = torch.stack([(h := (cell(x) + h).tanh()) * 2 for x in xs])
        return h, (ys * h).softmax(1)

    calls = [(r(n, 4), r(4)) for n in (5, 1, 32)]
    check_against(
        reference, Net(model, cell=cell), *calls, shapes=({0: N}, None), memory_planning=mode
    )


def nested(count, xs):
    def body(i, xs):
        def row(x):
            return cond(x.sum() > 0, lambda x: x - 1, lambda x: x * -0.5, (x,))

        return i + 1, map_rows(row, xs)

    return while_loop(lambda i, xs: i < count, body, (t(0), xs))[1]


def nested_in_python(count, xs):
    for _ in range(count):
        xs = torch.where(xs.sum(1, keepdim=True) > 0, xs - 1, xs * -0.5)
    return xs


def test_nested_loops_and_branches_run_in_the_runner_too(tmp_path):
    xs = r(3, 5)
    program = check_against(nested_in_python, nested, *[(t(n), xs) for n in (3, 0, 7)])
    program.save(tmp_path / "m.vkd")
    process, (output,) = run_runner(tmp_path, tmp_path / "m.vkd", inputs=[np.int64(4), xs.numpy()])
    assert process.stderr == ""
    assert_close(torch.from_numpy(output), nested_in_python(4, xs))


def test_carried_numbers_and_swapped_tensors():
    def model(a, b):
        def body(i, j, a, b):
            return j, i + j, b.clone(), a * j

        return while_loop(lambda i, j, a, b: i < 10, body, (1, 2, a, b))

    def reference(a, b, i=1, j=2):
        while i < 10:
            i, j, a, b = j, i + j, b, a * j
        return i, j, a, b

    check_against(reference, model, (r(3), r(3)))


def test_a_loop_body_is_stored_once():
    def size(rows):
        program = export(lambda xs: map_rows(lambda x: x.softmax(0), xs), (r(rows, 8),))
        return len(decompressed(program))

    # Only the digits of the sizes differ.
    assert size(500) == pytest.approx(size(2), abs=64)


def test_a_host_operator_in_a_body():
    def model(xs):
        return map_rows(lambda x: (x * 2).tanh() + 1, xs)

    tanh = torch.ops.aten.tanh.default
    check(model, (r(3, 4),), host=[str(tanh)], skip_ops=[tanh], on=OWN_TARGET[:1])


def test_an_assertion_of_the_model_fails_the_call():
    def model(x):
        torch._assert_async(x.sum() > 0, "the sum must be positive")
        return x * 2

    module = vkd.load(export(model, (torch.ones(3),)))
    assert module(torch.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(vkd.InputError, match="the sum must be positive"):
        module(-torch.ones(3))


def test_a_loop_may_carry_what_it_also_reads():
    def model(x):
        return while_loop(lambda i, _: i < 3, lambda i, total: (i + 1, total + x), (t(0), x))[1]

    check_against(lambda x: 4 * x, model, (r(3),))


def test_tensor_literals_inside_branches_and_loops():
    def inner(x):
        return cond(x[0] > 1, lambda x: x + t([1.0, 0, 2]), lambda x: x[t([2, 0, 1])], (x,))

    def model(x):
        x = cond(x.sum() > 0, lambda x: inner(x * t([1.0, 2, 3])), lambda x: x - t(4.0), (x,))
        x = while_loop(lambda i, x: i < t(2), lambda i, x: (i + 1, x * t([2, 3, 4])), (t(0), x))[1]
        return map_rows(lambda row: row + t([[5.0], [6.0]]).add_(1), x)

    def reference(x):
        y = x * t([1.0, 2, 3])
        x = (y + t([1.0, 0, 2]) if y[0] > 1 else y[[2, 0, 1]]) if x.sum() > 0 else x - 4
        return (x * t([4, 9, 16]))[:, None, None] + t([[6.0], [7.0]])

    check_against(reference, model, (t([2.0, 1, 3]),), (t([0.5, 1, 3]),), (-t([2.0, 1, 3]),))
