"""What happens when a decomposition, or the code around it, fails."""

import pytest
import torch
from torch.export import Dim

from tests.harness import OWN_TARGET, check, export, r
from vkdelegate.edge import parts, torch_private
from vkdelegate.passes.decompositions.tables import decomposes


def composite(x):
    return torch.stack([torch.einsum("ij,kj->ik", x, x), x @ x.t()])


def test_composite_operators_reach_the_device_with_a_dynamic_size():
    check(composite, (r(3, 4),), (r(6, 4),), shapes=({0: Dim("n", max=8)},), on=OWN_TARGET[-1:])


@pytest.mark.parametrize(
    ("module", "name"), [(torch_private, "_refusing_guards"), (parts, "arguments")]
)
def test_a_fault_of_our_own_does_not_become_a_host_operator(module, name, monkeypatch):
    def broken(*_):
        raise AttributeError("planted")

    monkeypatch.setattr(module, name, broken)
    with pytest.raises(AttributeError, match="planted"):
        export(composite, (r(3, 4),))


def test_nor_does_a_fault_in_a_decomposition_of_our_own(monkeypatch):
    rrelu = "aten.rrelu_with_noise_functional"
    monkeypatch.setitem(decomposes.functions, rrelu, lambda x, *_: x.planted)
    with pytest.raises(AttributeError, match="planted"):
        export(torch.nn.RReLU(), (r(3),))


def test_a_decomposition_that_assumes_a_size_is_not_used_and_the_summary_says_so(monkeypatch):
    def for_short_inputs(tensors, *_):
        assert tensors[0].shape[0] < 5
        return tensors[0].expand(2, -1)

    monkeypatch.setattr(torch_private, "decomposition_of", lambda _: for_short_inputs)
    program = check(
        lambda x: torch.stack([x, -x]),
        (r(3),),
        (r(7),),
        shapes=({0: Dim("n", max=8)},),
        host=["aten.stack.default"],
        on=OWN_TARGET[-1:],
    )
    assert "it would hold only for sizes where" in program.summary()
