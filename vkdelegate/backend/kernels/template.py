"""What an entry of the registry of templates says."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.kernel import Kernel
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.targets import Target


@dataclass(frozen=True)
class Shader:
    build: Callable[[Any, Interface], Dispatch] | None  # None where there is nothing to do
    # A run takes the shader of the least such bound that the kernel's `height` keeps to.
    most_rows: float = math.inf


@dataclass(frozen=True)
class Template:
    """One way to compute a kind of kernel.

    For an abstract kernel, a schedule has the cheapest template that applies `arrange` it. A kernel
    that this gives may name the template, which then builds it. Any other kernel is built by the
    templates that serve it.
    """

    name: str
    serves: type[Kernel]

    def applies(self, kernel: Any, target: Target) -> bool:
        return True

    def cost(self, kernel: Any, target: Target) -> float:
        """An estimate of the time, in any unit that the templates for a kind of kernel share."""
        return 0

    def arrange(self, graph: Graph, kernel: Any, target: Target) -> None:
        """Lays out an abstract kernel's operands, and adds the kernels that fill its output."""
        raise NotImplementedError

    def shaders(self, kernel: Any, target: Target) -> list[Shader]:
        raise NotImplementedError


@dataclass(frozen=True)
class Direct(Template):
    """A template that reads its operands in whatever layout they have."""

    shader: Shader

    def shaders(self, kernel: Any, target: Target) -> list[Shader]:
        return [self.shader]
