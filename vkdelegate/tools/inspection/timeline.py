"""Which bytes hold a value, and for how long, from the reads and writes of each step."""

from dataclasses import dataclass
from typing import NamedTuple


class Span(NamedTuple):
    memory: int
    offset: int
    nbytes: int

    def overlaps(self, other: "Span") -> bool:
        start = max(self.offset, other.offset)
        end = min(self.offset + self.nbytes, other.offset + other.nbytes)
        return self.memory == other.memory and start < end


@dataclass
class Lifetime:
    """`kind` is "input", "output", "state", "tensor" (between steps of the method) or "scratch"."""

    kind: str
    label: str
    memory: int
    offset: int
    nbytes: int
    first: int  # steps
    last: int
    block: str | None = None  # the label of the scratch that it lies in

    @property
    def span(self) -> Span:
        return Span(self.memory, self.offset, self.nbytes)


class Timeline:
    def __init__(self, dedicated: set[int]) -> None:
        """`dedicated` are the memories of constants and state, which lie outside the plan."""
        self.lifetimes: list[Lifetime] = []
        self.now = 0
        self._dedicated = dedicated
        self._alive: list[Lifetime] = []
        self._call_start = 0

    def begin_call(self) -> None:
        """Of a partition, a host operator or a copy. Scratch is what does not outlive one."""
        self._call_start = self.now + 1

    def read(self, span: Span, kind: str | None = None) -> None:
        for lifetime in (each for each in self._alive if each.span.overlaps(span)):
            lifetime.last = self.now
            if lifetime.kind == "scratch" and lifetime.first < self._call_start:
                lifetime.kind = "tensor"
            lifetime.kind = kind or lifetime.kind

    def write(
        self, span: Span, label: str, kind: str = "scratch", block: str | None = None
    ) -> None:
        if span.memory not in self._dedicated and span.nbytes > 0:
            self._alive = [each for each in self._alive if not each.span.overlaps(span)]
            self._alive.append(Lifetime(kind, label, *span, self.now, self.now, block))
            self.lifetimes.append(self._alive[-1])
