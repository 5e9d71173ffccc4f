"""Keeps a graph's weights on the device, and never runs with ones that have changed since."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import xxhash

from vkdelegate.edge import torch_private
from vkdelegate.errors import warn
from vkdelegate.runtime.module import Module

# TorchDynamo gives one graph to all modules of a class, each with weights of its own.
_MOST_MODULES = 64
# An export that served fewer calls did not pay. A weight that wastes two becomes an input.
_CALLS_THAT_PAY = 100
_SMALL = 4096  # elements


def _values(tensor: torch.Tensor) -> Hashable:
    """A write through `.data` or NumPy leaves no other trace."""
    order = sorted(range(tensor.dim()), key=tensor.stride().__getitem__, reverse=True)
    flat = tensor.detach().permute(order).contiguous().as_strided((tensor.numel(),), (1,))
    digest = xxhash.xxh3_128_digest(flat.view(torch.uint8).numpy().data)
    return tensor.dtype, tensor.shape, tensor.stride(), digest


def _version(tensor: torch.Tensor) -> Hashable:
    """Norms and fused optimizers write without counting, but change small tensors too."""
    if tensor.numel() <= _SMALL or tensor.is_inference():  # those have no version
        return _values(tensor)
    return id(tensor), tensor.data_ptr(), tensor.stride(), torch_private.version_of(tensor)


@dataclass(eq=False)
class _Loaded:
    module: Module
    weights: dict[int, "weakref.ref[torch.Tensor]"]  # by position, as are the marks
    marks: dict[int, Hashable]
    calls: int = 0

    def is_outdated_by(
        self, weights: Mapping[int, torch.Tensor], marks: Mapping[int, Hashable]
    ) -> bool:
        """Whether one of its weights is gone, or has been written to."""
        return any(
            old() is None or (old() is weights[at] and self.marks[at] != marks[at])
            for at, old in self.weights.items()
        )


class Frozen:
    """Calls a module that `build` has made with the weights among the arguments as constants."""

    def __init__(
        self,
        build: Callable[[Mapping[int, torch.Tensor]], Module],
        positions: Sequence[int],
        by_values: bool,
    ) -> None:
        self._build, self._positions = build, list(positions)
        self._by_values = by_values
        self._loaded: list[_Loaded] = []
        self._wasted: Counter[int] = Counter()
        self._lock = threading.Lock()

    def __call__(self, arguments: Sequence[Any]) -> Any:
        with self._lock:
            loaded = self._for({at: arguments[at] for at in self._positions})
            loaded.calls += 1
        return loaded.module(*(x for at, x in enumerate(arguments) if at not in loaded.marks))

    def _for(self, weights: dict[int, torch.Tensor]) -> _Loaded:
        mark = _values if self._by_values else _version
        marks = {at: mark(tensor) for at, tensor in weights.items()}
        for loaded in self._loaded:
            # A new tensor may have the id and the address of one that is gone.
            alive = self._by_values or all(old() is not None for old in loaded.weights.values())
            if alive and loaded.marks == marks:
                return loaded
        self._drop_outdated(weights, marks)
        weights = {at: weights[at] for at in self._positions}
        references = {at: weakref.ref(tensor) for at, tensor in weights.items()}
        self._loaded.append(
            _Loaded(self._build(weights), references, {at: marks[at] for at in weights})
        )
        return self._loaded[-1]

    def _drop_outdated(self, weights: dict[int, torch.Tensor], marks: dict[int, Hashable]) -> None:
        outdated = [loaded for loaded in self._loaded if loaded.is_outdated_by(weights, marks)]
        outdated = outdated or self._loaded[: len(self._loaded) // _MOST_MODULES]
        brief = [loaded for loaded in outdated if loaded.calls < _CALLS_THAT_PAY]
        self._wasted.update({at for old in brief for at in marks if old.marks[at] != marks[at]})
        positions = [at for at in self._positions if self._wasted[at] < 2]
        kept = self._loaded
        if count := len(self._positions) - len(positions):
            warn(f"{count} weight(s) keep changing, and are now uploaded in every call")
            kept = []
        self._loaded = [loaded for loaded in kept if loaded not in outdated]
        self._positions = positions
