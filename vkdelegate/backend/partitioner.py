"""The Vulkan backend's face to `to_backend`."""

import copy
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from vkdelegate.backend.emit.glslang import CompileError, Glslang
from vkdelegate.backend.ir.buffer import LARGEST_BYTES, TOO_LARGE
from vkdelegate.backend.kernels.interface import Interface
from vkdelegate.backend.kernels.rendering import render
from vkdelegate.backend.preprocess import Compiler
from vkdelegate.backend.rewrites.precision import PRECISIONS
from vkdelegate.backend.rewrites.quantize import BITS, Known
from vkdelegate.backend.rewrites.split_weights import first_piece, leads_to_pieces
from vkdelegate.backend.targets import Target, Wanted, resolve_targets
from vkdelegate.backend.targets.built_in import with_dots
from vkdelegate.edge.delegate import Partitioner, Preprocessed
from vkdelegate.edge.metadata import CallKeys
from vkdelegate.edge.sizes import Ranges
from vkdelegate.errors import ExportError, warn
from vkdelegate.passes import to_backend

_QUANTIZING = ("quantized_decomposed.quantize", "aten._int_mm")


class VulkanPartitioner(Partitioner):
    """Gives the device all that it can run.

    `weights` quantizes those of linear layers, convolutions and embeddings to "int8" or "int4".
    `activations="int8"` quantizes the inputs of such layers too, on GPUs with integer dot products.
    `targets` are names, `Target`s, target files, or the sets "phones", "pcs" and "software"; the
    default set runs on every device, and fast on each known family. `skip_ops` are operators to
    leave on the host. `require_full` raises if any stays there. `self_check=False` leaves out
    what a device needs to check and tune itself, which takes a few eager runs to make.
    `decompositions` maps operators, such as your own, to functions that compute them from others.
    """

    backend = device = "vulkan"
    draws_random_numbers = True

    def __init__(
        self,
        precision: str = "fp32",
        weights: str | None = None,
        targets: Iterable[Wanted] | None = None,
        skip_ops: Iterable[Any] = (),
        require_full: bool = False,
        activations: str | None = None,
        self_check: bool = True,
        decompositions: Mapping[Any, Callable[..., Any]] | None = None,
    ) -> None:
        if precision not in PRECISIONS:
            raise ExportError(
                f"precision={precision!r} is not available; use {' or '.join(PRECISIONS)}"
            )
        if weights not in (None, *BITS):
            raise ExportError(
                f"weights={weights!r} is not available; use None, {' or '.join(BITS)}"
            )
        if activations not in (None, "int8"):
            raise ExportError(f"activations={activations!r} is not available; use None or int8")
        self.precision, self.weights, self.activations = precision, weights, activations
        self.targets = resolve_targets(targets, precision == "fp16", activations is not None)
        self._has_codes = False
        alone = isinstance(skip_ops, str) or callable(skip_ops)
        self.skip_ops = (skip_ops,) if alone else tuple(skip_ops or ())
        self.require_full, self.self_check = require_full, self_check
        given = {} if decompositions is None else decompositions
        if not isinstance(given, Mapping) or not all(map(callable, given.values())):
            raise ExportError("decompositions must be a dict from operators to functions")
        self.decompositions = dict(given)
        # Weights that a calibration has quantized, in place of the plain rounding.
        self.calibrated: Known = {}
        self._refusals: dict[Hashable, str | None] = {}

    def suited_to(self, nodes: Sequence[Node]) -> "VulkanPartitioner":
        """A model that quantizes its activations gets the targets with dot products too."""
        if self.activations or not any(str(node.target).startswith(_QUANTIZING) for node in nodes):
            return self
        suited = copy.copy(self)
        for cached in ("_compiler", "_toolchain"):
            vars(suited).pop(cached, None)
        suited.targets, suited._has_codes = with_dots(self.targets), True
        return suited

    def refusal(self, node: Node, ranges: Ranges) -> str | None:
        if leads_to_pieces(node) and all(self._cuts(user, ranges) for user in node.users):
            return None
        if piece := first_piece(node):
            nbytes = node.meta["spec"].nbytes
            is_large = isinstance(nbytes, int) and nbytes > LARGEST_BYTES
            return TOO_LARGE if is_large else self._compiler.refusal(piece, ranges)
        used = {user.args[1] for user in node.users if user.target is operator.getitem}
        key = CallKeys().of_call(node), frozenset(used), *ranges.items()
        if key not in self._refusals:
            self._refusals[key] = self._compiler.refusal(node, ranges)
        return self._refusals[key]

    def _cuts(self, user: Node, ranges: Ranges) -> bool:
        """Whether a user of a large constant will run on the device, and take it in pieces."""
        if leads_to_pieces(user):
            takes_pieces = all(self._cuts(each, ranges) for each in user.users)
        else:
            takes_pieces = first_piece(user) is not None
        return takes_pieces and to_backend.refusal(self, ranges, user) is None

    def preprocess(self, partition: ExportedProgram) -> Preprocessed:
        return self._compiler.compile(partition, self._toolchain[1])

    @functools.cached_property
    def _compiler(self) -> Compiler:
        options = self.precision, self.weights, self.activations, self.self_check
        return Compiler(self._toolchain[0], *options, self._has_codes, self.calibrated)

    @functools.cached_property
    def _toolchain(self) -> tuple[list[Target], Glslang]:
        """The compiler, and the targets whose GLSL extensions it knows."""
        glslang, usable = Glslang(), []
        for target in self.targets:
            empty = Interface(target)
            try:
                has_matrices = bool(target.tuning.blocked.matrices)
                fields = {"cooperative": True, "halves": True} if has_matrices else {}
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
