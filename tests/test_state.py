from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.formats import v1
from tests.harness import OWN_TARGET, USUAL, Net, check, export, exported, load, r, t


def counter(size=4):
    return Net(lambda s, x: s.total.add_(x) * 2, total=torch.ones(size))


def test_state_lasts_between_calls():
    def model(s, x):
        old = s.window.clone()
        s.window.copy_(torch.cat([s.window[1:], x[None]]))
        s.steps += 1
        s.previous.copy_(s.latest)
        s.latest.copy_(x)
        return old, s.window.mean(0) * s.steps, s.previous

    parts = {"window": r(3, 4), "steps": t(0), "previous": r(4), "latest": r(4)}
    check(Net(model, **parts), *[(r(4),) for _ in range(4)])


def test_reset_restores_and_modules_share_nothing():
    program = export(counter(), (r(4),))
    first, second = vkd.load(program), vkd.load(program)
    ones = torch.ones(4)
    assert [first(ones)[0], first(ones)[0], second(ones)[0]] == [4, 6, 4]
    first.reset()
    assert [first(ones)[0], second(ones)[0]] == [4, 6]


def test_state_is_updated_in_place_and_a_repeated_value_is_stored_once():
    size = 3_000_000
    model = Net(lambda s, x: s.total.add_(x)[-4:] * 1, total=torch.full((size,), 3.0))
    program = export(model, (r(1),))
    assert program.arena_bytes < 4096
    assert len(bytes(program)) < 50_000
    module = vkd.load(program)
    assert [module(t([1.0]))[0], module(t([2.0]))[3]] == [4, 6]


@pytest.mark.parametrize("convert", [t, lambda x: np.array(x, np.float32)])
def test_a_mutated_input_is_written_back(convert):
    module = vkd.load(export(lambda x, y: x.mul_(y).sum(), (r(3), r(3))))
    x = convert([1.0, 2, 3])
    assert module(x, convert([2.0, 2, 2])) == 12
    assert x.tolist() == [2, 4, 6]


def test_methods_share_state_and_one_packed_copy_of_the_weights():
    layer, total = nn.Linear(256, 256), torch.zeros(256)
    push = Net(lambda s, x: s.total.add_(s.layer(x)).sum(), layer=layer, total=total)
    peek = Net(lambda s, x: s.layer(x) + s.total, layer=layer, total=total)
    x = r(256)
    methods = {"push": torch.export.export(push, (x,)), "peek": torch.export.export(peek, (x,))}
    program = (
        vkd.to_edge(methods).to_backend(vkd.VulkanPartitioner(targets="portable")).to_program()
    )
    module = vkd.load(program)
    module.methods["push"](x)
    torch.testing.assert_close(module.methods["peek"](x), 2 * layer(x))
    weights = layer.weight.nbytes
    assert weights < len(bytes(program)) < 1.5 * weights
    assert weights < module.statistics().constant_bytes < 1.5 * weights
    with pytest.raises(vkd.Error, match="no method 'forward'; it has push, peek"):
        module(x)


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_file_of_each_format_version_opens_whole(driver, version):
    module, model = vkd.load(Path(v1.__file__).with_name(f"v{version}.vkd")), v1.Model()
    rows, x = r(7, 4), r(4)
    torch.testing.assert_close(module.methods["accumulate"](x), x + 1)
    mixed = rows @ model.weight + x + 1
    torch.testing.assert_close(module(rows, t(True)), {"mixed": -mixed})
    torch.testing.assert_close(module(rows, flip=t(False)), {"mixed": mixed.relu()})


def test_a_mutated_input_may_not_alias():
    module, x = vkd.load(export(lambda a, b: a.add_(1) + b, (r(2), r(2)))), torch.zeros(4)
    for a, b, fault in [(x[:2], x[1:3], "shares memory"), (x[:1].expand(2), r(2), "is expanded")]:
        with pytest.raises(vkd.InputError, match=fault):
            module(a, b)
    assert module(x[::2], x[1::2]).tolist() == [1, 1]
    assert x.tolist() == [1, 0, 1, 0]


def test_two_buffers_may_take_one_value():
    def model(s, x):
        total = s.a + s.b * 2
        s.a.copy_(y := x * 2)
        s.b.copy_(y)
        return total

    check(Net(model, a=r(3), b=r(3)), (r(3),), (r(3),))


