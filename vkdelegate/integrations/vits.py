"""`transformers`' VITS speech synthesizer, in a form that exports whole, from tokens to samples."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vkdelegate.errors import ExportError

# The least width, height and slope in VITS's splines.
_LEAST = 1e-3


class Vits(nn.Module):
    """A `VitsModel`, whose own code branches on the text's length and gives its speech no bound.

    It takes one text's tokens, [1, length], and gives the waveform, [1, samples]. A frame has as
    many samples as the product of the model's `upsample_rates`, and a call whose speech would have
    more than `max_frames` fails. `speaker_id` is a tensor of one integer. `noise` stands for the
    normal random numbers: [1, 2, length] for the durations, and [1, flow_size, max_frames].
    """

    def __init__(self, model: Any, max_frames: int = 2048) -> None:
        super().__init__()
        if not all(hasattr(model, name) for name in ("text_encoder", "duration_predictor", "flow")):
            raise ExportError(f"Vits takes transformers' VitsModel, not a {type(model).__name__}")
        self.model: Any = model
        self.max_frames = max_frames
        self.train(model.training)

    def forward(
        self,
        input_ids: Tensor,
        speaker_id: Tensor | None = None,
        noise: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        model = self.model
        if input_ids.dim() != 2 or input_ids.shape[0] != 1:
            raise ExportError(f"Vits takes one text, [1, length], not {list(input_ids.shape)}")
        voice = None
        if speaker_id is not None and model.config.num_speakers > 1:
            voice = model.embed_speaker(speaker_id.view(1))[..., None]
        text = _encoded(model.text_encoder, input_ids)
        if model.config.use_stochastic_duration_prediction:
            drawn = torch.randn(1, 2, text.shape[2]) if noise is None else noise[0]
            logs = _drawn(model.duration_predictor, text, voice, drawn * model.noise_scale_duration)
        else:
            logs = model.duration_predictor(text, _unmasked(text), voice)
        ends = (logs.exp() * (1.0 / model.speaking_rate)).ceil().flatten().cumsum(0)

        frames = ends[-1].clamp(min=1).long().item()
        torch._check(frames >= 1)
        torch._check(frames <= self.max_frames)
        tokens = (ends <= torch.arange(frames)[:, None]).sum(1).clamp(max=text.shape[2] - 1)
        means, spreads = model.text_encoder.project(text)[:, :, tokens].chunk(2, 1)
        drawn = torch.randn(means.shape) if noise is None else noise[1][:, :, :frames]
        latents = means + drawn * spreads.exp() * model.noise_scale
        spectrogram = model.flow(latents, _unmasked(latents), voice, reverse=True)
        waveform: Tensor = model.decoder(spectrogram, voice)[:, 0]
        return waveform


def _unmasked(x: Tensor) -> Tensor:
    return x.new_ones(1, 1, 1)


def _encoded(encoder: Any, tokens: Tensor) -> Tensor:
    """As [1, channels, length]."""
    x: Tensor = encoder.embed_tokens(tokens) * math.sqrt(encoder.config.hidden_size)
    for layer in encoder.encoder.layers:
        x = layer.layer_norm(x + _attended(layer.attention, x[0]))
        x = layer.final_layer_norm(x + layer.feed_forward(x, _unmasked(x)))
    return x.transpose(1, 2)


def _attended(layer: Any, x: Tensor) -> Tensor:
    """Keys and values within a window of a query also have an embedding of their distance."""
    queries, keys, values = (
        each(x).unflatten(1, (layer.num_heads, -1)).transpose(0, 1)
        for each in (layer.q_proj, layer.k_proj, layer.v_proj)
    )
    queries = queries * layer.scaling
    scores, places, window = queries @ keys.mT, torch.arange(x.shape[0]), layer.window_size
    if window is not None:
        scores = scores + _shifted(queries @ layer.emb_rel_k.mT, places - places[:, None] + window)
    weights = scores.softmax(-1)
    mixed = weights @ values
    if window is not None:
        near = places[:, None] + torch.arange(-window, window + 1)
        mixed = mixed + _shifted(weights, near) @ layer.emb_rel_v
    result: Tensor = layer.out_proj(mixed.transpose(0, 1).flatten(1))
    return result


def _shifted(x: Tensor, columns: Tensor) -> Tensor:
    """Those columns of each row, with zeros for the ones that are outside."""
    is_inside = (columns >= 0) & (columns < x.shape[-1])
    taken = x.gather(-1, torch.where(is_inside, columns, 0).expand(x.shape[0], -1, -1))
    return torch.where(is_inside, taken, 0)


def _drawn(predictor: Any, text: Tensor, voice: Tensor | None, x: Tensor) -> Tensor:
    """The logarithms of the durations, from noise that runs backwards through the flows."""
    mask, text = _unmasked(text), predictor.conv_pre(text)
    if voice is not None:
        text = text + predictor.cond(voice)
    text = predictor.conv_proj(predictor.conv_dds(text, mask))
    # The first spline would only change the channel that is dropped.
    affine, _, *splines = predictor.flows
    for flow in reversed(splines):
        moved, kept = x.chunk(2, 1)
        shape = flow.conv_proj(flow.conv_dds(flow.conv_pre(kept), mask, text))
        x = torch.cat([kept, _inverse_spline(flow, shape.mT, moved.mT).mT], 1)
    logs: Tensor = affine(x.flip(1), mask, reverse=True)[0][:, :1]
    return logs


def _inverse_spline(flow: Any, shape: Tensor, y: Tensor) -> Tensor:
    """Of a monotonic rational-quadratic spline, which is the identity beyond its bound."""
    bins, bound = flow.num_bins, flow.tail_bound
    widths, heights, slopes = shape.split([bins, bins, bins - 1], -1)

    def knots(logits: Tensor) -> Tensor:
        shares = _LEAST + (1 - _LEAST * bins) * (logits / flow.filter_channels**0.5).softmax(-1)
        inner = 2 * bound * shares.cumsum(-1)[..., :-1] - bound
        return F.pad(F.pad(inner, (1, 0), value=-bound), (0, 1), value=bound)

    xs, ys = knots(widths), knots(heights)
    slopes = F.pad(_LEAST + F.softplus(slopes), (1, 1), value=1.0)
    lower = (y >= ys[..., 1:-1]).sum(-1, keepdim=True)
    (x0, x1), (y0, y1), (d0, d1) = (
        (each.gather(-1, lower), each.gather(-1, lower + 1)) for each in (xs, ys, slopes)
    )
    slope, rise = (y1 - y0) / (x1 - x0), y - y0
    bend = rise * (d0 + d1 - 2 * slope)
    a, b, c = (y1 - y0) * (slope - d0) + bend, (y1 - y0) * d0 - bend, slope * rise
    share = 2 * c / (b + (b * b + 4 * a * c).sqrt())
    return torch.where(y.abs() <= bound, x0 + share * (x1 - x0), y)
