"""What the runtime says of a driver, beside what the driver does."""

import numpy as np
import pytest
from torch import nn

import vkdelegate as vkd
from tests.harness import r
from tests.program_files import Unpacked, integer
from vkdelegate.backend.emit.glslang import Glslang
from vkdelegate.program.tables import table

TURNS = 200_000
# No compiler can work out the result without going round.
COUNTING = """#version 450
layout(binding = 0) buffer Result { float result; };
layout(push_constant) uniform Parameters { int turns; };
void main() {
  float count = 0.0;
  for (int i = 0; i < turns; ++i) count += 1.0;
  result = count;
}
"""


def test_the_loop_limit_is_the_drivers(driver):
    file = Unpacked(bytes(vkd.export(nn.ReLU(), (r(1),), targets=["portable"])))
    (dispatch,) = file.dispatches
    dispatch.shader = file.add(Glslang().compile(COUNTING))
    dispatch.operands = [operand for operand in dispatch.operands if operand.written]
    dispatch.parameters = [table("Parameter", scalar=integer(file.delegate, TURNS))]
    made = int(vkd.load(file)(np.zeros(1, np.float32))[0])
    if driver != "lavapipe":
        assert made == TURNS

    limit = 2**63 - 1 if made == TURNS else made
    needs = table("Condition", property="maxLoopIterations", low=limit, high=limit)
    file.delegate.variants[0].needs = [needs]
    vkd.load(file)
    needs.high -= 1
    with pytest.raises(vkd.LoadError, match=f"maxLoopIterations is {limit}, above"):
        vkd.load(file)
