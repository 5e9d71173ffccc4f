"""Blobs that stay in the model's own tensors until the file is written."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import xxhash

from vkdelegate.errors import ExportError


class Borrowed:
    """An array's elements in row-major order, and zeros after them. `key` is their checksum."""

    def __init__(self, array: npt.NDArray[Any], padding: int) -> None:
        self._array, self._padding = array, padding
        self.key = self._checksum()

    def __len__(self) -> int:
        return self._array.nbytes + self._padding

    def read(self) -> Iterator[bytes | memoryview]:
        """Only an array that is not row-major is copied."""
        yield self._array.ravel().view(np.uint8).data
        yield bytes(self._padding)

    def require_unchanged(self) -> None:
        if self._checksum() != self.key:
            raise ExportError(
                f"a weight of shape {list(self._array.shape)} was changed in place after the "
                "export. The program of a large model refers to its weights: save it before you "
                "change them, or export again"
            )

    def _checksum(self) -> int:
        state = xxhash.xxh3_64()
        for part in self.read():
            state.update(part)
        return state.intdigest()


def contents(pieces: Sequence[bytes | Borrowed]) -> Iterator[bytes | memoryview]:
    """The bytes of the pieces, one at a time. It raises at once if any has changed."""
    for piece in pieces:
        if isinstance(piece, Borrowed):
            piece.require_unchanged()
    return (part for p in pieces for part in (p.read() if isinstance(p, Borrowed) else [p]))
