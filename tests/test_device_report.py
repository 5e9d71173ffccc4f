"""vkd-run --report."""

import json
import signal
import subprocess

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import RUNNER, Net, export, ids, r
from tests.program_files import Unpacked, integer
from tests.simulated_gpu import simulate

X = r(5, 8)


def report(model, *options, code=0):
    """Gives the file's contents, and its targets by name."""
    path = model.with_name("report.json")
    command = [RUNNER, model, "--report", path, *options]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == code, process.stdout + process.stderr
    assert not list(path.parent.glob("*.partial"))
    if code == 1:
        return process.stderr
    found = json.loads(path.read_text())
    lines = [line.split()[:2] for line in process.stdout.splitlines()[1:]]
    assert lines == [[each["target"], each["status"]] for each in found["targets"]]
    return found, {each["target"]: each for each in found["targets"]}


def statuses(targets):
    return {name: each["status"] for name, each in targets.items()}


def saved(folder, *arguments, **options):
    export(*arguments, **options).save(folder / "model.vkd")
    return folder / "model.vkd"


class Secret(nn.Module):
    def __init__(self):
        super().__init__()
        self.secret_layer = nn.Linear(8, 4)

    def forward(self, secret_input):
        return self.secret_layer(secret_input).softmax(1)


@pytest.fixture(scope="module")
def secret(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("secret"), Secret()
    np.save(folder / "x.npy", X)
    np.save(folder / "y.npy", model(X).detach())
    np.save(folder / "wrong.npy", model(X).detach() + 0.001)
    nowhere = vkd.Target('no_"device"', requires={"subgroupSize": (999, 999)})
    return saved(folder, model, (X,), targets=[nowhere, "desktop", "portable"])


def test_every_target_that_fits_is_checked_timed_and_profiled(secret):
    found, targets = report(secret)
    assert statuses(targets) == {'no_"device"': "unfit", "desktop": "ok", "portable": "ok"}
    assert "subgroupSize" in targets['no_"device"']["reason"]
    assert (found["reference"], found["inputs"]) == ("portable", "made up")
    assert targets["desktop"]["relative_error"] < 1e-5
    for name in ("desktop", "portable"):
        module, each = vkd.load(secret, target=name), targets[name]
        assert each["inputs"] == [{"dtype": "float32", "shape": [5, 8]}]
        assert 0 < each["least_ms"] <= each["median_ms"] <= each["most_ms"]
        assert sum(row["count"] for row in each["profile"]) == len(module.profile(X))
        assert "aten.linear.default" in [row["operator"] for row in each["profile"]]
    module, device = vkd.load(secret), found["device"]
    assert (device["name"], found["default_target"]) == (module.device.name, module.target)
    assert device["properties"] == module.device_properties(*device["properties"])
    assert "VK_KHR_maintenance1" in device["extensions"]


def test_given_files_are_used_and_nothing_of_them_is_written(secret):
    given = ["--input", secret.with_name("x.npy"), "--repeat", "2", "--target", "desktop"]
    found, targets = report(secret, *given, "--expect", secret.with_name("y.npy"))
    assert (statuses(targets), found["reference"]) == ({"desktop": "ok"}, "--expect")
    assert targets["desktop"]["runs"] == 2
    found, targets = report(secret, *given, "--expect", secret.with_name("wrong.npy"), code=3)
    assert statuses(targets) == {"desktop": "wrong"}
    peak = np.load(secret.with_name("wrong.npy")).max()
    assert targets["desktop"]["relative_error"] == pytest.approx(0.001 / peak, rel=0.01)
    for private in ("secret", ".py", ".npy", "/"):
        assert private not in json.dumps({**found, "device": None})


def test_the_callers_mistakes_leave_an_earlier_report_alone(secret):
    secret.with_name("report.json").write_text("earlier")
    x, y = secret.with_name("x.npy"), secret.with_name("y.npy")
    for options, words in [
        (["--input", y, "--target", "portable"], "secret_input"),
        (["--input", x, "--target", "portable", "--expect", y, "--expect", y], "names 2"),
        (["--method", "decode"], "no method 'decode'"),
        (["--target", "mobile"], "no target 'mobile'"),
        (["--device", "abacus"], "no Vulkan device matches"),
        (["--report", secret.parent], "it is not a regular file"),
        (["--report", secret.with_name("missing") / "r.json"], "No such file or directory"),
    ]:
        assert words in report(secret, *options, code=1)
    assert "is not a .vkd program" in report(x, code=1)
    assert secret.with_name("report.json").read_text() == "earlier"
    report(secret, "--target", 'no_"device"', code=3)


@pytest.mark.software
def test_a_faulty_target_is_reported_and_the_others_still_run(tmp_path, monkeypatch):
    widths = {"crashed": 1, "hung": 2, "failed": 4, "wrong": 8, "ok": 16}
    targets = [vkd.Target(name, workgroup=width) for name, width in widths.items()]
    model = saved(tmp_path, lambda x: x.flip(0) + 1, (r(1000),), targets=targets)
    simulate(monkeypatch, "discrete miscompiles")
    monkeypatch.setenv("VKD_VALIDATE", "0")
    found, targets = report(model, "--timeout", "10", "--output-dir", tmp_path, code=3)
    assert statuses(targets) == {name: name for name in widths}
    assert found["reference"] == "ok"
    assert (targets["crashed"]["step"], targets["crashed"]["signal"]) == ("load", signal.SIGSEGV)
    assert targets["failed"]["driver_answer"] == "the driver gave up (VK_INCOMPLETE)"
    outputs = np.load(tmp_path / "output_0.npy")
    assert ((outputs >= 1 + 1 / 16) & (outputs <= 2)).all()
    assert len(np.unique(outputs)) > 900


def test_portable_is_outvoted_and_a_changing_result_is_unstable(tmp_path):
    targets = [vkd.Target("a"), vkd.Target("b"), vkd.Target("drifting"), "portable"]
    model = Net(lambda _, x: (x.softmax(0).flip(0).cumsum(0), x + 1))
    file = Unpacked(bytes(export(model, (r(64),), targets=targets)))
    _, _, drifting, portable = file.delegate.variants
    for dispatch in portable.dispatches:
        dispatch.condition = integer(file.delegate, 0)
    # Each kernel then reads what the run before it left.
    drifting.dispatches.reverse()
    (tmp_path / "model.vkd").write_bytes(bytes(file))
    found, targets = report(tmp_path / "model.vkd", code=3)
    assert statuses(targets) == {"a": "ok", "b": "ok", "drifting": "unstable", "portable": "wrong"}
    assert found["reference"] == "b"


def test_inputs_are_made_up_for_every_dtype_and_for_related_sizes(tmp_path):
    def model(s, x, longer, divisor, tokens, *others):
        s.total.add_(1)
        shifted = x + longer[1:] + s.total
        return shifted.log(), 7 // divisor, s.table(tokens), *(each * 1 for each in others)

    n, kinds = Dim("n", min=2, max=40), (torch.half, torch.bfloat16, torch.uint8, torch.bool)
    inputs = r(4), r(5), ids(5, 30) + 1, ids(9, 3), *(torch.ones(3, dtype=k) for k in kinds)
    net = Net(model, table=nn.Embedding(9, 2), total=torch.zeros(1))
    path = saved(tmp_path, net, inputs, ({0: n}, {0: n + 1}, *[None] * 6))
    found, targets = report(path, "--output-dir", tmp_path)
    assert (statuses(targets), found["reference"]) == ({"portable": "ok"}, None)
    assert [each["shape"] for each in targets["portable"]["inputs"][:2]] == [[2], [3]]
    assert (np.load(tmp_path / "output_1.npy") == 7).all()
    for index in (3, 4):
        values = np.load(tmp_path / f"output_{index}.npy")
        assert ((values >= 1 / 16) & (values < 1)).all()


def test_a_model_that_refuses_every_sample_asks_for_inputs(tmp_path):
    model = saved(tmp_path, lambda x, at: x[at - 100], (r(4), torch.tensor([101])))
    assert "needs --input: " in report(model, code=1)
