"""A first load checks its target, on a driver that can be told to miscompile."""

import os
import signal
import warnings

import pytest
import torch
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import Net, assert_close, check, export, ids, load, r, run_runner, trained
from tests.program_files import Unpacked
from tests.simulated_gpu import simulate

pytestmark = pytest.mark.software

# The simulated GPU tells from a workgroup's width how to fail.
WIDTHS = {"crashes": 1, "gives_up": 4, "wrong": 8, "loses": 32, "right": 16}
X = torch.arange(1000.0)


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("VKD_VALIDATE", "1")
    monkeypatch.delenv("VKD_SELF_CHECK", raising=False)
    simulate(monkeypatch, "unified phone miscompiles")
    return tmp_path / "cache"


def program_for(*names, **options):
    if "gives_up" in names:  # the validation layer takes that answer for a success
        os.environ["VKD_VALIDATE"] = "0"
    targets = [vkd.Target(name, workgroup=WIDTHS[name]) for name in names]
    return export(lambda x: x.flip(0) + 1, (X,), targets=targets, **options)


def outcome(program, **options):
    with warnings.catch_warnings(record=True, action="always") as said:
        module = vkd.load(program, **options)
    with module:
        assert module(X).equal(X.flip(0) + 1) == (module.target != "wrong")
        assert module.statistics().dispatches == 1
        return module.target, module.self_check, [str(each.message) for each in said]


def test_each_fault_is_named_once_and_the_next_target_is_taken():
    program = program_for("gives_up", "wrong", "loses", "right")
    target, verdict, said = outcome(program)
    assert (target, verdict) == ("right", "passed")
    causes = {"gives_up": "could not build", "wrong": "a result is wrong", "loses": "was lost"}
    for message, (name, cause) in zip(said, causes.items(), strict=True):
        assert f"target '{name}'" in message
        assert cause in message
        assert "shader of aten." in message
    assert outcome(program) == ("right", "passed earlier", [])


def test_with_no_right_target_the_load_is_refused():
    program = program_for("gives_up", "wrong")
    for _ in range(2):
        with pytest.raises(vkd.LoadError, match=r"no target .* Simulated GPU .* result is wrong"):
            vkd.load(program)
    with pytest.raises(vkd.LoadError, match="target 'wrong' does not pass the self-check"):
        vkd.load(program_for("wrong", "right"), target="wrong")


def test_the_option_overrules_the_variable_and_that_the_type_of_device(monkeypatch):
    program = program_for("wrong", "right")
    assert load(program).self_check == "unchecked"
    monkeypatch.setenv("VKD_SELF_CHECK", "1")
    assert load(program).self_check == "passed"
    assert outcome(program, self_check=False) == ("wrong", "unchecked", [])
    monkeypatch.setenv("VKD_SELF_CHECK", "0")
    assert outcome(program)[0] == "wrong"
    assert outcome(program, self_check=True)[0] == "right"
    monkeypatch.setenv("VKD_SELF_CHECK", "yes")
    with pytest.raises(vkd.LoadError, match="VKD_SELF_CHECK is 'yes', expected 0 or 1"):
        vkd.load(program)


def test_a_file_without_trials_still_leaves_a_target_that_does_not_build():
    target, verdict, _ = outcome(program_for("gives_up", "right", self_check=False))
    assert (target, verdict) == ("right", "unchecked")


def test_a_target_that_crashed_the_process_is_skipped(tmp_path):
    def runs(*names):
        program_for(*names).save(path := tmp_path / "model.vkd")
        return [run_runner(tmp_path, path, inputs=[X.numpy()]) for _ in range(3)]

    (crash, _), (second, outputs), (third, _) = runs("crashes", "right")
    assert (crash.returncode, third.returncode, third.stderr) == (-signal.SIGSEGV, 0, "")
    assert "ended while it checked target 'crashes'" in second.stderr
    assert torch.from_numpy(outputs[0]).equal(X.flip(0) + 1)
    alone = [process for process, _ in runs("crashes")]
    assert [process.returncode for process in alone] == [-signal.SIGSEGV, -signal.SIGSEGV, 1]
    assert "crashed the driver twice" in alone[2].stderr


def test_a_check_that_is_cancelled_or_still_under_way_is_no_crash():
    program, beside = program_for("right", "wrong"), []

    def load_beside_and_cancel(fraction):
        if fraction > 0:
            beside.append(outcome(program))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        vkd.load(program, progress=load_beside_and_cancel)
    assert beside == [outcome(program)] == [("right", "passed", [])]


