"""`vkdelegate inspect`, and its page in a real browser."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import Net, export, exported, r
from tests.program_files import Unpacked
from vkdelegate.tools.command import main
from vkdelegate.tools.inspection import contents
from vkdelegate.tools.inspection.text import size

HOSTILE = "</title><script>document.title='x'</script><img src=x>&amp;\x1b[2J"
V1 = Path(__file__).parent / "formats/v1.vkd"


def layers(s, x):
    hidden = s.second(s.first(x).relu().softmax(1)).tanh()
    return s.total.add_(hidden.cumsum(0).sum(0)) * 2


def model():
    return Net(layers, first=nn.Linear(8, 64), second=nn.Linear(64, 16), total=r(16))


@pytest.mark.parametrize("memory_planning", ["upper_bound", "full_dynamic"])
def test_it_shows_what_runs_and_a_plan_without_overlaps(memory_planning):
    shapes = ({0: Dim("rows", min=1, max=50)},)
    program = export(model(), (r(5, 8),), shapes, memory_planning, skip_ops=["aten.tanh"])
    found = contents.read(bytes(program))
    (method,) = found.methods
    (plan,) = method.plans
    assert (found.arena_bytes, found.state_bytes) == (program.arena_bytes, 64)
    assert str(method.inputs[0]) == "float32 [1..50, 8]"
    assert [stage.kind for stage in plan.stages] == ["partition", "host", "partition"]
    assert "aten.tanh.default: it is in skip_ops (harness.py:" in plan.stages[1].label

    kernels = [kernel for stage in plan.stages for kernel in stage.kernels]
    ran = vkd.load(program).profile(r(50, 8))
    assert [(k.label, k.operations) for k in kernels] == [(d.label, d.operations) for d in ran]
    fused = [name.split(".")[1] for kernel in kernels for name in kernel.operators]
    assert {"linear", "relu", "softmax", "cumsum", "sum", "add", "mul"} <= set(fused)
    assert all("void main()" in found.shaders[kernel.shader] for kernel in kernels)

    by_kind = {kind: [x.nbytes for x in plan.lifetimes if x.kind == kind] for kind in KINDS}
    assert by_kind["input"] == [50 * 8 * 4]
    assert by_kind["tensor"][:2] == [50 * 16 * 4] * 2
    assert (by_kind["output"], by_kind["state"]) == ([64], [64])
    assert 50 * 64 * 4 in by_kind["scratch"]
    for a, b in itertools.combinations(plan.lifetimes, 2):
        assert not a.span.overlaps(b.span) or a.last <= b.first or b.last <= a.first


KINDS = ("input", "output", "tensor", "scratch", "state")


def test_scratch_is_shown_by_its_labels(tmp_path, capsys):
    file = Unpacked(bytes(export(model(), (r(5, 8),))))
    (call,) = file.actions("Call")
    assert len(call.scratchLabels) == 1
    call.scratchLabels = [HOSTILE]
    (tmp_path / "m.vkd").write_bytes(bytes(file))
    (plan,) = contents.read(bytes(file)).methods[0].plans
    (block,) = plan.stages[0].scratch
    inside = [x for x in plan.lifetimes if x.block == HOSTILE]
    assert 5 * 64 * 4 in [x.nbytes for x in inside if x.kind == "scratch"]
    for x in inside:
        assert block.offset <= x.offset <= block.offset + block.nbytes - x.nbytes

    assert main(["inspect", str(tmp_path / "m.vkd"), "--html", str(tmp_path / "m.html")]) == 0
    shown = HOSTILE.replace("\x1b", "?")
    assert f"    scratch '{shown}': {size(block.nbytes)}" in capsys.readouterr().out.splitlines()
    page = (tmp_path / "m.html").read_text()
    assert "Scratch <code>&lt;/title&gt;" in page
    assert "<title>scratch in &#39;&lt;/title&gt;" in page
    assert "<script>" not in page


def test_a_file_without_notes_and_with_control_flow(tmp_path, capsys):
    assert main(["inspect", str(V1), "--html", str(tmp_path / "v1.html")]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert {"method accumulate", "  while", "  if", "  else"} <= set(lines)
    assert "not in this file" in (tmp_path / "v1.html").read_text()
    assert main(["inspect", str(V1), "--json", "--target=portable"]) == 0
    assert len(json.loads(capsys.readouterr().out)["methods"][0]["plans"]) == 1


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: b"words" * 20, "not a .vkd file"),
        (lambda data: data[:-1], "damaged"),
        (lambda data: data[:99] + b"?" + data[100:], "checksum"),
        (lambda data: data[:8] + b"\x63" + data[9:], "format 99"),
    ],
)
def test_a_bad_file_says_why(damage, fault, tmp_path, capsys):
    (tmp_path / "bad.vkd").write_bytes(damage(V1.read_bytes()))
    assert main(["inspect", str(tmp_path / "bad.vkd")]) == 1
    assert fault in capsys.readouterr().err


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync disable-dev-shm-usage window-size=1200,900"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path / 'profile'}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    service = webdriver.ChromeService(shutil.which("chromedriver"), env=environment)
    with webdriver.Chrome(options, service) as opened:
        yield opened


def test_the_page_works_in_a_browser_and_names_stay_text(browser, tmp_path, capsys):
    program = exported(model(), (r(5, 8),))
    for node in program.graph.nodes:
        node.meta["stack_trace"] = 'File "<b onclick=x>.py", line 7\n'
    targets = [vkd.Target(HOSTILE.replace("x", "y")), "portable"]
    edge = vkd.to_edge({HOSTILE: program}).to_backend(vkd.VulkanPartitioner(targets=targets))
    edge.to_program().save(tmp_path / "<i>.vkd")
    assert main(["inspect", str(tmp_path / "<i>.vkd"), "--html", str(tmp_path / "page.html")]) == 0
    assert "\x1b" not in capsys.readouterr().out

    browser.get((tmp_path / "page.html").as_uri())

    def find(selector):
        return browser.find_elements(By.CSS_SELECTOR, selector)

    assert browser.title == "<i>.vkd · vkdelegate"
    assert find(".method")[0].get_attribute("textContent") == HOSTILE
    assert not find("script, img, i, [onclick], [src], link:not([href^=data])")
    assert find(".kernels code")[0].text == "aten.linear.default at <b onclick=x>.py:7"

    scratch, given = find("rect.scratch")[0], find("rect.input")[0]
    assert min(scratch.size.values()) > 5
    assert scratch.value_of_css_property("fill") != given.value_of_css_property("fill")
    scratch.click()
    (row,) = find("tr:target")
    assert not any(source.is_displayed() for source in find("pre"))
    row.find_element(By.TAG_NAME, "a").click()
    assert "void main()" in find("pre:target")[0].text
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
