"""PyTorch's own operator samples, several to a module."""

import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from vkdelegate.edge.torch_private import pytree

_SEED = 1234  # PyTorch's own, for each sample


@functools.cache
def operators() -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db  # takes seconds

    return {info.full_name: info for info in op_db}


@dataclass(frozen=True)
class Sample:
    operator: str
    number: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def tensors(self) -> list[torch.Tensor]:
        leaves = pytree.tree_leaves((self.args, self.kwargs))
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def widened(self, dtypes: Sequence[torch.dtype]) -> "Sample":
        """With float32 in place of these dtypes."""
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda x: x.float() if x.dtype in dtypes else x, (self.args, self.kwargs)
        )
        return Sample(self.operator, self.number, args, kwargs)

    def __str__(self) -> str:
        def brief(tensor: torch.Tensor) -> str:
            return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"

        return str(pytree.tree_map_only(torch.Tensor, brief, (self.args, self.kwargs)))[:300]


def samples_of(operator: str, dtype: str) -> list[Sample]:
    info, kind = operators()[operator], getattr(torch, dtype)
    if kind not in info.supported_dtypes("cpu"):
        return []
    # `info.sample_inputs` gives the same, but spends minutes of a sweep on reading the call stack.
    _seed(0)
    inputs, samples = iter(info.sample_inputs_func(info, "cpu", kind, False)), list[Sample]()
    while True:
        _seed(_SEED)
        if (given := next(inputs, None)) is None:
            return samples
        samples.append(Sample(operator, len(samples), (given.input, *given.args), given.kwargs))


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    """With all its storage, which `as_strided` may read."""
    if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
        return tensor.detach().clone()
    copy = torch.empty(0, dtype=tensor.dtype)
    storage = tensor.untyped_storage().clone()
    return copy.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


class _Call(torch.nn.Module):
    def __init__(self, sample: Sample) -> None:
        super().__init__()
        self.sample = sample

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        given, sample = iter(tensors), self.sample
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda _: next(given), (sample.args, sample.kwargs)
        )
        return pytree.tree_leaves(operators()[sample.operator].op(*args, **kwargs))


class Batch(torch.nn.Module):
    """Takes a list of tensors per sample, and gives a list of results per sample.

    An export has a fixed cost, which samples share in this way.
    """

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.calls = torch.nn.ModuleList(map(_Call, samples))
        self.samples = samples

    def inputs(self) -> tuple[list[torch.Tensor], ...]:
        return tuple(list(map(_copied, sample.tensors)) for sample in self.samples)

    def forward(self, *inputs: list[torch.Tensor]) -> list[list[Any]]:
        return [call(*tensors) for call, tensors in zip(self.calls, inputs, strict=True)]

    @staticmethod
    def sample_of(node: torch.fx.Node) -> int | None:
        """The place in the batch of the sample that a node came from."""
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        return next((int(path.split(".")[1]) for path in paths if path.startswith("calls.")), None)
