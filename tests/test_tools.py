"""Profiling, tuning, target files and the pipeline cache."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import Net, assert_close, export, r
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.targets import BUILT_IN, Tile
from vkdelegate.backend.targets.files import load_target, save_target
from vkdelegate.tools.command import main
from vkdelegate.tools.tuning.search import _fewest


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 24)

    def forward(self, x):
        y = self.layer(x)
        return y.softmax(1)


def test_a_profile_names_each_dispatch_and_leaves_later_calls_alone(driver):
    model, x = Layers(), r(10, 16)
    module = vkd.load(export(model, (x,)))
    product, softmax = module.profile(x)
    line = Layers.forward.__code__.co_firstlineno
    assert product.label == f"aten.linear.default at test_tools.py:{line + 1}"
    assert softmax.label == f"aten.softmax.int at test_tools.py:{line + 2}"
    assert (product.operations, softmax.nbytes) == (2 * 10 * 16 * 24, 2 * 10 * 24 * 4)
    assert min(product.seconds, softmax.seconds) > 0
    assert_close(module(x), model(x).detach())


def test_the_profile_command(tmp_path, capsys):
    path = str(tmp_path / "model.vkd")
    export(Layers(), (r(10, 16),), ({0: Dim("n", max=20)},)).save(path)
    assert main(["profile", path]) == 1
    assert "give the inputs with --input" in capsys.readouterr().err
    assert main(["profile", path, "--input", path]) == 1
    assert "no .npy file" in capsys.readouterr().err

    np.save(tmp_path / "x.npy", r(7, 16).numpy())
    arguments = ["profile", path, "--input", str(tmp_path / "x.npy"), "--runs", "1"]
    assert main([*arguments, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["dispatches"][0]["operations"] == 2 * 7 * 16 * 24
    assert min(report["ceilings"].values()) > 1e7
    command = [Path(sys.executable).parent / "vkdelegate", *arguments, "--no-ceilings"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(word in table for word in ("GFLOP/s", "aten.softmax.int", "in all"))


def test_a_trace_has_each_dispatch_end_to_end(tmp_path, capsys):
    path, trace = str(tmp_path / "model.vkd"), tmp_path / "trace.json"
    export(Layers(), (r(10, 16),)).save(path)
    assert main(["profile", path, "--trace", str(trace), "--no-ceilings", "--json"]) == 0
    times = json.loads(capsys.readouterr().out)["dispatches"]
    events = json.loads(trace.read_text())["traceEvents"]
    first, second = (event for event in events if event["ph"] == "X")
    assert [first["name"], second["name"]] == ["aten.linear.default", "aten.softmax.int"]
    assert (first["ts"], second["ts"]) == (0, first["dur"])
    assert second["dur"] == pytest.approx(times[1]["seconds"] * 1e6, abs=1e-3)
    assert first["args"]["source"] == times[0]["label"].rpartition(" ")[2]


def test_tune_keeps_few_tiles_and_never_a_useless_one():
    best, small, slow = Tile(4, 16, 1.0), Tile(1, 8, 0.8), Tile(8, 32, 0.9)
    assert set(_fewest([slow, small, best], lanes=8)) == {best, small}


def test_tune_writes_a_target_that_the_device_picks(tmp_path):
    path = tmp_path / "my gpu.json"
    assert (
        main(["tune", "-o", str(path), "--name", "mine", "--candidates", "2", "--runs", "1"]) == 0
    )
    model, x = Layers(), r(10, 16)
    module = vkd.load(export(model, (x,), targets=["portable", str(path)]))
    assert module.target == "mine"
    assert_close(module(x), model(x).detach())


def test_tune_refuses_candidates_whose_result_is_wrong(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(Operation.ADD.value.spellings, torch.float32, "{} - {}")
    assert main(["tune", "-o", str(tmp_path / "t.json"), "--candidates", "1"]) == 1
    assert "its result is wrong" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", BUILT_IN, ids=lambda target: target.name)
def test_a_target_survives_its_file(target, tmp_path):
    save_target(target, tmp_path / "t.json")
    assert load_target(tmp_path / "t.json") == target


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{"name": "a",', "line 1"),
        ("[]", "the target cannot be"),
        ("{}", "incomplete"),
        ('{"name": "a", "lane": 4}', "no field 'lane'"),
        ('{"name": "a", "winograd_cost": NaN}', "'winograd_cost' cannot be NaN"),
        ('{"name": "a", "lanes": "4"}', "'lanes' cannot be"),
        ('{"name": "a", "suits": {"vendorID": [1]}}', "'vendorID' cannot be"),
        ('{"name": "a", "tiles": [{"rows": 1, "columns": 3}]}', "multiple of 4"),
    ],
)
def test_a_bad_target_file_says_why(text, fault, tmp_path):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(vkd.ExportError, match=fault):
        vkd.VulkanPartitioner(targets=tmp_path / "t.json")


def test_the_pipeline_cache_is_kept_and_a_bad_one_only_costs_time(driver, tmp_path, monkeypatch):
    x = r(9)
    program = export(Net(lambda _, x: x.cumsum(0).sort().values), (x,))
    monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path))

    def run():
        assert_close(vkd.load(program)(x), x.cumsum(0).sort().values)

    run()
    (entry,) = (tmp_path / "pipelines").iterdir()
    written = entry.stat().st_ino
    run()
    assert entry.stat().st_ino == written
    for damaged in (b"", entry.read_bytes()[:-1], entry.read_bytes()[:8] + bytes(64)):
        entry.write_bytes(damaged)
        run()
        assert entry.read_bytes() != damaged
    monkeypatch.setenv("VKD_CACHE_DIR", str(entry))  # no folder can be made there
    run()
