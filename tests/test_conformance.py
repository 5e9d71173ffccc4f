"""A fixed sample of what `make conformance` and `make models` run, and the tools themselves."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from conformance import comparison, judge, models
from conformance.samples import Sample, samples_of
from scripts import operators_page
from tests.harness import DRIVERS, OWN_TARGET, t
from vkdelegate.backend.kernels import glsl
from vkdelegate.backend.ops import REGISTRY

ROOT = Path(__file__).parent.parent


def sweep(results, *arguments, prelude="", driver=OWN_TARGET[-1][0]):
    code = f"{prelude}\nfrom conformance.__main__ import main\nmain()"
    command = [sys.executable, "-c", code, *arguments, "--results", results, "--jobs", "1"]
    environment = {**os.environ, "VK_ICD_FILENAMES": str(DRIVERS[driver]), "VKD_VALIDATE": "0"}
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    return process, [json.loads(line) for line in results.read_text().splitlines() if line]


@pytest.mark.parametrize(("dtype", "patterns"), [("float32", ["[a-e]*"]), ("int64", ["[s-t]*"])])
def test_a_fixed_sample_of_op_db_is_right(tmp_path, dtype, patterns):
    process, outcomes = sweep(tmp_path / "log", *patterns, "--dtypes", dtype, "--samples", "1")
    assert process.returncode == 0, process.stdout + process.stderr
    assert sum(each["verdict"] == "device" for each in outcomes) > 0.6 * len(outcomes) > 30


SABOTAGE = """
import os, torch
from vkdelegate.backend.ops.registry import aten, pointwise
pointwise(aten.sin, lambda x: x)
pointwise(aten.cos, lambda x: os.abort())
"""


def test_the_sweep_finds_faults_survives_a_crash_and_resumes(tmp_path):
    arguments = ["sin", "cos", "tan", "linalg.eig", "--dtypes", "float32", "--samples", "1"]
    process, outcomes = sweep(tmp_path / "log", *arguments, prelude=SABOTAGE)
    verdicts = {each["operator"]: each["verdict"] for each in outcomes}
    assert verdicts == {"sin": "wrong", "cos": "crashed", "tan": "device", "linalg.eig": "host"}
    assert process.returncode == 1
    process, outcomes = sweep(
        tmp_path / "log", *arguments, "--again", "wrong", "--again", "crashed"
    )
    assert [each["verdict"] for each in outcomes[4:]] == ["device", "device"]
    assert process.returncode == 0


def verdict_on(operator, dtype="float32", number=0):
    sample = samples_of(operator, dtype)[number]
    (outcome,) = judge.judge([sample], judge.Setting("portable", dynamic=False))
    return outcome.verdict


def test_a_shader_that_does_not_compile_is_a_fault_and_a_known_limit_is_none(monkeypatch):
    assert verdict_on("sin") == "device"
    assert verdict_on("to_sparse") == "refused"
    spelling = glsl.spelling
    monkeypatch.setattr(glsl, "spelling", lambda op: spelling(op).replace("f32_sin", "missing"))
    assert verdict_on("sin") == "crashed"


@pytest.mark.parametrize(
    ("pytorchs_run", "verdict"),
    [(lambda _: 1 / 0, "wrong"), (torch.tan, "wrong"), (torch.cos, "unexportable")],
    ids=["raises", "is wrong in another way", "is wrong in the same way"],
)
def test_only_the_same_result_from_pytorchs_export_excuses_a_wrong_one(
    pytorchs_run, verdict, monkeypatch
):
    monkeypatch.setitem(REGISTRY, torch.ops.aten.sin.default, REGISTRY[torch.ops.aten.cos.default])
    monkeypatch.setattr(torch.export.ExportedProgram, "module", planted_for_the_judge(pytorchs_run))
    assert verdict_on("sin") == verdict


def planted_for_the_judge(function):
    """PyTorch's functionalization asks for the module too, and gets the real one."""
    real = torch.export.ExportedProgram.module

    def module(program, **options):
        if sys._getframe(1).f_globals["__name__"] != judge.__name__:
            return real(program, **options)
        return lambda tensors: [[function(*tensors)]]

    return module


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_a_wrong_result_is_found_in_a_small_dtype(dtype, monkeypatch):
    assert verdict_on("abs", dtype) == "device"
    monkeypatch.setitem(REGISTRY, torch.ops.aten.abs.default, REGISTRY[torch.ops.aten.neg.default])
    assert verdict_on("abs", dtype) == "wrong"


def test_any_order_of_ties_is_valid_but_nothing_else():
    sample = Sample("topk", 0, (t([1.0, 5, 5, 0]), 2), {})
    want = [t([5.0, 5]), t([1, 2])]
    assert comparison.fault(sample, [want[0], t([2, 1])], want) is None
    assert "twice" in comparison.fault(sample, [want[0], t([1, 1])], want)
    assert comparison.fault(sample, [t([5.0, 1]), t([1, 0])], want)
    assert comparison.fault(sample, [want[0], want[1].to(torch.int32)], want)


@pytest.mark.parametrize("name", ["qwen3", "swin", "wavlm", "mamba2", "t5"])
def test_an_architecture_of_each_kind(name, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "")  # so that it is put back
    driver, target = OWN_TARGET[-1]
    assert models.errors_of(name, [driver], [target])[0] < 1e-4


def test_the_page_of_operators_is_current():
    page = operators_page.page()
    assert (ROOT / "docs/operators.md").read_text() == page, "run `make operators`"
    assert int(re.search(r"(\d+) of the 193 overloads", page)[1]) >= 165
