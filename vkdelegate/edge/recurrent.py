"""`nn.LSTM`, `nn.GRU` and `nn.RNN` without dropout, for a sequence of any length.

PyTorch's own decompositions repeat the cell for each step, which fixes the length. These do so only
for a short sequence, and else run it in a `scan`.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from vkdelegate.edge import control_flow, torch_private
from vkdelegate.edge.torch_private import pytree

aten = torch.ops.aten

# The most steps that are unrolled. Each has kernels of its own, to compile and to store.
_UNROLLED = 16

# From the step's projected input, the projected hidden state and the state, to the next state.
Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]


def _lstm(x: Tensor, hidden: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    write, forget, candidate, read = (x + hidden).chunk(4, -1)
    memory = forget.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
    return [read.sigmoid() * memory.tanh(), memory]


def _gru(x: Tensor, hidden: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    xs, hs = x.chunk(3, -1), hidden.chunk(3, -1)
    reset, update = (xs[0] + hs[0]).sigmoid(), (xs[1] + hs[1]).sigmoid()
    candidate = (xs[2] + reset * hs[2]).tanh()
    return [(state[0] - candidate) * update + candidate]


_CELLS: dict[Any, Cell] = {
    aten.lstm.input: _lstm,
    aten.gru.input: _gru,
    aten.rnn_tanh.input: lambda x, hidden, _: [(x + hidden).tanh()],
    aten.rnn_relu.input: lambda x, hidden, _: [(x + hidden).relu()],
}


def _direction(
    cell: Cell, x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor], has_biases: bool
) -> tuple[Tensor, Sequence[Tensor]]:
    """Each step's output, and the last state. `x` is [steps, batch, features].

    `weights` are those of the input and of the state, their biases, and an LSTM's projection.
    """
    count = len(state)

    def step(*operands: Tensor) -> list[Tensor]:
        """Takes and gives what the body of a `scan` does."""
        before, (row, weight, *rest) = operands[:count], operands[count:]
        after = cell(row, linear(before[0], weight, rest.pop(0) if has_biases else None), before)
        if rest:
            after[0] = linear(after[0], rest[0])
        return [*after, after[0].clone()]

    rows = linear(x, weights[0], weights[2] if has_biases else None)
    shared = (weights[1], *weights[3 if has_biases else 2 :])
    if isinstance(rows.shape[0], int) and 0 < rows.shape[0] <= _UNROLLED:
        outputs = []
        for row in rows.unbind():
            *state, output = step(*state, row, *shared)
            outputs.append(output)
        return torch.stack(outputs), state
    *state, output = control_flow.SCAN(step, [each.contiguous() for each in state], [rows], shared)
    return output, state


def _layers(
    cell: Cell,
    x: Tensor,
    initial: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layer_count: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    if train and dropout:
        return NotImplemented
    directions = 2 if bidirectional else 1
    stride = len(weights) // (layer_count * directions)
    x, last = x.transpose(0, 1) if batch_first else x, []
    for layer in range(layer_count):
        outputs = []
        for backward in range(directions):
            number = layer * directions + backward
            state = [each[number] for each in pytree.tree_leaves(initial)]
            own = weights[number * stride : (number + 1) * stride]
            output, after = _direction(cell, x.flip(0) if backward else x, state, own, has_biases)
            outputs.append(output.flip(0) if backward else output)
            last.append(after)
        x = torch.cat(outputs, 2)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*last, strict=True))


DECOMPOSITIONS = {operator: functools.partial(_layers, cell) for operator, cell in _CELLS.items()}


@contextlib.contextmanager
def keeping_lengths_dynamic() -> Iterator[None]:
    """Inside, PyTorch's tracing takes these operators' result shapes from the code above."""

    def kernel(operator: Any, usual: Callable[..., Any], *arguments: Any) -> Any:
        # A scan over tensors that need gradients would trace its backward pass too.
        detached = pytree.tree_map_only(Tensor, Tensor.detach, arguments)
        results = DECOMPOSITIONS[operator](*detached)
        return usual(*arguments) if results is NotImplemented else results

    with torch_private.composite_kernels(DECOMPOSITIONS, kernel), warnings.catch_warnings():
        # PyTorch's own layers do this, and it is harmless.
        warnings.filterwarnings("ignore", r"The tensor attributes (\S*_flat_weights\S* )+were")
        yield
