"""The methods of a generating program, as PyTorch modules around the unchanged model."""

import contextlib
import inspect
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from vkdelegate.edge.scalars import REQUIRE
from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers.cache import Store, noting_windows
from vkdelegate.integrations.transformers.recurrence import Mixer, find_mixers, scanning
from vkdelegate.integrations.transformers.rotary import (
    Horizon,
    takes_positions,
    thresholds_of,
    without_dynamic_scaling,
)


class Decoder(torch.nn.Module):
    """`forward` appends tokens to the cache, and gives the logits that follow the last of them."""

    def __init__(self, model: Any, max_length: int, max_chunk: int, cache: str = "fp32") -> None:
        super().__init__()
        self.model = model
        with noting_windows() as windows:
            example = self._example_cache()
        self.store = Store(example, max_length, cache, windows, max_chunk)
        self._mixers, self.max_chunk = list[Mixer](), max_chunk
        if self.store.is_recurrent and max_chunk > 1:
            token = torch.zeros(1, 1, dtype=torch.int64)
            self._mixers = find_mixers(model, example, lambda: self._call(example, input_ids=token))
            self.max_chunk = max_chunk if self._mixers else 1
        # Others have been made for a cache of a fixed size.
        if not (model.config.is_encoder_decoder or getattr(model, "_can_compile_fullgraph", False)):
            self._require_indifference_to_empty_slots(Store(example, max_length))
        thresholds = thresholds_of(model, max_length)
        self.horizon = Horizon(thresholds, max_length) if thresholds else None

    def _example_cache(self) -> Any:
        cache = DynamicCache(config=self.model.config)
        self._call(cache, input_ids=torch.zeros(1, 2, dtype=torch.int64))
        return cache

    def _require_indifference_to_empty_slots(self, empty: Store) -> None:
        caches = DynamicCache(config=self.model.config), empty.view(torch.arange(1))
        token = torch.ones(1, 1, dtype=torch.int64)
        wanted, got = (self._call(each, input_ids=token) for each in caches)
        if (got - wanted).abs().max() > 1e-2 * wanted.abs().max():
            raise ExportError(
                f"the model's logits change when its cache has room for {empty.capacity} tokens, "
                "as if it took all of them to be there; one with windows of its own making, such "
                "as GPT-Neo, needs a max_length within its window"
            )

    def _call(self, cache: Any, **inputs: Any) -> torch.Tensor:
        """The output layer gets only the last position."""
        has_new_name = "cache" in inspect.signature(self.model.forward).parameters
        inputs["cache" if has_new_name else "past_key_values"] = cache
        head = self.model.get_output_embeddings() or torch.nn.Identity()
        with head.register_forward_pre_hook(lambda _, given: (given[0][:, -1:], *given[1:])):
            return self.model(**inputs, use_cache=True, return_dict=True).logits[:, -1]

    def _decode(self, input_ids: torch.Tensor, cache: Any) -> torch.Tensor:
        if not takes_positions(self.model):
            return self._call(cache, input_ids=input_ids)
        positions = torch.arange(input_ids.shape[1]) + self.store.length
        return self._call(cache, input_ids=input_ids, position_ids=positions[None])

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        store, count = self.store, input_ids.shape[1]
        fault = f"these tokens would overfill the cache of {store.capacity}"
        used = store.length.item()
        REQUIRE(used + count <= store.capacity, fault)
        if self.horizon:
            self.horizon.require_planned(used, count)
        positions = torch.arange(count) + store.length
        with without_dynamic_scaling(self.model, store.capacity), contextlib.ExitStack() as stack:
            if self.horizon:
                stack.enter_context(self.horizon.appending(self.model, input_ids, positions))
            cache = store.view(positions)
            stack.enter_context(scanning(self._mixers, cache))
            logits = self._decode(input_ids, cache)
        store.advance(count)
        return logits


