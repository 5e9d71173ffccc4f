"""Fourier transforms, and the short-time ones. PyTorch decomposes `torch.fft` into the first
three."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from vkdelegate.edge.primitives import FOURIER, UNLESS
from vkdelegate.passes.decompositions.complex_numbers import joined, parts_of
from vkdelegate.passes.decompositions.tables import decomposes


def _along(x: Tensor, axis: int, length: Any, count: Any, parts: int, sign: int) -> Tensor:
    """`x` has a further last axis for the parts."""
    axis %= x.dim() - 1
    result: Tensor = FOURIER(x.movedim(axis, -2), length, count, parts, sign)
    return result.movedim(-2, axis)


def _whole(x: Tensor, axes: list[int], sign: int) -> Tensor:
    for axis in axes:
        length = x.shape[:-1][axis]
        x = _along(x, axis, length, length, 2, sign)
    return x


def _normalized(x: Tensor, lengths: list[Any], mode: int) -> Tensor:
    count = math.prod(lengths)
    return x if mode == 0 else x / (torch.sym_sqrt(count) if mode == 1 else count)


@decomposes("._fft_c2c")
def complex_to_complex(z: Tensor, axes: list[int], mode: int, forward: bool) -> Tensor:
    x = _whole(torch.stack(parts_of(z), -1), axes, -1 if forward else 1)
    return joined(*_normalized(x, [z.shape[axis] for axis in axes], mode).unbind(-1))


@decomposes("._fft_r2c")
def real_to_complex(x: Tensor, axes: list[int], mode: int, onesided: bool) -> Tensor:
    lengths = [x.shape[axis] for axis in axes]
    count = lengths[-1] // 2 + 1 if onesided else lengths[-1]
    y = _whole(_along(x.unsqueeze(-1), axes[-1], lengths[-1], count, 2, -1), axes[:-1], -1)
    return joined(*_normalized(y, lengths, mode).unbind(-1))


@decomposes("._fft_c2r")
def complex_to_real(z: Tensor, axes: list[int], mode: int, length: Any) -> Tensor:
    """Each frequency of the half that is given stands for its mirror image too."""
    last = axes[-1] % z.dim()
    x = _whole(torch.stack(parts_of(z), -1), axes[:-1], 1).narrow(last, 0, length // 2 + 1)
    k = torch.arange(x.shape[last], dtype=torch.int32).view(-1, *[1] * (z.dim() - last))
    x = _along(torch.where((k == 0) | (2 * k == length), x, 2 * x), last, length, length, 1, 1)
    return _normalized(x.squeeze(-1), [*(z.shape[axis] for axis in axes[:-1]), length], mode)


decomposes("prims.fft_c2c")(lambda z, axes, forward: complex_to_complex(z, axes, 0, forward))
decomposes("prims.fft_r2c")(lambda x, axes, onesided: real_to_complex(x, axes, 0, onesided))
decomposes("prims.fft_c2r")(lambda z, axes, length: complex_to_real(z, axes, 0, length))


def _window(window: Tensor | None, length: int | None, n_fft: int) -> Tensor:
    window = torch.ones(length or n_fft) if window is None else window
    before = (n_fft - window.shape[0]) // 2
    return pad(window, (before, n_fft - window.shape[0] - before))


@decomposes(".stft.default")
def stft(
    x: Tensor,
    n_fft: int,
    hop: int | None,
    length: int | None,
    window: Tensor | None,
    normalized: bool,
    onesided: bool | None,
    as_complex: bool | None,
    aligns_to_window: bool | None = None,
) -> Any:
    if aligns_to_window:
        return NotImplemented
    frames = x.unfold(-1, n_fft, hop or n_fft // 4) * _window(window, length, n_fft)
    if frames.is_complex():
        spectra = complex_to_complex(frames, [-1], int(normalized), True)
    else:
        spectra = real_to_complex(frames, [-1], int(normalized), onesided is not False)
    real, imaginary = (part.transpose(-1, -2) for part in parts_of(spectra))
    is_complex = frames.is_complex() if as_complex is None else as_complex
    return joined(real, imaginary) if is_complex else torch.stack([real, imaginary], -1)


def _overlapped(frames: Tensor, hop: int, first: int, count: Any) -> Tensor:
    """So many samples of the sum of [..., frames, n_fft], where each starts a hop after the
    last."""
    n_fft, place = frames.shape[-1], torch.arange(count, dtype=torch.int32) + first
    frame = (place // hop)[:, None] - torch.arange(-(-n_fft // hop), dtype=torch.int32)
    offset = place[:, None] - frame * hop
    is_inside = (frame >= 0) & (frame < frames.shape[-2]) & (offset < n_fft)
    terms = frames[..., torch.where(is_inside, frame, 0), torch.where(is_inside, offset, 0)]
    return torch.where(is_inside, terms, 0).sum(-1)


@decomposes(".istft")
def istft(
    z: Tensor,
    n_fft: int,
    hop: int | None,
    window_length: int | None,
    window: Tensor | None,
    center: bool,
    normalized: bool,
    _: bool | None,
    length: Any,
    as_complex: bool,
) -> Any:
    if as_complex:
        return NotImplemented
    hop, window = hop or n_fft // 4, _window(window, window_length, n_fft)
    spectra = joined(*(part.transpose(-1, -2) for part in parts_of(z)))
    frames = complex_to_real(spectra, [-1], 1 if normalized else 2, n_fft) * window
    first, whole = n_fft // 2 if center else 0, n_fft + hop * (frames.shape[-2] - 1)
    count = whole - 2 * first if length is None else length
    envelope = _overlapped(window.square().expand(frames.shape[-2:]), hop, first, count)
    envelope = torch.where(torch.arange(count, dtype=torch.int32) < whole - first, envelope, 1)
    signal = _overlapped(frames, hop, first, count) / envelope
    return UNLESS(signal, envelope < 1e-11, "WindowsLeaveGaps")
