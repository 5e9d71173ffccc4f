"""Faults of fusion and layout hide between operators. `VKD_TEST_GRAPHS` sets how many are tried."""

import os
import random

import torch
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

from tests.harness import OWN_AND_PORTABLE, check
from tests.random_graphs import POINTWISE, RECIPES, Builder
from vkdelegate.backend.ops import REGISTRY


def test_the_operators_come_from_the_registry():
    assert RECIPES.keys() <= REGISTRY.keys()
    assert len(POINTWISE) > 100


@settings(max_examples=int(os.environ.get("VKD_TEST_GRAPHS", "12")), phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_random_graphs_agree_with_eager_on_each_target(seed):
    builder = Builder(random.Random(seed))
    while len(builder.steps) < 16:
        builder.grow()
    for value, operator, _ in builder.steps:
        note(f"{operator} -> {value.tensor.dtype}{list(value.shape)}")
    used = torch.utils._pytree.tree_leaves([arguments for *_, arguments in builder.steps])
    outputs = [v for v in builder.values if v not in used or builder.random.random() < 0.1]
    inputs = tuple(value.tensor for value in builder.inputs)
    check(lambda *xs: builder.run(outputs, *xs), inputs, on=OWN_AND_PORTABLE)
