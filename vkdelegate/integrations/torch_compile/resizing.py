"""Keeps `interpolate` whole while AOTAutograd traces, since its parts would differ from eager."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from vkdelegate.backend.ops.resizing import PACKETS
from vkdelegate.edge import torch_private


def _with_size(packet: Any, x: torch.Tensor, size: Sequence[int] | None, *options: Any) -> Any:
    """A `vec` overload as the default one, for sizes that may be symbolic."""
    *alignment, factors = options
    if size is not None:
        return packet.default(x, size, *alignment)
    size = [
        length * int(factor) if factor == int(factor) else torch.sym_int(length * factor)
        for length, factor in zip(x.shape[2:], factors, strict=True)
    ]
    return packet.default(x, size, *alignment, *factors)


@contextlib.contextmanager
def whole_resizes() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for packet in PACKETS:
            stack.enter_context(torch_private.traced_as(packet.default, None))
            vec = functools.partial(_with_size, packet)
            stack.enter_context(torch_private.traced_as(packet.vec, vec))
        yield
