"""PyTorch's own operator samples, several to a module."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vkdelegate.edge.torch_private import pytree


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

    def __str__(self) -> str:
        def brief(tensor: torch.Tensor) -> str:
            return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"

        return str(pytree.tree_map_only(torch.Tensor, brief, (self.args, self.kwargs)))[:300]


def samples_of(operator: str, dtype: str) -> list[Sample]:
    info, kind = operators()[operator], getattr(torch, dtype)
    if kind not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    inputs = info.sample_inputs("cpu", kind)
    return [Sample(operator, n, (s.input, *s.args), s.kwargs) for n, s in enumerate(inputs)]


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
