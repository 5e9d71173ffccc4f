"""A model's cache in buffers, which export turns into device state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import cache_utils

from vkdelegate.errors import ExportError

_PLAIN_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
# Those of convolutions, state-space models and linear attention, alone or beside attention.
_LAYERS_WITH_STATES = (
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)
# A layer that keeps nothing, as one that shares another's keys and values, has a `DummyLayer`.
_KNOWN_LAYERS = (*_PLAIN_LAYERS, *_LAYERS_WITH_STATES, cache_utils.DummyLayer)
_KINDS_OF_STATE = ("conv_states", "recurrent_states")


def cache_format(wanted: str | None, precision: str) -> str:
    """How keys and values are stored."""
    return "fp32"


class Store(torch.nn.Module):
    """Each layer's keys and values side by side, [1, heads, capacity, depth + width], its other
    states, and how many positions are in use. `example` is a cache that the model has filled."""

    length: torch.Tensor

    def __init__(self, example: cache_utils.Cache, capacity: int) -> None:
        super().__init__()
        layers: list[Any] = example.layers
        if odd := [type(layer).__name__ for layer in layers if type(layer) not in _KNOWN_LAYERS]:
            raise ExportError(f"the model's cache has a {odd[0]}, which is not supported")
        if not layers or any(type(x) in _PLAIN_LAYERS and x.keys is None for x in layers):
            raise ExportError(
                "the model does not keep the keys and values of each layer in a cache"
            )
        self.capacity, self.depths = capacity, dict[int, int]()
        self._state_counts = [getattr(layer, "number_of_states", 0) for layer in layers]
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        for number, layer in enumerate(layers):
            for kind in _KINDS_OF_STATE:
                for index, state in getattr(layer, kind, {}).items():
                    if state is not None:
                        self.register_buffer(f"{kind}{number}_{index}", torch.zeros_like(state))
            if getattr(layer, "keys", None) is not None:
                self.depths[number] = layer.keys.shape[3]
                width = layer.keys.shape[3] + layer.values.shape[3]
                # NumPy's zeros take no memory until they are written, which export never does.
                zeros = np.zeros((1, layer.keys.shape[1], capacity, width), np.float32)
                self.register_buffer(f"layer{number}", torch.from_numpy(zeros))

    @property
    def is_recurrent(self) -> bool:
        return any(name.startswith("recurrent") for name, _ in self.named_buffers())

    def view(self, positions: torch.Tensor | None = None) -> cache_utils.Cache:
        """For one call of the model, which writes at `positions`."""
        used = self.length.clone()
        numbers = range(len(self._state_counts))
        return cache_utils.Cache(layers=[self._layer(n, used, positions) for n in numbers])

    def _layer(self, number: int, used: torch.Tensor, positions: torch.Tensor | None) -> Any:
        count, layer = self._state_counts[number], None
        if number in self.depths:
            both = self.get_buffer(f"layer{number}")
            layer = (_HybridLayer if count else _Layer)(both, self.depths[number], used, positions)
        if not count:
            return layer or _EmptyLayer(used)
        states: Any = layer or _StateLayer(used)
        cache_utils.LinearAttentionLayer.__init__(states, count)
        # States of zeros are what a sequence starts from, so each call may take them as given.
        for index in range(count):
            states.has_previous_state[index] = True
            for kind in _KINDS_OF_STATE:
                state = getattr(self, f"{kind}{number}_{index}", None)
                getattr(states, kind)[index] = state
                getattr(states, f"is_{kind}_initialized")[index] = state is not None
            if (window := states.conv_states[index]) is not None:
                states.conv_kernel_size[index] = window.shape[-1]
        return states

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


class _HybridLayer(_Layer, cache_utils.LinearAttentionLayer):
    """Has both attention's keys and values, and states."""


class _WithoutKeys:
    """A model may ask any layer how many tokens it has seen."""

    def __init__(self, used: torch.Tensor) -> None:
        super().__init__()
        self._used = used

    def get_seq_length(self) -> Any:
        return self._used


class _StateLayer(_WithoutKeys, cache_utils.LinearAttentionLayer):
    """Has only states."""


class _EmptyLayer(_WithoutKeys, cache_utils.DummyLayer):
    """Keeps nothing."""
