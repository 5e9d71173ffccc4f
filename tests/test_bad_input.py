"""Each fault gives a `vkd.Error`, or a non-zero exit with one line, that names its cause."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import vkdelegate as vkd
from tests.harness import RUNNER, export, load, r, run_runner

X = np.ones((2, 3), np.float32)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("ünïcode folder") / "a model.vkd"
    export(nn.Linear(3, 2), (r(2, 3),), targets=None).save(path)
    return path


def refused_by_both(folder, path, message, inputs=(X,), **environment):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        with pytest.raises(vkd.Error, match=message) as caught:
            vkd.load(path)(*inputs)
        process, _ = run_runner(folder, path, inputs=inputs)
    assert (process.returncode, process.stderr) == (1, f"vkd-run: {caught.value}\n")
    assert not (folder / "out").exists()


def test_no_driver(saved, tmp_path):
    refused_by_both(tmp_path, saved, "no Vulkan 1.1 driver", VK_ICD_FILENAMES="/missing.json")


@pytest.mark.parametrize("name", ["Voodoo", "7", "-1"])
@pytest.mark.software
def test_no_such_device(saved, tmp_path, name):
    refused_by_both(tmp_path, saved, f"matches '{name}'; the devices are 0: llvm", VKD_DEVICE=name)


def test_no_such_target(saved, tmp_path):
    refused_by_both(tmp_path, saved, "no target 'voodoo'; it has lavapipe26", VKD_TARGET="voodoo")


@pytest.mark.software
def test_a_target_that_the_device_cannot_run(saved):
    with pytest.raises(vkd.LoadError, match=r"SwiftShader.*cannot run target 'lavapipe22'"):
        load(saved, "swiftshader", "lavapipe22")


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04" * 100])
def test_a_file_that_is_not_a_program(tmp_path, content):
    (tmp_path / "m.vkd").write_bytes(content)
    refused_by_both(tmp_path, tmp_path / "m.vkd", "m.vkd' is not a .vkd program")


def test_a_path_that_is_no_file(tmp_path):
    refused_by_both(tmp_path, tmp_path / "missing.vkd", "No such file")
    refused_by_both(tmp_path, tmp_path, "Is a directory")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (X.T, r"input 'input' has shape \[3, 2\], expected \[2, 3\]"),
        (X[0], r"has shape \[3\], expected \[2, 3\]"),
        (X.astype(float), "has dtype float64, expected float32"),
    ],
)
def test_a_wrong_input(saved, tmp_path, array, message):
    refused_by_both(tmp_path, saved, message, inputs=[array])


def test_damaged_files_are_refused(saved):
    data = saved.read_bytes()
    places = [*range(48), *np.random.default_rng(0).integers(48, len(data), 25), len(data) - 1]
    for place in places:
        with pytest.raises(vkd.LoadError, match=r"not a .vkd|version|damaged|truncated"):
            vkd.load(data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :])
        with pytest.raises(vkd.LoadError, match=r"not a .vkd|truncated"):
            vkd.load(data[:place])


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    program, path = export(lambda x: x + 1, (r(2),)), tmp_path / "m.vkd"
    path.write_bytes(b"old")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(vkd.Error, match=r"m\.vkd': No space left"):
        program.save(path)
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("m.vkd", b"old")]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vkd.load(3), "takes a path, bytes or a Program"),
        (lambda: vkd.to_edge(nn.ReLU()), "takes the result of torch.export.export"),
        (lambda: vkd.export(nn.ReLU(), r(2)), "args must be a tuple"),
        (lambda: vkd.export(nn.ReLU(), (r(2),), memory_planning="tight"), "upper_bound, full_dyn"),
        (lambda: vkd.export(nn.Linear(3, 2), (r(2),)), "torch.export could not capture"),
        (lambda: vkd.VulkanPartitioner(targets=["voodoo"]), "no target 'voodoo'.*portable"),
        (lambda: vkd.VulkanPartitioner(precision="fp8"), "precision='fp8' is not available"),
        (lambda: vkd.Target("mine", weights="quad"), "need panels=1"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(vkd.Error, match=message):
        call()


@pytest.mark.software
def test_a_software_driver_unasked_warns_once(saved):
    script = f"import vkdelegate as v; v.load({str(saved)!r}); v.load({str(saved)!r})"
    environment = {name: value for name, value in os.environ.items() if name != "VKD_DEVICE"}
    command = [sys.executable, "-W", "always", "-c", script]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert result.stderr.count("UserWarning: no GPU was found") == 1


@pytest.mark.parametrize("form", [np.asfortranarray, lambda x: x.astype(">f4")])
def test_the_runner_reads_other_forms_of_npy(saved, tmp_path, form):
    x = r(2, 3)
    _, (output,) = run_runner(tmp_path, saved, inputs=[form(x.numpy())])
    assert torch.equal(torch.from_numpy(output), vkd.load(saved)(x))


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 1, "expected 1 inputs (input), got 0"),
        (["--input", __file__], 1, "it is not a .npy file"),
        (["--method", "other"], 1, "no method 'other'; it has forward"),
        (["--frobnicate"], 2, "unexpected argument '--frobnicate'"),
        (["--device"], 2, "--device needs a value"),
    ],
)
def test_the_runners_own_faults(saved, tmp_path, arguments, code, message):
    command = [RUNNER, saved, "--output-dir", tmp_path, *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == code
    assert message in process.stderr
    assert process.stderr.count("\n") == 1
