"""A key-value cache in buffers, which export turns into device state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import cache_utils

from vkdelegate.errors import ExportError

_PLAIN_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


class Store(torch.nn.Module):
    """Each layer's keys and values side by side, [1, heads, capacity, depth + width], and how many
    positions are in use. `example` is a cache that the model has filled."""

    length: torch.Tensor

    def __init__(self, example: cache_utils.Cache, capacity: int) -> None:
        super().__init__()
        layers: list[Any] = example.layers
        if odd := [type(layer).__name__ for layer in layers if type(layer) not in _PLAIN_LAYERS]:
            raise ExportError(
                f"the model's cache has a {odd[0]}; only keys and values are supported"
            )
        if not layers or any(layer.keys is None for layer in layers):
            raise ExportError(
                "the model does not keep the keys and values of each layer in a cache"
            )
        self.capacity, self.depths = capacity, [layer.keys.shape[3] for layer in layers]
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        for number, layer in enumerate(layers):
            width = layer.keys.shape[3] + layer.values.shape[3]
            # NumPy's zeros take no memory until they are written, which export never does.
            zeros = np.zeros((1, layer.keys.shape[1], capacity, width), np.float32)
            self.register_buffer(f"layer{number}", torch.from_numpy(zeros))

    def view(self, positions: torch.Tensor | None = None) -> cache_utils.Cache:
        """For one call of the model, which writes at `positions`."""
        used = self.length.clone()
        layers: list[Any] = [
            _Layer(self.get_buffer(f"layer{number}"), depth, used, positions)
            for number, depth in enumerate(self.depths)
        ]
        return cache_utils.Cache(layers=layers)

    def replace(self, layers: Sequence[Any]) -> None:
        """Makes the contents those of another cache's layers."""
        count = layers[0].keys.shape[2]
        view = self.view(torch.arange(count))
        for number, layer in enumerate(layers):
            view.update(layer.keys, layer.values, number)
        self.length.fill_(count)


class _Layer(cache_utils.CacheLayerMixin):
    """Always shows the whole capacity, and leaves it to the mask to hide the rest. A sliding window
    is in the mask too."""

    is_compileable = True
    is_sliding = False

    def __init__(
        self, both: torch.Tensor, depth: int, used: torch.Tensor, positions: torch.Tensor | None
    ) -> None:
        super().__init__()
        self._both, self._used, self._positions = both, used, positions
        self.keys, self.values, self.is_initialized = both[..., :depth], both[..., depth:], True

    def lazy_initialization(self, *_: Any, **__: Any) -> None:
        """There is nothing left to do."""

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> Any:
        assert self._positions is not None
        self._both.index_copy_(2, self._positions, torch.cat([key_states, value_states], 3))
        return self.keys, self.values

    def get_mask_sizes(self, *_: Any, **__: Any) -> tuple[int, int]:
        return self.get_max_length(), 0

    def get_seq_length(self) -> Any:
        return self._used

    def get_max_length(self) -> int:
        return self._both.shape[2]
