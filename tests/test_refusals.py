"""Models and uses that cannot work get an error that names the cause."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import Net, assert_close, export, exported, load, r


@pytest.fixture(scope="module")
def program():
    return export(lambda x: x.add_(1) * 2, (r(2, 4, 3),))


def test_a_file_object_is_saved_to_and_loaded_from(program, tmp_path):
    memory = io.BytesIO()
    program.save(memory)
    assert memory.getvalue() == bytes(program)
    with (tmp_path / "both").open("w+b") as file:
        file.write(b"header")
        program.save(file)
        file.seek(6)
        module = load(file)
    x = r(2, 4, 3)
    assert_close(module(x.clone()), (x + 1) * 2)


def test_a_file_object_of_the_wrong_kind(program, tmp_path):
    for wrong in (io.StringIO(), None, 3):
        for use in (program.save, load):
            with pytest.raises(vkd.Error, match="binary file object, not a"):
                use(wrong)
    with (tmp_path / "m.vkd").open("wb") as file, pytest.raises(vkd.Error, match="cannot read"):
        load(file)
    with pytest.raises(vkd.Error, match=r"cannot write to the file object: .*closed"):
        program.save(file)


def test_a_module_cannot_be_pickled_but_its_program_can(program):
    module = load(pickle.loads(pickle.dumps(program)))
    for what in (module, module.methods["forward"]):
        for duplicate in (pickle.dumps, copy.deepcopy):
            with pytest.raises(vkd.Error, match="holds a device"):
                duplicate(what)


def test_a_model_without_values():
    x, counter = r(3, device="meta"), Net(lambda s, x: s.n.add_(x) * 1, n=r(3, device="meta"))
    for model, name in (
        (nn.Linear(3, 3, device="meta"), "'weight'"),
        (counter, "'n'"),
        (lambda x: x + torch.arange(3, device=x.device), "the constant 'arange'"),
    ):
        with pytest.raises(vkd.ExportError, match=f"{name} is a meta or fake tensor"):
            export(model, (x,))
    with FakeTensorMode():
        model, x = nn.Linear(3, 3), r(3)
    with pytest.raises(vkd.ExportError, match="'weight' is a meta or fake tensor"):
        vkd.export(model, (x,))


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_nested_tensor(program, layout):
    nested = torch.nested.nested_tensor([r(2, 3), r(4, 3)], layout=layout)
    with pytest.raises(vkd.ExportError, match="is a nested tensor"):
        vkd.export(nn.ReLU(), (nested,))
    with pytest.raises(vkd.InputError, match="must be a dense tensor"):
        load(program)(nested)


fixes_its_length = [False]


@torch.library.custom_op("vkd_test::repeat", mutates_args=())
def repeat(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


@repeat.register_fake
def _(x):
    return x.new_empty(len(x) if fixes_its_length[0] else x.shape[0])


def test_a_dynamic_size_that_tracing_again_would_fix(monkeypatch):
    captured = exported(lambda x: repeat(x) * 2, (r(5),), ({0: Dim("n", max=9)},))
    monkeypatch.setattr(f"{__name__}.fixes_its_length", [True])
    for _ in range(2):
        with pytest.raises(vkd.ExportError, match=r"axis 0 of input 'inputs_0'.* fixed it at 5"):
            vkd.to_edge(captured)
