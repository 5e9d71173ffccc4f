"""What other frameworks take apart is put together again, and nothing that only looks like it."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import assert_close, exported, r
from vkdelegate.integrations.recompose import recompose


def operators_after(function, *inputs):
    """Also checks that the graph computes what it did."""
    module = exported(function, inputs).run_decompositions().graph_module
    recompose(module)
    assert_close(module(*inputs)[0], function(*inputs))
    return {str(node.target) for node in module.graph.nodes}


@settings(max_examples=6)
@given(
    st.sampled_from([(), (2,), (2, 3)]),
    st.sampled_from([None, "bool", "float"]),
    st.sampled_from([None, 0.3]),
)
def test_attention(lead, mask, scale):
    masks = {None: (), "bool": (r(4, 5) > 0.8,), "float": (r(*lead[1:], 1, 5),)}[mask]

    def attend(*operands):
        return F.scaled_dot_product_attention(*operands, scale=scale)

    found = operators_after(attend, r(*lead, 4, 6), r(*lead, 5, 6), r(*lead, 5, 7), *masks)
    assert "aten.scaled_dot_product_attention.default" in found or not lead
    assert "aten.bmm.default" not in found


@pytest.mark.parametrize(
    ("function", "is_linear"),
    [
        (lambda x, w, b: F.linear(x.view(2, 2, 4), w, b), True),
        (lambda x, w, b: F.linear(x.view(2, 8).view(4, 4), w).view(2, 8), True),
        (lambda x, w, b: torch.addmm(b, x, w.t(), alpha=2), False),
        (lambda x, w, b: torch.addmm(b[:, None], x, w.t()), False),
        (lambda x, w, b: x @ w.permute(0, 1), False),
    ],
)
def test_linear_layers(function, is_linear):
    found = operators_after(function, r(4, 4), r(4, 4), r(4))
    assert ("aten.linear.default" in found) == is_linear


def test_a_plain_softmax_keeps_its_nans():
    def attend(q, k, v, mask):
        return (q @ k.mT + mask).softmax(-1) @ v

    mask = torch.zeros(3, 3).index_fill(0, torch.tensor(1), -math.inf)
    found = operators_after(attend, *r(3, 2, 2, 3, 4), mask)
    assert "aten.scaled_dot_product_attention.default" not in found
