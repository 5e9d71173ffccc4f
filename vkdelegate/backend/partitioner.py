"""The Vulkan backend's face to `to_backend`."""

import functools
from collections.abc import Iterable
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from vkdelegate.backend.emit.glslang import CompileError, Glslang
from vkdelegate.backend.kernels.interface import Interface
from vkdelegate.backend.kernels.templates import render
from vkdelegate.backend.ops import lowering
from vkdelegate.backend.preprocess import preprocess
from vkdelegate.backend.rewrites.precision import PRECISIONS
from vkdelegate.backend.rewrites.quantize import BITS
from vkdelegate.backend.targets import Target, Wanted, resolve_targets
from vkdelegate.edge.delegate import Partitioner, Preprocessed
from vkdelegate.edge.sizes import Ranges
from vkdelegate.errors import ExportError, warn


class VulkanPartitioner(Partitioner):
    """Gives the device all that it can run.

    `weights` quantizes those of linear layers, convolutions and embeddings to "int8" or "int4".
    `targets` are names, `Target`s or target files; the default set runs on every device, and fast
    on each known family. `skip_ops` are operators to leave on the host. `require_full` raises if
    any stays there.
    """

    backend = device = "vulkan"

    def __init__(
        self,
        precision: str = "fp32",
        weights: str | None = None,
        targets: Iterable[Wanted] | None = None,
        skip_ops: Iterable[Any] = (),
        require_full: bool = False,
    ) -> None:
        if precision not in PRECISIONS:
            raise ExportError(
                f"precision={precision!r} is not available; use {' or '.join(PRECISIONS)}"
            )
        if weights not in (None, *BITS):
            raise ExportError(
                f"weights={weights!r} is not available; use None, {' or '.join(BITS)}"
            )
        self.precision, self.weights = precision, weights
        self.targets = resolve_targets(targets, halves=precision == "fp16")
        alone = isinstance(skip_ops, str) or callable(skip_ops)
        self.skip_ops = (skip_ops,) if alone else tuple(skip_ops or ())
        self.require_full = require_full

    def refusal(self, node: Node, ranges: Ranges) -> str | None:
        return lowering.refusal(node, ranges)

    def preprocess(self, partition: ExportedProgram) -> Preprocessed:
        return preprocess(partition, *self._toolchain, self.precision, self.weights)

    @functools.cached_property
    def _toolchain(self) -> tuple[list[Target], Glslang]:
        """The compiler, and the targets whose GLSL extensions it knows."""
        glslang, usable = Glslang(), []
        for target in self.targets:
            empty = Interface(target)
            try:
                fields = {"cooperative": True} if target.matrices else {}
                glslang.compile(render("include/prelude.glsl", empty, **fields) + "void main() {}")
                usable.append(target)
            except CompileError as error:
                warn(
                    f"the target '{target.name}' is left out, since {glslang.program} "
                    f"({glslang.version}) cannot compile it; a newer one may. {error}"
                )
        if not usable:
            raise ExportError(
                f"{glslang.program} ({glslang.version}) can compile none of the targets"
            )
        return usable, glslang
