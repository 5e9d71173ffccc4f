"""A model's cache in buffers, which export turns into device state."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import cache_utils, masking_utils

from vkdelegate.edge.cache_rows import PACK, ROTATE, UNPACK, row_length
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
_FORMATS = {"fp32": torch.float32, "fp16": torch.float16, "int8": torch.int8}


def cache_format(wanted: str | None, precision: str) -> str:
    """How keys and values are stored."""
    if wanted is not None and not (isinstance(wanted, str) and wanted in _FORMATS):
        raise ExportError(f"cache is {wanted!r}, expected one of {', '.join(_FORMATS)}")
    return wanted or precision


def states_of(layer: Any) -> dict[tuple[str, int], torch.Tensor]:
    """What a layer of a cache keeps besides keys and values, by kind and index."""
    return {
        (kind, index): state
        for kind in _KINDS_OF_STATE
        for index, state in getattr(layer, kind, {}).items()
        if state is not None
    }


@contextlib.contextmanager
def noting_windows() -> Iterator[set[int]]:
    """The lengths of the windows for which masks are made meanwhile. A model's configuration may
    name a window that its layers ignore."""
    windows: set[int] = set()

    def noting(overlay: Callable[..., Any]) -> Callable[..., Any]:
        def noted(length: int, *rest: Any) -> Any:
            windows.add(length)
            return overlay(length, *rest)

        return noted

    names = "sliding_window_overlay", "chunked_overlay"
    with contextlib.ExitStack() as stack:
        for name, overlay in [(name, getattr(masking_utils, name)) for name in names]:
            stack.callback(setattr, masking_utils, name, overlay)
            setattr(masking_utils, name, noting(overlay))
        yield windows


@dataclass(frozen=True)
class _Places:
    """Where one call writes and reads, in a layer of so many slots."""

    written: torch.Tensor | None
    # For a ring: the position of the oldest key that the call may see, and its slot.
    oldest: torch.Tensor | None = None
    start: torch.Tensor | None = None


class Store(torch.nn.Module):
    """Each layer's keys and values side by side, [1, heads, slots, row], its other states, and how
    many positions are in use. `example` is a cache that the model has filled.

    A layer with one of the `windows` is a ring, with room for that and for a `chunk` of new tokens.
    """

    length: torch.Tensor
    reach: torch.Tensor  # with rings: the greatest length since the cache was empty

    def __init__(
        self,
        example: cache_utils.Cache,
        capacity: int,
        format: str = "fp32",
        windows: Collection[int] = (),
        chunk: int = 1,
    ) -> None:
        super().__init__()
        layers: list[Any] = example.layers
        if odd := [type(layer).__name__ for layer in layers if type(layer) not in _KNOWN_LAYERS]:
            raise ExportError(f"the model's cache has a {odd[0]}, which is not supported")
        if not layers or any(type(x) in _PLAIN_LAYERS and x.keys is None for x in layers):
            raise ExportError(
                "the model does not keep the keys and values of each layer in a cache"
            )
        self.capacity, self._chunk = capacity, chunk
        self.depths, self._widths, self._rings = (dict[int, int]() for _ in range(3))
        self._state_counts = [getattr(layer, "number_of_states", 0) for layer in layers]
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        for number, layer in enumerate(layers):
            for (kind, index), state in states_of(layer).items():
                self.register_buffer(f"{kind}{number}_{index}", torch.zeros_like(state))
            if getattr(layer, "keys", None) is not None:
                window = getattr(layer, "sliding_window", 0)
                if window in windows and self._slots(window) < capacity:
                    self._rings[number] = window
                self._add_rows(number, layer, _FORMATS[format])
        if self._rings:
            self.register_buffer("reach", torch.zeros((), dtype=torch.int64))

    def _slots(self, window: int | None) -> int:
        return self.capacity if window is None else window - 1 + self._chunk

    def _add_rows(self, number: int, layer: Any, dtype: torch.dtype) -> None:
        (_, heads, _, depth), width = layer.keys.shape, layer.values.shape[3]
        self.depths[number], self._widths[number] = depth, width
        row = depth + width if dtype is torch.float32 else row_length(depth, width)
        shape = 1, heads, self._slots(self._rings.get(number)), row * dtype.itemsize
        # NumPy's zeros take no memory until they are written, which export never does.
        zeros = torch.from_numpy(np.zeros(shape, np.uint8)).view(dtype)
        self.register_buffer(f"layer{number}", zeros)

    @property
    def is_recurrent(self) -> bool:
        return any(name.startswith("recurrent") for name, _ in self.named_buffers())

    @property
    def _states(self) -> list[torch.Tensor]:
        return [x for name, x in self.named_buffers() if name.startswith(_KINDS_OF_STATE)]

    def view(self, positions: torch.Tensor | None = None) -> cache_utils.Cache:
        """For one call of the model, which writes at `positions`."""
        used = self.length.clone()
        places = {None: _Places(positions)} | {
            window: self._in_a_ring(window, used, positions) for window in {*self._rings.values()}
        }
        numbers = range(len(self._state_counts))
        layers = [self._layer(n, used, places[self._rings.get(n)]) for n in numbers]
        return cache_utils.Cache(layers=layers)

    def _in_a_ring(self, window: int, used: torch.Tensor, positions: Any) -> _Places:
        # A device divides int32 itself, and int64 in a loop.
        oldest, slots = (used - window + 1).clamp(min=0), self._slots(window)
        return _Places((positions.int() % slots).long(), oldest, oldest.int() % slots)

    def _layer(self, number: int, used: torch.Tensor, places: _Places) -> Any:
        count, layer = self._state_counts[number], None
        if number in self.depths:
            rows, kind = self.get_buffer(f"layer{number}"), _HybridLayer if count else _Layer
            layer = kind(rows, self.depths[number], self._widths[number], used, places)
        if not count:
            return layer or _EmptyLayer(used)
        states: Any = layer or _StateLayer(used)
        cache_utils.LinearAttentionLayer.__init__(states, count)
        states.cumulative_length_linear = used.clone()
        # States of zeros are what a sequence starts from, so each call may take them as given.
        for index in range(count):
            states.has_previous_state[index] = True
            for name in _KINDS_OF_STATE:
                state = getattr(self, f"{name}{number}_{index}", None)
                getattr(states, name)[index] = state
                getattr(states, f"is_{name}_initialized")[index] = state is not None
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

    def advance(self, count: int) -> None:
        """After a call has written so many tokens."""
        if self._rings:
            self.reach.copy_(
                torch.where(self.length > 0, self.reach, 0).maximum(self.length + count)
            )
        self.length += count

    def can_keep(self, count: torch.Tensor) -> torch.Tensor:
        """Whether it still has all that is needed to go on from so many of its tokens."""
        able = count == self.length if self._states else count <= self.length
        for window in {*self._rings.values()}:
            able &= (count - window + 1).clamp(min=0) >= self.reach - self._slots(window)
        return able

    def keep(self, count: torch.Tensor) -> None:
        """Cuts it back to no tokens, or to as many as `can_keep` allows."""
        for state in self._states:
            state.masked_fill_(count == 0, 0)
        self.length.copy_(count)


class _Layer(cache_utils.CacheLayerMixin):
    """Always shows all its slots, and leaves it to the mask to hide those that are not in use. A
    ring shows them from its oldest key on."""

    is_compileable = True

    def __init__(
        self, rows: torch.Tensor, depth: int, width: int, used: torch.Tensor, places: _Places
    ) -> None:
        super().__init__()
        self._rows, self._sizes, self._used, self._places = rows, (depth, width), used, places
        self.is_initialized, self.is_sliding = True, places.start is not None
        self._show()

    def lazy_initialization(self, *_: Any, **__: Any) -> None:
        """There is nothing left to do."""

    def _show(self) -> None:
        start = self._places.start
        rows = self._rows if start is None else ROTATE(self._rows, start)
        if rows.dtype is torch.float32:
            self.keys, self.values = rows[..., : self._sizes[0]], rows[..., self._sizes[0] :]
        else:
            self.keys, self.values = (UNPACK(rows, *self._sizes, which) for which in (False, True))

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> Any:
        assert self._places.written is not None
        if (dtype := self._rows.dtype) is torch.float32:
            new = torch.cat([key_states, value_states], 3)
        else:
            new = PACK(key_states, value_states, dtype)
        self._rows.index_copy_(2, self._places.written, new)
        self._show()
        return self.keys, self.values

    def get_mask_sizes(self, *_: Any, **__: Any) -> tuple[int, Any]:
        return self.get_max_length(), self._places.oldest if self.is_sliding else 0

    def get_seq_length(self) -> Any:
        return self._used

    def get_max_length(self) -> int:
        return self._rows.shape[2]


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
