"""Tuning, progress, bounded submissions, and the device that modules share."""

import dataclasses

import pytest
import torch
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import assert_close, export, load, r, run_runner
from tests.program_files import Unpacked, integer
from tests.simulated_gpu import simulate
from vkdelegate.backend.targets import resolve_targets


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path / "cache"))


def slowed(*which):
    """Two targets. `which` has for each a dispatch, and how often it is repeated."""
    (portable,) = resolve_targets(["portable"])
    targets = [
        dataclasses.replace(portable, name=n, workgroup=w) for n, w in (("a", 32), ("b", 64))
    ]
    program = export(two_kernels, (X,), targets=targets)
    file = Unpacked(bytes(program))
    for variant, (index, times) in zip(file.delegate.variants, which, strict=True):
        variant.dispatches[index].repeats = integer(file.delegate, times)
    return bytes(file)


X = r(300, 300)


def two_kernels(x):
    return x.flip(0).exp(), x[:100].t().sin()


def test_tuning_takes_the_faster_target_and_later_loads_do_too(tmp_path):
    (path := tmp_path / "model.vkd").write_bytes(slowed((0, 200), (0, 1)))
    assert load(path).target == "a"
    process, outputs = run_runner(tmp_path, path, "--tune", inputs=[X.numpy()])
    assert "target b" in process.stdout
    assert_close(list(map(torch.from_numpy, outputs)), two_kernels(X))
    for options in ({}, {"tune": True}):
        with load(path, **options) as module:
            assert (module.target, module.statistics().submissions) == ("b", 0)
    assert load(path, target="a").target == "a"


def test_tuning_mixes_the_kernels_of_targets():
    program = slowed((0, 30), (1, 300))
    for options in ({"tune": True}, {}):
        with load(program, **options) as module:
            assert_close(module(X), two_kernels(X))
            counts = module.statistics()
            assert (module.target, counts.dispatches, counts.tuned_kernels > 0) == ("a", 2, True)


def test_tuning_goes_on_where_its_time_ran_out():
    program = slowed((0, 200), (0, 1))
    assert load(program, tune_seconds=1e-6).target == "a"
    assert load(program, tune=True).target == "b"


@pytest.mark.software
def test_tuning_never_takes_a_wrong_target(monkeypatch):
    targets = [vkd.Target("slow", workgroup=16), vkd.Target("wrong", workgroup=8)]
    file = Unpacked(bytes(export(lambda x: x.flip(0) + 1, (X,), targets=targets)))
    file.delegate.variants[0].dispatches[0].repeats = integer(file.delegate, 200)
    simulate(monkeypatch, "discrete miscompiles")
    with pytest.warns(UserWarning, match="target 'wrong': a result is wrong"):
        assert vkd.load(bytes(file), tune=True)(X).equal(X.flip(0) + 1)


def test_a_file_without_trials_says_that_it_cannot_be_tuned():
    with pytest.warns(UserWarning, match="cannot be tuned"):
        load(export(two_kernels, (X,), self_check=False), tune=True)


def test_progress_rises_to_one_and_raising_cancels():
    program, fractions = export(nn.Linear(300, 300), (X,)), []
    load(program, progress=fractions.append, self_check=True)
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1], len(set(fractions)) > 4) == (0, 1, True)
    with pytest.raises(ZeroDivisionError):
        load(program, progress=lambda fraction: 1 / (fraction < 0.5))


@pytest.mark.parametrize(
    "options", [{"progress": 1}, {"max_submission_ms": -1}, {"tune_seconds": "9"}]
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(vkd.LoadError, match=f"^{next(iter(options))} is "):
        load(b"", **options)


def test_a_bound_on_submissions_cuts_dispatches_and_changes_no_bit(driver):
    model = nn.Sequential(nn.Linear(300, 64), nn.Softmax(1))
    program = export(model, (X,), ({0: Dim("rows", max=512)},))
    whole, cut = vkd.load(program), vkd.load(program, max_submission_ms=0.02)
    for rows in (300, 300, 299, 7):
        assert cut(X[:rows]).equal(whole(X[:rows]))
    before = cut.statistics()
    cut(X), cut(X)
    after = cut.statistics()
    assert after.recordings <= before.recordings + 1
    assert after.submissions - before.submissions > 2 * len(whole.profile(X))


@pytest.mark.software
def test_a_folded_grid_is_cut_too():
    x = r(600_000)
    program = export(lambda x: x + 1, (x,), targets=[vkd.Target("narrow", workgroup=2)])
    module = load(program, max_submission_ms=1)
    assert all(module(each).equal(each + 1) for each in (x, -x))
    assert module.statistics().dispatches > 4


@pytest.mark.software
def test_modules_share_a_device_and_skip_staging_on_unified_memory(monkeypatch):
    program = export(two_kernels, (x := r(600, 600),))
    for kind, staged in (("unified", 0), ("discrete", 4 * (2 * 600 + 100) * 600)):
        simulate(monkeypatch, kind)
        modules = [vkd.load(program) for _ in range(5)]
        for module in modules:
            assert_close(module(x), two_kernels(x))
            assert module.statistics().copied_bytes == staged
            module.close()
