"""The paths that real hardware needs, on runtime/tests/simulated_gpu.cpp."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import Net, assert_close, export, ids, r
from tests.program_files import Unpacked, integer
from tests.simulated_gpu import simulate

pytestmark = pytest.mark.software


@pytest.fixture
def load(monkeypatch):
    def load(program, kind, **options):
        simulate(monkeypatch, kind)
        return vkd.load(program, **options)

    return load


def agrees(load, model, *calls, reference=None, host=(), **options):
    model = model.eval()
    program = export(model, calls[0], **options)
    assert program.host_ops == list(host)
    with torch.no_grad():
        expected = [(reference or model)(*inputs) for inputs in calls]
    for kind in ("discrete", "unified"):
        with load(program, kind) as module:
            for _ in range(2):
                assert_close([module(*inputs) for inputs in calls], expected, kind)
                module.reset()
            assert (module.device.name, module.target) == ("Simulated GPU", "portable")
            assert module.statistics().dispatches > 0
    return program


def test_the_default_targets_run_within_the_smallest_limits(load):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.Flatten(), nn.Linear(128, 5))
    program = agrees(load, model, (r(2, 3, 6, 6),), targets=["desktop", "mobile", "portable"])
    with pytest.raises(vkd.LoadError, match="Simulated GPU cannot run target 'desktop'"):
        load(program, "discrete", target="desktop")


def test_a_phone_with_vulkan_1_1_gets_its_features_from_extensions(load):
    model = nn.Sequential(nn.Linear(8, 8), nn.Softmax(1))
    x = r(3, 8).index_fill(0, torch.tensor(1), torch.nan)
    program = export(model, (x,), targets=["lavapipe22", "mobile", "portable"])
    with load(program, "unified phone") as module:
        assert (module.target, module.device.driver.split(",")[0]) == ("mobile", "lavapipe")
        assert_close(module(x), model(x).detach())
        assert module.statistics().dispatches > 0


def test_every_template_stays_within_them(load):
    def model(s, tokens):
        x = s.layer(s.table(tokens))
        return x.cumsum(1).sort(-1).values.index_add(1, tokens[0] % 6, x)

    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    program = agrees(load, Net(model, table=nn.Embedding(9, 8), layer=layer), (ids(9, 1, 6),))
    module = load(program, "discrete")
    with pytest.raises(vkd.InputError, match="index is out of range"):
        module(torch.full((1, 6), 9))
    assert module(ids(9, 1, 6)).isfinite().all()


def test_state_control_flow_host_operators_and_growing_memory(load):
    def model(s, x, y):
        s.total.add_(map_rows(lambda row: row * 2, y).sum(0))
        return (x + s.total).tanh() * 3

    def reference(x, y):
        total.add_(2 * y.sum(0))
        return (x + total).tanh() * 3

    total = r(4)
    agrees(
        load,
        Net(model, total=total.clone()),
        # The second is too large to be mapped on unified memory.
        *[(r(rows, 4), r(3, 4)) for rows in (5, 80_000, 2)],
        reference=reference,
        shapes=({0: Dim("rows")}, None),
        memory_planning="full_dynamic",
        skip_ops=[torch.ops.aten.tanh.default],
        host=["aten.tanh.default"],
    )


@pytest.mark.parametrize("kind", ["discrete", "unified"])
def test_the_mappings_really_are_not_coherent(load, kind):
    x = r(1000)
    program = export(lambda x: x + 1, (x,))
    assert torch.equal(load(program, kind)(x), x + 1)
    for fault in ("forgets-flushes", "forgets-invalidations"):
        assert not torch.equal(load(program, f"{kind} {fault}")(x), x + 1)


def test_a_grid_of_more_than_65535_workgroups(load):
    x = r(65536 * 64 + 1)
    module = load(export(lambda x: x.flip(0), (x,)), "discrete")
    assert torch.equal(module(x), x.flip(0))


def test_long_work_is_split_over_submissions(load):
    model, x = Net(lambda _, x: x.softmax(0).softmax(1).softmax(0).softmax(1).softmax(0)), r(4, 4)
    file = Unpacked(bytes(export(model, (x,))))
    count = len(file.dispatches)
    assert count >= 5
    for operations, submissions in [(10**8, 1), (2 * 10**9, (count + 1) // 2), (10**10, count)]:
        for dispatch in file.dispatches:
            dispatch.cost = integer(file.delegate, operations)
        module = load(file, "discrete", self_check=False)
        assert_close(module(x), model(x))
        statistics = module.statistics()
        assert (statistics.dispatches, statistics.submissions) == (count, submissions)


def test_a_model_that_is_too_large_says_what_it_needs_and_what_there_is(load):
    def program(most):
        return export(lambda x: x.flip(0), (r(4),), ({0: Dim("n", max=most)},))

    has = r"Simulated GPU has 268435456 bytes \(268 MB\)"
    with pytest.raises(vkd.LoadError, match=rf"needs at least \d+ bytes \(320 MB\), and {has}$"):
        load(program(40_000_000), "discrete")
    with pytest.raises(vkd.LoadError, match=rf"\(40 MB\), and {has}, of which too little is free"):
        load(program(5_000_000), "discrete crowded")


def test_an_input_that_is_too_large_is_refused_and_the_module_goes_on(load):
    shapes = ({0: Dim("n")},)
    module = load(export(lambda x: x + 1, (r(4),), shapes, "full_dynamic"), "discrete")
    with pytest.raises(vkd.Error, match=r"needs at least \d+ bytes \(400 MB\)"):
        module(torch.zeros(1).expand(100_000_000))
    with pytest.raises(vkd.Error, match=r"\(4000 MB\) in one piece, and Simulated GPU allows"):
        module(torch.zeros(1).expand(1_000_000_000))
    assert module(torch.zeros(3)).tolist() == [1, 1, 1]
