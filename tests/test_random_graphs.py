"""A quick run of `conformance.graphs`, and planted faults that it must find and shrink."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from conformance.graphs import reference
from conformance.graphs.case import Case, Leaf, Place, Rounding, Step, Verdict
from conformance.graphs.generator import generate
from conformance.graphs.judge import judge
from conformance.graphs.script import reproducer
from conformance.graphs.shrinking import shrink
from conformance.graphs.worker import Worker
from tests.harness import DRIVERS, EACH_TARGET_ONCE, GPU_TARGETS, USUAL
from vkdelegate.backend.ir.operations import Operation

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PLACES = [Place(target, driver, str(DRIVERS[driver])) for driver, target in EACH_TARGET_ONCE]
PORTABLE = Place("portable", USUAL, str(DRIVERS[USUAL]))


def case_of(*codes, rounding=Rounding.NEAREST, **fields):
    """Step n gives `vn`, from 1 on. The input is `x0`."""
    like = lambda n: Leaf(f"x{n}", (3, 5), "torch.float32", -8, 9, 0.25)  # noqa: E731
    steps = tuple(Step(f"v{n}", code, rounding, like(n)) for n, code in enumerate(codes, 1))
    return Case((like(0),), steps, (steps[-1].name,), **fields)


@pytest.mark.parametrize("seed", range(14))
def test_a_random_graph_agrees_with_eager(seed):
    gpus = [place for place in PLACES if (place.label, place.target) in GPU_TARGETS]
    places = dict.fromkeys([PLACES[seed % len(PLACES)], gpus[seed % len(gpus)]])
    case = generate(seed)
    outcome = judge(case, list(places))
    if outcome.verdict is Verdict.NOT_EXPORTABLE:
        outcome = judge(case.at_sizes_of(0), list(places))
    assert outcome.verdict is Verdict.DEVICE, outcome


def test_a_seed_always_gives_the_same_graph_and_the_seeds_cover_the_ground():
    cases = [generate(seed) for seed in range(120)]
    assert cases[:5] == [generate(seed) for seed in range(5)]
    code = " ".join(step.code for case in cases for step in case.steps)
    for word in "linear", " @ ", "conv", "attention", "_norm", "reshape", "gather", "scatter":
        assert word in code
    leaves = [leaf for case in cases for leaf in case.leaves]
    assert len({leaf.dtype for leaf in leaves}) == 9
    assert {leaf.name[0] for leaf in leaves} == set("xmcs")
    assert {0, 1} <= {extent for leaf in leaves for extent in leaf.shape}
    assert {0, 1} <= {min(extent) for case in cases for extent in case.dynamic_sizes}
    options = {"precision", "weights", "activations", "memory_planning", "require_full", "skip_ops"}
    assert {key for case in cases for key in case.options} == options


def test_a_jump_that_rounding_could_cross_is_not_judged():
    assert reference.expected(case_of("x0 * 4", "v1.floor()"))[0].tolerance(0) == 0
    with pytest.raises(reference.Unsuitable, match="rounding"):
        reference.expected(case_of("x0 / 3 * 3", "v1.floor()", rounding=Rounding.LOOSE))


def test_an_input_that_is_written_is_compared_too():
    case = case_of("x0 * m9.shape[0]", "m9.add_(v1)")
    case = replace(case, leaves=(*case.leaves, replace(case.leaves[0], name="m9")))
    output, _, written = reference.expected(case)
    assert written.tensors[0].equal(output.tensors[0])
    assert judge(case, [PORTABLE]).verdict is Verdict.DEVICE


def test_host_operators_and_refusals_are_told_apart():
    on_host = "x0.double().neg().float()"
    assert judge(case_of(on_host), [PORTABLE]).verdict is Verdict.HOST
    strict = case_of(on_host, options={"require_full": True})
    assert judge(strict, [PORTABLE]).verdict is Verdict.REFUSED


def test_a_wrong_operator_is_found_and_shrunk_to_a_script_that_fails(monkeypatch):
    case = case_of("x0 + 1", "v1.flip(0)", "v2.ceil()", "v3 * 2", options={"precision": "fp16"})
    with monkeypatch.context() as planted:
        planted.setitem(Operation.CEIL.value.spellings, torch.float32, "floor({})")
        small = shrink(case, lambda c: judge(c, [PORTABLE]).verdict is Verdict.WRONG, 30)
        assert ([step.code for step in small.steps], small.options) == (["x2.ceil()"], {})
        script = reproducer(small, PORTABLE, judge(small, [PORTABLE]))
        with pytest.raises(AssertionError, match="Mismatched elements"):
            exec(script, {})
    exec(script, {})


def test_a_shader_that_does_not_compile_is_a_fault(monkeypatch):
    monkeypatch.setitem(Operation.CEIL.value.spellings, torch.float32, "no_such_function({})")
    assert judge(case_of("x0.ceil()"), [PORTABLE]).verdict is Verdict.CRASHED


def test_a_worker_survives_a_crash_and_a_hang():
    worker = Worker(patience=600)
    while_traced = "x0 + ({} if torch.compiler.is_exporting() else 1)".format
    try:
        outcome = worker.judge(case_of(while_traced("os.abort()")), [PORTABLE])
        assert (outcome.verdict, outcome.detail) == (
            Verdict.CRASHED,
            "the process ended with SIGABRT",
        )
        assert worker.judge(case_of("x0 + 1"), [PORTABLE]).verdict is Verdict.DEVICE
        worker.patience = 5
        endless = case_of(while_traced("__import__('time').sleep(9999)"))
        assert worker.judge(endless, [PORTABLE]).verdict is Verdict.HUNG
    finally:
        worker.close()


def test_the_command_reports_each_seed(tmp_path):
    flags = ["--seeds", "1:3", "--jobs", "2", "--targets", "portable", "--device", "0"]
    process = subprocess.run(
        [sys.executable, "-m", "conformance.graphs", *flags, "--json", tmp_path / "graphs.json"],
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    graphs = json.loads((tmp_path / "graphs.json").read_text())["graphs"]
    assert [(g["seed"], g["verdict"]) for g in graphs] == [(1, Verdict.DEVICE), (2, Verdict.DEVICE)]