@pytest.mark.parametrize("harm", ["damaged", "cut", "foreign", "folder", "full", "unwritable"])
def test_a_bad_cache_only_costs_another_check(harm, cache, monkeypatch):
    def verdicts():
        return {path for path in (cache / "targets").iterdir() if not path.suffix}

    program = program_for("wrong", "right")
    outcome(program)
    (own,) = verdicts()
    data = own.read_bytes()
    own.unlink()
    if harm == "foreign":
        outcome(program_for("right"))
        own.write_bytes(verdicts().pop().read_bytes())
    elif harm == "folder":
        (own / "inside").mkdir(parents=True)
    elif harm == "full":
        own.symlink_to("/dev/full")
    elif harm == "unwritable":
        monkeypatch.setenv("VKD_CACHE_DIR", f"{os.devnull}/cache")
    else:
        own.write_bytes(data[:-3] if harm == "cut" else data[:-8] + bytes([7] * 8))
    assert outcome(program)[:2] == ("right", "passed")


def test_the_check_leaves_state_alone_and_the_example_out_of_the_file():
    model = Net(lambda s, x: s.total.add_(x) * 2, total=torch.ones(64))
    program = export(model, (r(64),))
    assert bytes(program) == bytes(export(model, (r(64),)))
    with vkd.load(program) as module:
        assert (module.self_check, module.statistics().dispatches) == ("passed", 0)
        assert module(torch.ones(64)).equal(torch.full([64], 4.0))


def test_a_result_that_overflows_only_in_eager_is_no_alarm():
    check(lambda x: (x.cosh().log(), x.sinh()), (torch.randint(1, 9, [999], dtype=torch.int8),))
    check(torch.cosh, (torch.tensor([True, False]),))


def test_a_single_number_whose_errors_cancel_is_no_alarm():
    weight = torch.randint(-8, 9, (1, 12), generator=torch.Generator().manual_seed(90)) / 4
    model = Net(
        lambda s, x: nn.functional.linear(x / -5 + torch.arange(12).bfloat16(), s.weight),
        weight=weight.bfloat16(),
    )
    program = export(model, (r(12).bfloat16(),), require_full=True)
    assert load(program, self_check=True).self_check == "passed"


def test_many_partitions_share_the_room_for_trials():
    def layers(x):
        for n in range(150):
            x = (x * (1 + n / 99) + n).tanh()
        return x

    options = {"skip_ops": ["aten.tanh"]}
    checked, plain = (export(layers, (r(999),), self_check=on, **options) for on in (True, False))
    assert 0 < len(bytes(checked)) - len(bytes(plain)) < 100_000
    assert "no self-check, since those of earlier partitions fill" in checked.summary()


def test_a_damaged_trial_is_refused():
    file = Unpacked(bytes(program_for("right")))
    file.delegate.trials[0].arguments[1].digest.count = 1001
    with pytest.raises(vkd.LoadError, match="a digest is larger than its tensor"):
        vkd.load(bytes(file))


def classifier():
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), trained(nn.BatchNorm2d(16)), nn.ReLU6()),
        *(nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.Hardswish(), nn.Conv2d(16, 24, 1)),
        *(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 10)),
    )
    return model, [(r(2, 3, 18, 18),)], None


def encoder():
    layer = nn.TransformerEncoderLayer(32, 2, 48, activation="gelu", batch_first=True)
    model = Net(lambda s, x: s.layer(s.table(x)), table=nn.Embedding(50, 32), layer=layer)
    return model, [(ids(50, 1, n),) for n in (9, 37)], ({1: Dim("length", min=2, max=64)},)


def postprocessor():
    def forward(_, x):
        resized = nn.functional.interpolate(x, scale_factor=1.5, mode="bilinear")
        return resized.softmax(1).cumsum(2), x.flatten(2).topk(3).values, x.std((0, 1))

    return Net(forward), [(r(1, 5, 12, 10),)], None


@pytest.mark.parametrize("make", [classifier, encoder, postprocessor])
def test_corruptions_that_change_a_result_are_caught(make, monkeypatch, tmp_path):
    """`make soak` tries many more."""
    model, calls, shapes = make()
    program = export(model, calls[0], shapes, targets=["mobile"])
    simulate(monkeypatch, "unified phone")
    monkeypatch.setenv("VKD_VALIDATE", "0")
    with torch.no_grad():
        expected = [model(*inputs) for inputs in calls]
    variant = Unpacked(bytes(program)).delegate.variants[0]
    dispatches = [*variant.dispatches, *(d for each in variant.residents for d in each.prepacks)]
    shaders, caught = len({dispatch.shader for dispatch in dispatches}), []
    for seed in range(300 if "VKD_TEST_THOROUGH" in os.environ else 12):
        monkeypatch.setenv("SIMULATED_CORRUPTION", f"{seed % shaders} {seed}")
        monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path / str(seed)))
        try:
            with vkd.load(program, self_check=False) as module:
                assert_close([module(*inputs) for inputs in calls], expected)
        except (AssertionError, vkd.Error):
            try:
                vkd.load(program).close()
                caught.append(False)
            except vkd.LoadError as error:
                caught.append(
                    "does not pass" in str(error) or "passes the self-check" in str(error)
                )
    print(f"{make.__name__}: {sum(caught)} of {len(caught)} are caught")
    assert len(caught) > 3
    assert sum(caught) >= 0.95 * len(caught)