class EncoderDecoder(Decoder):
    """`encode` keeps what the decoder attends to, and empties the decoder's cache.

    `source` is an example of its input. Tokens may be up to `max_source` long; else it is None.
    """

    def __init__(
        self,
        model: Any,
        max_length: int,
        max_chunk: int,
        source: torch.Tensor,
        max_source: int | None,
        cache: str = "fp32",
    ) -> None:
        self._source, self._is_masked = source, max_source is not None
        super().__init__(model, max_length, max_chunk, cache)
        cross = self._example.cross_attention_cache
        self.cross = Store(cross, max_source or cross.get_seq_length(), cache)
        del self._source, self._example

    def _example_cache(self) -> Any:
        self._example, self._width = self._first_step(self._source)
        return self._example.self_attention_cache

    def _first_step(self, source: torch.Tensor) -> tuple[Any, int]:
        """The cache after a token of no interest, and the width of the encoder's states. Export
        drops all that only that token needs."""
        states = self.model.get_encoder()(source, return_dict=True).last_hidden_state
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        start = torch.zeros(1, 1, dtype=torch.int64)
        self._call(cache, encoder_outputs=BaseModelOutput(states), decoder_input_ids=start)
        return cache, states.shape[2]

    def encode(self, source: torch.Tensor) -> None:
        self.cross.replace(self._first_step(source)[0].cross_attention_cache.layers)
        self.store.length.zero_()
        if self.horizon:
            self.horizon.planned.zero_()

    def _decode(self, input_ids: torch.Tensor, cache: Any) -> torch.Tensor:
        both: Any = EncoderDecoderCache(DynamicCache(), DynamicCache())
        both.self_attention_cache, both.cross_attention_cache = cache, self.cross.view()
        both.is_updated = dict.fromkeys(range(len(self.cross.depths)), True)
        # With a full cache, the model takes nothing but a size from the encoder's states.
        states = BaseModelOutput(torch.zeros(1, self.cross.capacity, self._width))
        mask = torch.arange(self.cross.capacity)[None] < self.cross.length
        return self._call(
            both,
            encoder_outputs=states,
            decoder_input_ids=input_ids,
            attention_mask=mask if self._is_masked else None,
        )


class Encode(torch.nn.Module):
    def __init__(self, whole: EncoderDecoder) -> None:
        super().__init__()
        self.whole = whole

    def forward(self, source: torch.Tensor) -> None:
        self.whole.encode(source)


class Plan(torch.nn.Module):
    """`forward` takes the number of tokens that will follow, and gives those that must be fed again
    before them."""

    def __init__(self, store: Store, horizon: Horizon) -> None:
        super().__init__()
        self.store, self.horizon = store, horizon

    def forward(self, count: torch.Tensor) -> torch.Tensor:
        stale = self.horizon.plan(self.store.length, count)
        self.store.keep(self.store.length - stale)
        return self.horizon.first_tokens(stale)


class Rewind(torch.nn.Module):
    """`forward` cuts the sequence back to at most `count` tokens, and gives how many are left. That
    is 0 where the cache cannot go back so far. What the encoder gave stays."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.store, self.horizon = decoder.store, decoder.horizon

    def forward(self, count: torch.Tensor) -> torch.Tensor:
        kept = count.clamp(min=0).minimum(self.store.length)
        kept = torch.where(self.store.can_keep(kept), kept, 0)
        if self.horizon:
            kept = self.horizon.rewind(kept)
        self.store.keep(kept)
        return kept


class Limits(torch.nn.Module):
    """`forward` gives how many tokens the cache has room for, one call takes, and there are."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.register_buffer("length", decoder.store.length)
        vocabulary = decoder.model.get_decoder().get_input_embeddings().weight.shape[0]
        self.limits = [decoder.store.capacity, decoder.max_chunk, vocabulary]

    def forward(self) -> torch.Tensor:
        return torch.tensor(self.limits) - self.get_buffer("length") * torch.tensor([1, 0, 0])


class Constant(torch.nn.Module):
    def __init__(self, value: str) -> None:
        super().__init__()
        self.value = value

    def forward(self) -> str:
        return self.value
