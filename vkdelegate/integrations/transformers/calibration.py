"""Quantizes a model's layers for what they get on the user's text.

One eager pass does it all. Its batch has the text twice: the first half goes through the exact
weights, and the second through the quantized ones. A layer is quantized when the pass reaches it,
so no statistics are kept beyond one layer's.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from vkdelegate.backend.rewrites.error_feedback import Inputs, quantize_for
from vkdelegate.backend.rewrites.layers import identity_of
from vkdelegate.backend.rewrites.nodes import LEAST_ELEMENTS
from vkdelegate.backend.rewrites.quantize import VOCABULARY, Known, Quantized, group_of, quantize
from vkdelegate.errors import ExportError
from vkdelegate.integrations.transformers.widening import stored_values
from vkdelegate.progress import progress

_WINDOW, _MOST_WINDOWS, _LEAST_TOKENS = 512, 32, 256


def windows_of(text: str, tokenizer: Any, model: Any) -> torch.Tensor:
    """The text's tokens as [windows, length]. Those of a long text are spread over all of it."""
    config = model.config.get_text_config()
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    if len(ids) < _LEAST_TOKENS:
        raise ExportError(
            f"calibration has {len(ids)} tokens, expected at least {_LEAST_TOKENS}; pass the text "
            "itself, and several thousand tokens of it"
        )
    if max(ids) >= (words := model.get_input_embeddings().weight.shape[0]):
        raise ExportError(
            f"the tokenizer gives the token {max(ids)} for the calibration, but the model has only "
            f"{words}; pass the model's own tokenizer"
        )
    start = [n for n in tokenizer("a")["input_ids"][:1] if n == tokenizer.bos_token_id]
    longest = min(_WINDOW, getattr(config, "max_position_embeddings", None) or _WINDOW)
    length = min(longest - len(start), len(ids))
    count = min(round(len(ids) / length), _MOST_WINDOWS)
    firsts = [n * (len(ids) - length) // max(count - 1, 1) for n in range(count)]
    return torch.tensor([start + ids[first : first + length] for first in firsts])


class _Finished(Exception):
    """The pass has reached the output layer."""


class _Layers(TorchFunctionMode):
    """Hands the linear layers of a pass to `layer`, with their weights as [outputs, inputs]."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._model = model
        self._weights = {identity_of(x) for x in model.parameters() if x.dim() == 2}
        head = model.get_output_embeddings()
        self._head = head and identity_of(stored_values(head.weight))

    def run(self, ids: torch.Tensor) -> None:
        with torch.no_grad(), contextlib.suppress(_Finished), self:
            self._model(input_ids=ids, use_cache=False)

    def layer(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if kwargs or func not in (F.linear, torch.addmm):
            return func(*args, **(kwargs or {}))
        x, weight, *biases = args if func is F.linear else (*args[1:], args[0])
        weight = stored_values(weight)
        if identity_of(weight) == self._head:
            raise _Finished
        if identity_of(weight) not in self._weights:
            return func(*args)
        result = self.layer(x, weight if func is F.linear else weight.T)
        return result.add_(biases[0]) if biases and biases[0] is not None else result


class _Projections(_Layers):
    """Finds the layers that attention gets its operands from: those before it that share their
    input with the last."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.found: set[object] = set()
        self._input: torch.Tensor | None = None
        self._latest: list[torch.Tensor] = []

    def layer(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        self._latest = [*self._latest, weight] if x is self._input else [weight]
        self._input = x
        return x.new_zeros(*x.shape[:-1], len(weight))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.scaled_dot_product_attention:
            self.found.update(map(identity_of, self._latest))
        return super().__torch_function__(func, types, args, kwargs)


class _Quantizing(_Layers):
    def __init__(self, model: Any, shape: torch.Size, sensitive: set[object]) -> None:
        super().__init__(model)
        self.known: Known = {}
        self._tokens, self._sensitive = ([2 * shape[0], shape[1]], [2 * shape.numel()]), sensitive
        self._latest: tuple[torch.Tensor, Inputs] | None = None
        self._progress = iter(progress(range(len(self._weights)), "calibrating"))

    def layer(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        # A layer that gets only some of the tokens, as an expert does, is rounded plainly later.
        if list(x.shape[:-1]) not in self._tokens or weight.numel() < LEAST_ELEMENTS:
            return F.linear(x, weight.float())
        exact, rough = x.reshape(2, -1, x.shape[-1])
        if (key := identity_of(weight)) not in self.known:
            next(self._progress, None)
            self.known[key] = self._quantized(x, weight), weight
        coded, result = self.known[key][0], x.new_empty(2, len(exact), len(weight))
        torch.mm(exact, weight.float().T, out=result[0])
        torch.mm(rough, (coded.values(weight.shape) if coded else weight.float()).T, out=result[1])
        return result.view(*x.shape[:-1], -1)

    def _quantized(self, x: torch.Tensor, weight: torch.Tensor) -> Quantized | None:
        rows, depth = weight.shape
        if identity_of(weight) in self._sensitive or rows >= VOCABULARY or not group_of(depth):
            return quantize(weight[:, None], 8)
        if self._latest is None or self._latest[0] is not x:
            self._latest = None  # its memory is free before the next one's is taken
            self._latest = x, Inputs(*x.reshape(2, -1, depth))
        return quantize_for(weight.float(), self._latest[1]) or quantize(weight[:, None], 4)


def calibrate(model: Any, windows: torch.Tensor) -> Known:
    """The weights of a causal language model's linear layers in int4, or where that would hurt most
    in int8."""
    projections = _Projections(model)
    projections.run(windows[:1, :2])
    quantizing = _Quantizing(model, windows.shape, projections.found)
    quantizing.run(windows.repeat(2, 1))
    return quantizing.known
