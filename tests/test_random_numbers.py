"""Random numbers on the device: eager's distributions, in a stream of the module's own."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import while_loop
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import EVERY_TARGET, assert_close, export, exported, load, r, run_runner, t
from vkdelegate.edge.primitives import RANDOM_BITS

COUNT = 40_000
WEIGHTS = t([0.0, 3, 0, 1, 6, 0])
DISTRIBUTIONS = {
    "rand": torch.rand_like,
    "rand in 16 bits": lambda x: torch.rand(COUNT, dtype=torch.bfloat16),
    "randn": lambda x: torch.randn(COUNT),
    "normal": lambda x: torch.normal(x + 1, x + 2),
    "uniform": lambda x: x.clone().uniform_(-3, 5),
    "randint": lambda x: torch.randint(-2, 5, [COUNT]),
    "randint of 64 bits": lambda x: torch.randint_like(x, 3 << 60, dtype=torch.int64),
    "bernoulli": lambda x: torch.bernoulli(x + 0.3),
    "exponential": lambda x: x.clone().exponential_(2),
    "geometric": lambda x: x.clone().geometric_(0.2),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "log_normal": lambda x: x.clone().log_normal_(),
    "dropout": lambda x: F.dropout(x + 1, 0.25, training=True),
    "with replacement": lambda x: torch.multinomial(WEIGHTS + x[0], COUNT, True),
    "without": lambda x: torch.multinomial(WEIGHTS + x[:, None], 2)[:, 1],
    "randperm": lambda x: torch.randperm(COUNT).diff(),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x.view(-1, 2) + t([0.0, 1]))[:, 0],
}


@pytest.mark.filterwarnings("ignore:.*runs as in training")
def test_distributions_are_eagers_by_kolmogorov_and_smirnov():
    def forward(x):
        return {name: draw(x) for name, draw in DISTRIBUTIONS.items()}

    x = torch.zeros(COUNT)
    module = load(export(forward, (x,), require_full=True), self_check=True)
    module.seed(1)
    for (name, ours), theirs in zip(module(x).items(), forward(x).values(), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        ours, theirs = ours.double().sort().values, theirs.double().sort().values
        below = [
            torch.searchsorted(each, theirs, right=True) / len(each) for each in (ours, theirs)
        ]
        assert (below[0] - below[1]).abs().max() < 2.2 * math.sqrt(2 / len(ours)), name


def test_the_bits_are_philoxs():
    # Random123's first known answer for Philox4x32-10.
    assert RANDOM_BITS(t(0), 0, [1]).item() % 2**64 == 0xE169C58D_6627E8D5
    module = load(export(lambda key: RANDOM_BITS(key, 7, [3, 50]), (t(0),), require_full=True))
    assert module(t(-(3**39))).equal(RANDOM_BITS(t(-(3**39)), 7, [3, 50]))


def noisy(x):
    return x + torch.randn_like(x), torch.rand_like(x)


def test_a_seed_repeats_the_calls_on_every_target_and_in_the_runner(tmp_path):
    x, targets = r(300), list(dict.fromkeys(target for _, target in EVERY_TARGET))
    program = export(noisy, (x,), ({0: Dim("n", max=999)},), targets=targets)
    module = load(program)
    assert not module(x)[1].equal(load(program)(x)[1])
    module.seed(5)
    calls = [module(x), module(x)]
    assert not calls[0][1].equal(calls[1][1])
    module.reset()
    assert_close(module(x), calls[0], tolerance=0)
    for driver, target in EVERY_TARGET:
        other = load(program, driver, target)
        other.seed(5)
        assert_close([other(x), other(x)], calls, tolerance=1e-5)
    program.save(tmp_path / "model.vkd")
    _, outputs = run_runner(tmp_path, tmp_path / "model.vkd", "--seed", "5", inputs=[x.numpy()])
    assert_close(list(map(torch.from_numpy, outputs)), calls[0])
    with pytest.raises(vkd.InputError, match="a seed is an integer of 64 bits"):
        module.seed(2**64)


def test_each_iteration_branch_and_method_draws_anew():
    def forward(x):
        rows = map_rows(lambda row: torch.rand_like(row), x)
        step = lambda n, a, b: (n + 1, torch.rand_like(a), a.clone())  # noqa: E731
        _, last, before = while_loop(lambda n, a, b: n < 3, step, (t(0), x[0] * 1, x[1] * 1))
        chosen = torch.cond(x.sum() < 1e9, lambda x: torch.rand_like(x), lambda x: x * 1, (x,))
        return torch.cat([rows, last[None], before[None], chosen])

    x = r(3, 8)
    methods = {"a": exported(forward, (x,)), "b": exported(torch.rand_like, (x,))}
    partitioner = vkd.VulkanPartitioner(targets="portable", require_full=True)
    module = load(vkd.to_edge(methods).to_backend(partitioner).to_program())
    module.seed(0)
    drawn = torch.cat([module.methods[name](x) for name in "abab"])
    assert len(drawn.unique()) == drawn.numel()


def test_wrong_probabilities_fail_the_call():
    module = load(export(lambda p: torch.multinomial(p, 1), (WEIGHTS,)))
    for wrong in (WEIGHTS * 0, WEIGHTS - 1, WEIGHTS / 0):
        with pytest.raises(vkd.InputError, match="probabilities are negative"):
            module(wrong)


def test_a_skipped_draw_has_pytorchs_stream():
    module = load(export(lambda x: torch.rand(3) + x, (r(3),), skip_ops=["aten.rand"]))
    torch.manual_seed(3)
    ours = module(torch.zeros(3))
    torch.manual_seed(3)
    assert ours.equal(torch.rand(3))