def test_a_buffer_that_is_a_view_of_state_is_refused():
    total = torch.zeros(4)
    methods = {
        "push": exported(Net(lambda s, x: s.total.add_(x) * 1, total=total), (r(4),)),
        "peek": exported(Net(lambda s, x: s.head + x, head=total[:2]), (r(2),)),
    }
    with pytest.raises(vkd.ExportError, match="'head' is a view of the mutated buffer 'total'"):
        vkd.to_edge(methods)


def test_a_small_write_to_state_touches_nothing_else():
    def step(s, positions, rows):
        s.cache.index_copy_(1, positions, rows * 2)
        s.window[:, 3:9:2] = rows
        return s.cache[:, :9] + s.window[:, :9]

    model = Net(step, cache=r(2, 5000, 4), window=r(2, 5000, 4))
    calls = [(t(positions), r(2, 3, 4)) for positions in ([0, 1, 4999], [7, 7, 2], [1, 8, 3])]
    program = check(model, *calls)
    assert max(each.operations for each in load(program).profile(*calls[0])) < 5000


def test_a_small_write_to_a_copy_of_state_leaves_the_state_alone():
    def step(s, positions, rows):
        changed = s.cache.index_copy(0, positions, rows)
        summed = s.cache.index_copy(0, positions, -rows).cumsum(0)
        s.other[positions] = s.other[positions.flip(0)] + rows
        s.cache += 1
        spread = (s.cache[:1].expand(9, 4) * 1).index_copy(0, positions, rows)
        return changed, summed, spread, s.other * 1

    model = Net(step, cache=r(9, 4), other=r(9, 4))
    check(model, *[(t(positions), r(2, 4)) for positions in ([0, 1], [8, 1], [3, 2])])


def test_writes_through_aliases_that_no_schema_declares():
    def forward(s, x):
        s.total.type_as(x).add_(x)
        hidden = x * 2
        nn.functional.dropout(hidden, training=False).add_(s.total)
        return hidden + 0

    check(Net(forward, total=r(3)), (r(3),), (r(3),), on=[(USUAL, "portable")])

    def through_einsum(x):
        hidden = x * 2
        torch.einsum("ij->ji", hidden).add_(1)
        return hidden + 0

    with pytest.raises(vkd.ExportError, match=r"writes through a view from aten\.einsum"):
        export(through_einsum, (r(2, 2),))
    check(lambda x: torch.einsum("ij->ji", x * 2).add_(1), (r(2, 2),), on=[(USUAL, "portable")])
    check(
        lambda x: torch.tensor([1.0, 2.0]).add_(x) * 2, (r(2),), (r(2),), on=[(USUAL, "portable")]
    )


@pytest.mark.parametrize(("axis", "adds"), [(2, False), (3, True)])
def test_a_slice_of_dynamic_length_is_written_at_a_position_from_data(axis, adds):
    def write(self, x, start):
        first, count = start.item(), x.shape[axis]
        torch._check(first >= 0)
        torch._check(first + count <= 12)
        part = (slice(None),) * axis + (slice(first, first + count),)
        self.store[part] = self.store[part] + x if adds else x
        return self.store * 1

    def call(count, first):
        return r(1, 2, 12, 12).narrow(axis, 0, count).contiguous(), t(first)

    calls = call(5, 0), call(1, 5), call(11, 1), call(2, 10), call(1, 11)
    shapes = {axis: Dim("n", min=1, max=11)}, None
    program = check(Net(write, store=r(1, 2, 12, 12)), *calls, shapes=shapes, on=OWN_TARGET[-1:])
    with pytest.raises(vkd.InputError, match="<= 12"):
        load(program)(*call(5, 8))


def test_a_position_keeps_the_bounds_that_the_model_checks():
    def window(self, x, stop):
        last, count = stop.item(), x.shape[0]
        torch._check(last <= 9)
        torch._check(last >= count)
        torch._check(last + count <= 14)
        return self.table[last - count : last] + x

    calls, shapes = [(r(3), t(9)), (r(1), t(1))], ({0: Dim("n", min=1, max=6)}, None)
    program = check(Net(window, table=r(14)), *calls, shapes=shapes, on=OWN_TARGET[-1:])
    for count, stop in ((1, 10), (1, 0), (2, 1)):
        with pytest.raises(vkd.InputError):
            load(program)(r(count), t(stop))
