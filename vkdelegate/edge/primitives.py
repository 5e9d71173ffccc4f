"""The operators that decompositions need and that PyTorch lacks. Each also runs in eager."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vkdelegate.edge.dim_order import library
from vkdelegate.edge.torch_private import OpOverload


def define(
    schema: str, fake: Callable[..., Tensor]
) -> Callable[[Callable[..., Tensor]], OpOverload]:
    def register(eager: Callable[..., Tensor]) -> OpOverload:
        name = library.define(schema)
        library.impl(name, eager, "CompositeExplicitAutograd")
        torch.library.register_fake(f"vkdelegate::{name}", fake, lib=library)
        operator: OpOverload = getattr(torch.ops.vkdelegate, name).default
        return operator

    return register


def _alike(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _part(z: Tensor, imaginary: bool) -> Tensor:
    """A copy, so that neither strides nor a pending conjugation matter."""
    return (
        (z.imag if imaginary else z.real).resolve_neg().clone(memory_format=torch.contiguous_format)
    )


def _unless(x: Tensor, failed: Tensor, fault: str) -> Tensor:
    """`x`; but if any element of `failed` is set, the run ends with the schema's `Fault` of that
    name."""
    if failed.any():
        raise ValueError(fault)
    return x.clone(memory_format=torch.contiguous_format)


def _fourier(x: Tensor, length: int, count: int, parts: int, sign: int) -> Tensor:
    """Along the last axis but one. The last has a real part, and perhaps an imaginary one."""
    signal = torch.complex(x[..., 0], x[..., 1:].sum(-1))
    whole = (
        torch.fft.fft(signal, length)
        if sign < 0
        else torch.fft.ifft(signal, length, norm="forward")
    )
    return torch.view_as_real(whole)[..., :count, :parts].contiguous()


def _row_order(pivots: Tensor, rows: int) -> Tensor:
    """For each row of an LU factorization, the row of the matrix that it was."""
    exchanges = torch.lu_unpack(torch.zeros(*pivots.shape[:-1], rows, pivots.shape[-1]), pivots)[0]
    return exchanges.argmax(-2)


def _orthogonalized(x: Tensor, rows: int) -> Tensor:
    """`x` times an orthogonal matrix that makes its columns' first `rows` orthogonal."""
    return x @ torch.linalg.svd(x[..., :rows, :]).Vh.mT


def _survivors(boxes: Tensor, groups: Tensor | None, threshold: float) -> Tensor:
    """Which of [..., boxes, 4] no earlier survivor of their group overlaps by more than the
    threshold."""
    low, high = boxes[..., :2], boxes[..., 2:]
    areas, kept = (high - low).prod(-1), torch.ones(boxes.shape[:-1], dtype=torch.bool)
    for n in range(boxes.shape[-2]):
        own, rest = slice(n, n + 1), slice(n + 1, None)
        if kept[..., n].any():
            ends = high[..., own, :].minimum(high[..., rest, :])
            shared = (ends - low[..., own, :].maximum(low[..., rest, :])).relu().prod(-1)
            covered = shared / (areas[..., own] + areas[..., rest] - shared) > threshold
            is_rival = groups is None or groups[..., rest] == groups[..., own]
            kept[..., rest] &= ~(covered & kept[..., own] & is_rival)
    return kept


def _random_bits(key: Tensor, stream: int, shape: Sequence[int]) -> Tensor:
    """Philox4x32-10, as in `shaders/include/integers.glsl`, of each element's number and the
    stream."""
    mask, first = 0xFFFFFFFF, np.arange(np.prod(shape, dtype=np.int64), dtype=np.uint64)
    words: list[Any] = [first, first * 0 + stream, first * 0, first * 0]
    keys = [int(key), int(key) >> 32]
    for _ in range(10):
        left, right = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        high = right >> 32 ^ words[1] ^ keys[0] & mask, left >> 32 ^ words[3] ^ keys[1] & mask
        words = [high[0], right & mask, high[1], left & mask]
        keys = [keys[0] + 0x9E3779B9, keys[1] + 0xBB67AE85]
    return torch.from_numpy((words[0] | words[1] << 32).view(np.int64)).view(list(shape))


def _suppressed(boxes: Tensor, scores: Tensor, groups: Tensor | None, threshold: float) -> Tensor:
    order = scores.sort(descending=True, stable=True).indices
    return order[
        _survivors(boxes[order].float(), None if groups is None else groups[order], threshold)
    ]


PART = define(
    "part(Tensor z, bool imaginary) -> Tensor",
    lambda z, _: z.new_empty(z.shape, dtype=z.dtype.to_real()),
)(_part)
for _key in ("Conjugate", "Negative"):  # or else PyTorch would resolve those by a copy first
    library.impl("part", torch.library.fallthrough_kernel, _key)
UNLESS = define("unless(Tensor x, Tensor failed, str fault) -> Tensor", _alike)(_unless)
FOURIER = define(
    "fourier(Tensor x, SymInt length, SymInt count, int parts, int sign) -> Tensor",
    lambda x, _, count, parts, sign: x.new_empty([*x.shape[:-2], count, parts]),
)(_fourier)
ROW_ORDER = define(
    "row_order(Tensor pivots, SymInt rows) -> Tensor",
    lambda pivots, rows: pivots.new_empty([*pivots.shape[:-1], rows], dtype=torch.int64),
)(_row_order)
ORTHOGONALIZED = define("orthogonalized(Tensor x, SymInt rows) -> Tensor", _alike)(_orthogonalized)
SURVIVORS = define(
    "survivors(Tensor boxes, Tensor? groups, float threshold) -> Tensor",
    lambda boxes, *_: boxes.new_empty(boxes.shape[:-1], dtype=torch.bool),
)(_survivors)
RANDOM_BITS = define(
    "random_bits(Tensor key, int stream, SymInt[] shape) -> Tensor",
    lambda key, _, shape: key.new_empty(shape),
)(_random_bits)
NMS = define(
    "nms(Tensor boxes, Tensor scores, Tensor? groups, float threshold) -> Tensor",
    lambda boxes, *_: boxes.new_empty(
        [torch.library.get_ctx().new_dynamic_size()], dtype=torch.int64
    ),
)(_suppressed)
