"""The fused operators that `torch.nn`'s transformer layers call in inference, spelled out.

PyTorch has no decompositions of them. `torch.export` never meets them.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten

# The `mask_type` of a mask of [batch, keys]. The others broadcast as they are.
_OF_PADDING = 1


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    averages: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    if query is key is value:
        parts = list(F.linear(query, weight, bias).chunk(3, -1))
    else:
        parts = list(map(F.linear, (query, key, value), weight.chunk(3), bias.chunk(3)))
    q, k, v = (x.unflatten(2, (heads, width // heads)).transpose(1, 2) for x in parts)
    shares = query.new_empty(0)
    if mask is None and not need_weights:
        mixed = F.scaled_dot_product_attention(q, k, v)
    else:
        scores = (q * (width // heads) ** -0.5) @ k.mT
        if mask is not None:
            hidden = mask.bool()[:, None, None] if mask_type == _OF_PADDING else mask.bool()
            scores = scores.masked_fill(hidden, -math.inf)
        mixed = (odds := scores.softmax(-1)) @ v
        if need_weights:
            shares = odds.mean(1) if averages else odds
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), shares


def _encoder_layer(x: Tensor, width: int, heads: int, *arguments: Any) -> Tensor:
    projections, (has_gelu, norm_first, eps) = arguments[:4], arguments[4:7]
    norms, layers = (arguments[7:9], arguments[9:11]), (arguments[11:13], arguments[13:15])
    mask, mask_type = (*arguments[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        given: Any = *projections, mask, False, False, mask_type
        return _attention(x, x, x, width, heads, *given)[0]

    def feed(x: Tensor) -> Tensor:
        hidden = F.linear(x, *layers[0])
        return F.linear(F.gelu(hidden) if has_gelu else hidden.relu(), *layers[1])

    for block, (weight, bias) in zip((attend, feed), norms, strict=True):
        if norm_first:
            x = x + block(F.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), (width,), weight, bias, eps)
    return x


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
