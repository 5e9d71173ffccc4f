"""`vkdelegate devices`, `doctor`, `export` and `bench`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import OWN_TARGET, Net, assert_close, export, exported, ids, r
from vkdelegate.backend.targets import BUILT_IN
from vkdelegate.integrations.transformers import generate
from vkdelegate.tools import command, probe
from vkdelegate.tools.inspection import contents

SMALL = {
    "hidden_size": 16,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Gives the JSON of a command, or with `fails` its one line of error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = command.main([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        assert status == int(fails), err
        return err.splitlines()[-1] if fails and not out else json.loads(out)

    return run


@pytest.mark.parametrize("name", [tool.__name__.rpartition(".")[2] for tool in command._TOOLS])
def test_each_has_its_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        command.main([name, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: vkdelegate {name}")


def test_devices_lists_each_with_its_target(run, driver):
    (device,) = run("devices")
    assert (device["name"], device["default"]) == (vkd.devices()[0].name, True)
    assert device["target"] == dict(OWN_TARGET)[driver]


def test_the_packaged_probe_has_todays_targets():
    found = contents.read(probe.PROGRAM).targets
    assert found == [target.name for target in BUILT_IN], "run `make probe`"


def test_the_doctor_finds_a_healthy_machine_healthy(run):
    report = run("doctor")
    checks = [each["check"] for each in report["checks"] if each["status"] != "failed"]
    assert report["ok"]
    assert {"loader", "driver", "device 0", "glslang", "export"} <= set(checks)


@pytest.mark.parametrize(
    ("variable", "check", "fix"),
    [
        ("VK_ICD_FILENAMES", "driver", "mesa-vulkan-drivers"),
        ("VKD_GLSLANG", "glslang", "apt install glslang-tools"),
        ("VKD_DEVICE", "VKD_DEVICE", "VKD_DEVICE"),
        ("VKD_TARGET", "device 0", "VKD_TARGET"),
    ],
)
def test_the_doctor_says_how_to_fix_what_it_finds(variable, check, fix, run, monkeypatch):
    monkeypatch.setenv(variable, "/nowhere")
    failed = next(c for c in run("doctor", fails=True)["checks"] if c["status"] == "failed")
    assert failed["check"] == check
    assert fix in failed["fix"]


def test_the_probe_notices_a_wrong_result():
    wrong = export(nn.Sequential(nn.Linear(16, 8), nn.Softmax(1)), (r(4, 16),))
    with pytest.raises(vkd.Error, match="is off by"):
        probe.check(0, wrong)


def test_running_commands_need_no_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('gone', name='torch')")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}

    def run(*arguments):
        words = [sys.executable, "-m", "vkdelegate", *arguments]
        return subprocess.run(words, env=environment, capture_output=True, text=True)

    for arguments in (
        ["devices"],
        ["bench", probe.PROGRAM, "--runs=1"],
        ["inspect", probe.PROGRAM],
    ):
        assert run(*arguments).returncode == 0
    assert "install vkdelegate's 'transformers' extra" in run("export", "some/model").stderr


def test_a_pt2_file_is_exported_and_timed_beside_eager(run, tmp_path):
    model = Net(lambda s, x: s.layer(x).tanh(), layer=nn.Linear(4, 4))
    torch.export.save(exported(model, (r(3, 4),), ({0: Dim("n")},)), tmp_path / "my model.pt2")
    assert run("export", "my model.pt2", "--target", "portable")["output"] == "my model.vkd"
    x = r(9, 4)
    assert_close(vkd.load("my model.vkd")(x), model(x).detach())
    options = ["export", "my model.pt2", "--target=portable", "--skip-op=aten.tanh", "-o", "b.vkd"]
    assert run(*options)["host_ops"] == ["aten.tanh.default"]
    assert "harness.py" in run(*options, "--require-full", fails=True)

    np.save("x.npy", x.numpy())
    times = run("bench", "my model.vkd", "--input", "x.npy", "--runs", 4)
    assert (times["runs"], times["eager"]) == (4, None)
    assert 0 < times["min_ms"] <= times["median_ms"] <= times["max_ms"]
    assert run("bench", "my model.pt2", "--seconds", 0)["eager"]["median_ms"] > 0


def test_timing_starts_each_call_from_the_exported_state(run):
    def forward(s, x):
        return s.cache.index_copy_(0, s.length.add_(1) - 1, x).sum()

    model = Net(forward, cache=r(2, 3), length=torch.zeros(1, dtype=torch.int64))
    torch.export.save(exported(model, (r(1, 3),)), "m.pt2")
    assert run("bench", "m.pt2", "--runs=5", "--target=portable")["eager"]["runs"] == 5
    assert run("profile", "m.pt2", "--no-ceilings", "--target=portable")["dispatches"]


def test_a_text_encoder_takes_every_length_and_batch(run):
    config = transformers.BertConfig(vocab_size=50, **SMALL)
    model = transformers.BertForSequenceClassification(config).eval()
    model.save_pretrained("bert")
    run("export", "bert", "--max-length=20", "--max-batch=3", "--target=portable")
    module = vkd.load("bert.vkd")
    for size in ((1, 1), (3, 20)):
        words, mask = ids(50, *size), torch.ones(size, dtype=torch.int64)
        assert_close(module(words, attention_mask=mask).logits, model(words).logits.detach())


def save_sentence_model(pooling, *later):
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **SMALL)).eval()
    model.save_pretrained("bert")
    steps = [{"type": f"models.{x}", "path": x} for x in ("Transformer", "Pooling", *later)]
    Path("bert/modules.json").write_text(json.dumps(steps))
    Path("bert/Pooling").mkdir()
    Path("bert/Pooling/config.json").write_text(json.dumps(pooling))
    return model.requires_grad_(False)


def test_a_sentence_model_embeds_with_each_kind_of_pooling_and_padding(run):
    modes = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]
    model = save_sentence_model({"pooling_mode": modes}, "Dense", "Normalize")
    weight = r(5, 6 * SMALL["hidden_size"]) / 20
    dense = {"in_features": weight.shape[1], "out_features": 5, "bias": False}
    dense["activation_function"] = "torch.nn.modules.activation.Tanh"
    Path("bert/Dense").mkdir()
    Path("bert/Dense/config.json").write_text(json.dumps(dense))
    save_file({"linear.weight": weight}, "bert/Dense/model.safetensors")
    run("export", "bert", "--max-length=9", "--max-batch=2", "--target=portable", "--require-full")
    words, mask = ids(50, 2, 5), torch.tensor([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1]])
    module, states = vkd.load("bert.vkd"), model(words, mask).last_hidden_state
    x, rising = states[mask.bool()].view(2, 3, -1), torch.tensor([1.0, 2, 3]) / 6
    pooled = torch.cat([x[:, -1], x[:, 0], x.amax(1), x.mean(1), x.sum(1) / 3**0.5, rising @ x], 1)
    expected = torch.nn.functional.normalize((pooled @ weight.T).tanh())
    assert_close(module.methods["embed"](words, mask), expected)
    assert_close(module(words, mask).last_hidden_state, states)


def test_a_sentence_model_with_an_unknown_step_keeps_its_plain_pass(run, capsys):
    save_sentence_model({"pooling_mode_cls_token": True}, "LayerNorm")
    assert command.main(["export", "bert", "--max-length=9", "--target=portable"]) == 0
    assert "embeddings: its steps are Transformer, Pooling, LayerNorm" in capsys.readouterr().err
    assert list(vkd.load("bert.vkd").methods) == ["forward"]


def test_a_pt2_file_of_a_transformers_model_opens_in_a_new_process(tmp_path):
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **SMALL)).eval()
    inputs = {"attention_mask": torch.ones(1, 5, dtype=torch.int64), "input_ids": ids(50, 1, 5)}
    torch.export.save(torch.export.export(model, (), inputs), tmp_path / "m.pt2")
    words = [sys.executable, "-m", "vkdelegate", "compare", tmp_path / "m.pt2", "--target=portable"]
    process = subprocess.run(words, capture_output=True, text=True)
    assert process.stdout.endswith("all outputs agree with eager\n"), process.stderr


def test_an_image_model_takes_its_own_size(run):
    model = transformers.ViTModel(
        transformers.ViTConfig(image_size=8, patch_size=4, **SMALL)
    ).eval()
    model.save_pretrained("vit")
    run("export", "vit", "--target=portable")
    x = r(1, 3, 8, 8)
    assert_close(vkd.load("vit.vkd")(x)[0], model(x)[0].detach())


def test_a_language_model_gets_its_cache(run):
    config = transformers.GPT2Config(vocab_size=30, n_embd=8, n_layer=1, n_head=2, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained("gpt")
    run("export", "gpt", "--max-length=8", "--target=portable")
    expected = model(torch.tensor([[1, 2]])).logits[0, -1].argmax()
    assert list(generate(vkd.load("gpt.vkd"), [1, 2], 1)) == [expected]


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ("export missing.pt2", "there is no file missing.pt2"),
        ("export damaged.pt2", "cannot read damaged.pt2 as a file from torch.export.save"),
        ("export weights.pth", "neither a .vkd file nor a .pt2 file"),
        ("export saved.vkd -o other.vkd", "has no PyTorch model in it"),
        ("export damaged.pt2 -o damaged.pt2", "is the model itself"),
        ("export damaged.pt2 -o no/such.vkd", "cannot write no/such.vkd"),
        ("export damaged.pt2 --max-length 5", "--max-length does not apply"),
        ("export empty", "cannot load the model 'empty'"),
        ("profile saved.vkd --trace saved.vkd", "is the model itself"),
        ("bench saved.vkd --weights int8", "--weights does not apply"),
        ("bench saved.vkd --method other", "no method 'other'"),
        ("compare saved.vkd", "has no PyTorch model in it"),
    ],
)
def test_a_bad_command_line_names_its_fault(arguments, fault, run, tmp_path):
    (tmp_path / "damaged.pt2").write_bytes(b"PK nothing")
    (tmp_path / "saved.vkd").write_bytes(probe.PROGRAM.read_bytes())
    (tmp_path / "empty").mkdir()
    assert fault in run(*arguments.split(), fails=True)
    assert (tmp_path / "damaged.pt2").read_bytes() == b"PK nothing"
