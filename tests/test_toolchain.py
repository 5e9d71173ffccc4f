"""glslang, its cache, the progress bar, and that the validation layer is really listening."""

import os
import pty
import shutil
import subprocess
import sys
import termios
from pathlib import Path

import pytest
import torch
from torch import nn

import vkdelegate as vkd
from tests.harness import EVERY_TARGET, check, export, load, r
from tests.program_files import Unpacked
from vkdelegate.backend.emit.glslang import Glslang
from vkdelegate.backend.emit.pruning import without_unused_functions
from vkdelegate.tools.inspection import contents

SHADER = "#version 450\nvoid main() {}\n"


@pytest.fixture
def wrapped(tmp_path, monkeypatch):
    """Puts a script with the given lines in front of glslang, and starts with an empty cache."""

    def wrap(lines):
        script = tmp_path / "glslang"
        script.write_text(f'#!/bin/sh\n{lines}\nexec "{Glslang().program}" "$@"\n')
        script.chmod(0o755)
        monkeypatch.setenv("VKD_GLSLANG", str(script))
        monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path / "cache"))

    return wrap


def test_a_missing_glslang_says_how_to_get_it(monkeypatch):
    monkeypatch.delenv("VKD_GLSLANG", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(vkd.ExportError, match="apt install glslang-tools"):
        export(nn.ReLU(), (r(2),))


def test_an_error_shows_the_failing_line():
    with pytest.raises(vkd.ExportError, match=r"undeclared identifier\n  line 3: x = 1;"):
        Glslang().compile("#version 450\nvoid main() {\n  x = 1;\n}\n")


def test_only_functions_that_main_cannot_reach_are_pruned():
    kept = [
        "#version 450\n#define TWICE(x) by_macro(x)\n",
        "float leaf(float x) { return x; }\n",
        "int leaf(int x) { return x; }\n",
        "float by_macro(float x) {\n  if (x > 0.0) {\n\n  }\n  return leaf(x);\n}\n",
        "\nvoid main() { TWICE(1.0); }\n",
    ]
    unused = "float lone(float x) { return x; }\nfloat dead(float x) {\n  return lone(x);\n}\n"
    source = "".join([*kept[:2], unused, *kept[2:]])
    assert without_unused_functions(source) == "".join(kept)


def test_pruning_shortens_real_shaders_and_changes_no_code():
    def model(x, n):
        return (x.sin() @ x.t()).softmax(1).pow(x[0, 0]), n // (n + 3)

    program = export(model, (r(4, 8), torch.arange(4)), targets=["lavapipe22", "desktop"])
    sources = contents.read(bytes(program)).shaders
    pruned = list(map(without_unused_functions, sources))
    assert sum(map(len, pruned)) < 0.7 * sum(map(len, sources))
    glslang = Glslang()
    glslang._library = None  # or it would be given the pruned source both times
    assert [glslang._run(each) for each in pruned[:4]] == [glslang._run(s) for s in sources[:4]]


def test_the_cache_spares_glslang_and_damage_only_costs_time(wrapped, tmp_path):
    log = tmp_path / "log"
    wrapped(f'[ "$1" = --version ] || echo >> "{log}"')
    code = Glslang().compile(SHADER)
    assert (Glslang().compile(SHADER), log.read_text()) == (code, "\n")
    (entry,) = (tmp_path / "cache/spirv").iterdir()
    entry.write_bytes(entry.read_bytes()[:-4])
    assert (Glslang().compile(SHADER), log.read_text()) == (code, "\n\n")


def test_targets_that_an_old_glslang_cannot_compile_are_left_out(wrapped):
    wrapped("[ -f shader.comp ] && sed -i s/GL_EXT_buffer_reference/GL_EXT_unknown/ shader.comp")
    with pytest.warns(UserWarning, match="'lavapipe26' is left out.*extension not supported"):
        program = export(nn.ReLU(), (r(2),), targets=None)
    with pytest.raises(
        vkd.LoadError, match=r"it has lavapipe22, swiftshader, adreno6, .*, portable"
    ):
        vkd.load(program, target="lavapipe26")


@pytest.mark.software
def test_the_systems_glslang_compiles_every_target(monkeypatch):
    monkeypatch.setenv("VKD_GLSLANG", shutil.which("glslangValidator"))
    check(nn.Sequential(nn.Linear(5, 8), nn.GELU(), nn.Softmax(1)), (r(3, 5),), on=EVERY_TARGET)


EXPORT = """
import sys, torch, vkdelegate
torch.manual_seed(0)
model = torch.nn.TransformerEncoderLayer(8, 2, 16).eval()
length = {0: torch.export.Dim("length", min=2, max=16)}
inputs = (torch.randn(5, 2, 8),)
vkdelegate.export(model, inputs, dynamic_shapes=(length,)).save(sys.argv[1])
"""


def test_exports_are_reproducible_and_show_progress_on_a_terminal_only(tmp_path):
    ours, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    os.set_blocking(ours, False)
    environment = {**os.environ, "VKD_CACHE_DIR": str(tmp_path / "cache")}
    for seed, stderr in enumerate([terminal, subprocess.PIPE]):
        command = [sys.executable, "-c", EXPORT, tmp_path / f"{seed}.vkd"]
        environment["PYTHONHASHSEED"] = str(seed)
        result = subprocess.run(command, env=environment, stderr=stderr, check=True)
    assert b"lowering for targets" in os.read(ours, 1 << 16)
    assert result.stderr == b""
    assert (tmp_path / "0.vkd").read_bytes() == (tmp_path / "1.vkd").read_bytes()


@pytest.mark.software
def test_the_validation_layer_reports_a_missing_barrier(driver, validation_messages):
    file = Unpacked(bytes(export(lambda x: x.softmax(0).softmax(1), (r(4, 4),))))
    for dispatch in (each for variant in file.delegate.variants for each in variant.dispatches):
        for operand in dispatch.operands:
            operand.written = False
    load(bytes(file), driver)(torch.ones(4, 4))
    assert any("hazard" in message.lower() for message in validation_messages)
    validation_messages.clear()


def test_the_shim_gives_the_programs_code_and_its_log(monkeypatch, tmp_path):
    monkeypatch.setenv("VKD_GLSLANG", str(Path(__file__).parent.parent / ".drivers/bin/glslang"))
    monkeypatch.setenv("VKD_CACHE_DIR", str(tmp_path))
    glslang = Glslang()
    library, glslang._library = glslang._library, None
    assert library.version in glslang.version
    assert library.compile(SHADER, 1) == glslang._run(SHADER)
    is_taken, log = library.run("#version 450\nvoid main() { x = 1; }", 1)
    assert (is_taken, b"undeclared identifier" in log) == (False, True)


def test_one_message_names_all_that_a_build_lacks(tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY"]
    hidden.append("-DCMAKE_IGNORE_PATH=/usr/include")
    command = ["cmake", "-S", Path(__file__).parent.parent, "-B", tmp_path, *hidden]
    errors = subprocess.run(command, capture_output=True, text=True).stderr
    assert errors.count("CMake Error") == 1
    for package in ("libflatbuffers-dev", "libvulkan-dev", "libzstd-dev", "libpcre2-dev"):
        assert package in errors
