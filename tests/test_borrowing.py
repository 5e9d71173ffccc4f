"""A program refers to a large model's weights, and never changes with them."""

import io
import pickle
import tracemalloc

import pytest
import torch

import vkdelegate as vkd
from tests.harness import OWN_TARGET, Net, check, export, r
from vkdelegate.program import container


@pytest.fixture
def large(monkeypatch):
    """Every model counts as large."""
    monkeypatch.setattr(container, "_COPIED_BYTES", 0)


def mixed():
    weights = {
        "turned": r(5, 3).t(),
        "halves": r(5).bfloat16(),
        "flags": r(10)[::2] > 0,
        "hosted": r(1, dtype=torch.complex128).conj(),
        "number": torch.tensor(2.0),
        "zeros": torch.tensor([0.0, -0.0, 0, 0, 0]),
    }

    def forward(s, x):
        y = (x @ s.turned + s.halves) * s.flags * s.number
        return y, 1 / s.zeros.mul_(2), x[0, :1] * s.hosted

    return Net(forward, **weights)


def test_borrowed_weights_give_the_same_file(request):
    model = mixed()
    copied = bytes(export(model, (r(2, 3),)))
    request.getfixturevalue("large")
    program = export(model, (r(2, 3),))
    program.save(file := io.BytesIO())
    assert file.getvalue() == bytes(program) == bytes(pickle.loads(pickle.dumps(program))) == copied


def test_and_the_right_numbers(large):
    model = mixed()
    model.hosted = model.hosted.real.double()
    check(model, (r(2, 3),), host=["aten.mul.Tensor"], on=OWN_TARGET[-1:])


def test_a_small_model_may_change_after_its_export():
    model = torch.nn.Linear(8, 8)
    before = bytes(program := export(model, (r(2, 8),)))
    model.weight.data.zero_()
    assert bytes(program) == before


def test_a_change_to_a_large_model_is_refused_and_nothing_is_written(large, tmp_path):
    model = torch.nn.Linear(8, 6)
    program, file = export(model, (r(2, 8),)), io.BytesIO()
    program.save(path := tmp_path / "model.vkd")
    model.weight.detach().numpy()[5, 7] += 1  # which no version counter sees
    for use in (bytes, vkd.load, lambda p: p.save(path), lambda p: p.save(file)):
        with pytest.raises(vkd.ExportError, match=r"shape \[6, 8\] was changed in place"):
            use(program)
    assert not file.getvalue()
    vkd.load(path).close()


def test_no_weight_is_copied_on_its_way_to_the_file(large, tmp_path):
    layers = [torch.nn.Linear(2048, 2048) for _ in range(2)]
    export(layers[0], (r(1, 2048),))  # what the first export imports and caches
    tracemalloc.start()
    export(torch.nn.Sequential(*layers), (r(1, 2048),)).save(tmp_path / "model.vkd")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < layers[0].weight.nbytes / 2
