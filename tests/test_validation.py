"""The debugging switches find planted faults, which software drivers survive."""

import os
from dataclasses import replace

import pytest
from torch import nn

import vkdelegate as vkd
from tests.harness import DRIVER_FOR, DRIVERS, assert_close, export, load, r, run_runner
from tests.program_files import Unpacked, decompressed, integer
from vkdelegate.backend.kernels.printer import Printer
from vkdelegate.backend.targets import MATRICES, MatrixBlock, Tile

pytestmark = pytest.mark.software

TARGETS = {
    name: (name, DRIVER_FOR[name])
    for name in ("desktop", "mobile", "portable", "lavapipe22")
    if name in DRIVER_FOR
}
if "lavapipe26" in DRIVERS:
    small = MatrixBlock(16, 32, 32, Tile(8, 16), 8, 8)
    TARGETS["matrices"] = replace(MATRICES, matrices=(small,)), "lavapipe26"


def two_dispatches():
    return nn.Sequential(nn.Linear(40, 36), nn.Softmax(0)), r(9, 40)


def run(folder, program, x, **environment):
    (folder / "m.vkd").write_bytes(bytes(program))
    return run_runner(folder, folder / "m.vkd", inputs=[x.numpy()], **environment)[0]


def test_a_missing_barrier_is_reported_with_no_other_variable_set(tmp_path):
    assert not [name for name in os.environ if name.startswith("VK_KHRONOS_VALIDATION")]
    model, x = two_dispatches()
    program = Unpacked(bytes(export(model, (x,))))
    assert run(tmp_path, program, x, VKD_VALIDATE="1").returncode == 0
    # The runtime then sees no reason to wait for the first dispatch.
    for operand in program.dispatches[0].operands:
        operand.written = False
    process = run(tmp_path, program, x, VKD_VALIDATE="1")
    assert process.returncode != 0
    assert "READ_AFTER_WRITE" in process.stderr


def test_a_missing_layer_is_an_error(tmp_path):
    model, x = two_dispatches()
    process = run(tmp_path, export(model, (x,)), x, VK_LAYER_PATH=str(tmp_path))
    assert "VKD_VALIDATE needs VK_LAYER_KHRONOS_validation" in process.stderr


@pytest.mark.parametrize(("target", "driver"), TARGETS.values(), ids=TARGETS)
def test_a_load_or_a_store_beyond_its_binding_fails_the_call(monkeypatch, target, driver):
    monkeypatch.setenv("VKD_CHECK_BOUNDS", "1")
    model, x = two_dispatches()
    sound = bytes(export(model, (x,), targets=[target], precision="fp16"))
    assert (b"SPV_KHR_cooperative_matrix" in decompressed(sound)) == (not isinstance(target, str))
    name = getattr(target, "name", target)
    assert_close(load(sound, driver, name)(x), model(x).detach(), tolerance=5e-3)
    for written in (False, True):
        program = Unpacked(sound)
        operands = program.dispatches[0].operands
        operand = next(
            o
            for o in operands
            if o.written == written
            and program.delegate.scalars[o.nbytes].integer in (9 * 40 * 4, 9 * 36 * 4)
        )
        nbytes = program.delegate.scalars[operand.nbytes].integer
        operand.nbytes = integer(program.delegate, nbytes - 16)
        with pytest.raises(vkd.Error, match="a shader"):
            load(bytes(program), driver, name)(x)


def test_a_stray_load_is_found_even_where_its_value_is_discarded(monkeypatch):
    monkeypatch.setattr(Printer, "_clamp", lambda _, ref, extent: ref)
    model, x = nn.ZeroPad1d((0, 9)), r(8)
    assert_close(load(export(model, (x,)))(x), model(x))
    monkeypatch.setenv("VKD_CHECK_BOUNDS", "1")
    with pytest.raises(vkd.Error, match="a shader"):
        load(export(model, (x,)))(x)


def test_a_stray_load_while_prepacking_fails_the_load(monkeypatch):
    monkeypatch.setenv("VKD_CHECK_BOUNDS", "1")
    model, x = two_dispatches()
    program = Unpacked(bytes(export(model, (x,))))
    (prepack,) = [p for each in program.delegate.variants[0].residents for p in each.prepacks]
    source = next(operand for operand in prepack.operands if not operand.written)
    source.nbytes = integer(program.delegate, 16)
    with pytest.raises(vkd.LoadError, match="a shader"):
        load(bytes(program))
