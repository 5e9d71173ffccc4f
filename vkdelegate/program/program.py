"""A finished program, ready to be saved or loaded."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from vkdelegate.edge.host import HostOperator
from vkdelegate.errors import Error
from vkdelegate.program.borrowed import contents
from vkdelegate.program.container import Piece
from vkdelegate.program.files import replace_file


@dataclass(frozen=True)
class MethodReport:
    partitions: Sequence[str]
    host_operators: Sequence[HostOperator]


@dataclass(frozen=True)
class MemoryReport:
    arena_bytes: int
    lower_bound: int
    growable_count: int
    state_bytes: int


def _bytes(count: int) -> str:
    return f"{count:,} bytes" + (f" ({count / 1e6:.1f} MB)" if count >= 100_000 else "")


class Program:
    """What `to_program` returns. `bytes(program)` is its file.

    It refers to a large model's weights, and raises if they have changed by the time it is saved.
    """

    def __init__(
        self, pieces: Sequence[Piece], methods: Mapping[str, MethodReport], memory: MemoryReport
    ) -> None:
        self._pieces, self._methods, self._memory = pieces, methods, memory

    @property
    def host_ops(self) -> list[str]:
        """The operators left on the host, one name per node."""
        return [op.name for method in self._methods.values() for op in method.host_operators]

    @property
    def arena_bytes(self) -> int:
        """Planned bytes for activations and scratch, without constants and state."""
        return self._memory.arena_bytes

    def summary(self) -> str:
        lines = []
        for name, method in self._methods.items():
            counts = len(method.partitions), len(method.host_operators)
            lines.append(f"method {name}: {counts[0]} partition(s), {counts[1]} host operator(s)")
            lines += [f"  partition {i}: {text}" for i, text in enumerate(method.partitions)]
            lines += [f"  host: {operator}" for operator in method.host_operators]
        memory = self._memory
        lines += [
            "memory:",
            f"  arena: {_bytes(memory.arena_bytes)}",
            f"  lower bound: {_bytes(memory.lower_bound)}, the most that is alive at one moment",
        ]
        if memory.growable_count:
            lines.append(f"  sized at run time: {memory.growable_count} more block(s)")
        lines.append(f"  state: {_bytes(memory.state_bytes)}")
        lines.append(f"  file: {_bytes(sum(map(len, self._pieces)))}")
        return "\n".join(lines)

    def save(self, path: str | os.PathLike[str] | BinaryIO) -> None:
        """Writes the file. If that fails, what was at `path` stays as it was.

        A binary file object is written from where it stands, and stays open.
        """
        is_path = isinstance(path, str | os.PathLike)
        if not is_path and (not hasattr(path, "write") or isinstance(path, io.TextIOBase)):
            raise Error(f"save() takes a path or a binary file object, not a {type(path).__name__}")
        pieces = contents(self._pieces)
        try:
            if isinstance(path, str | os.PathLike):
                replace_file(Path(os.path.realpath(path)), pieces)
            else:
                for piece in pieces:
                    path.write(piece)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            name = f"'{path}'" if is_path else "to the file object"
            raise Error(f"cannot write {name}: {reason}") from error

    def __bytes__(self) -> bytes:
        return b"".join(contents(self._pieces))
