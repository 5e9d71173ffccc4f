"""Collects the kernels of one partition, and decides which tensors are ever written to memory.

A pointwise result stays an expression, and is fused into whatever reads it, until that would
compute it twice or exceed what one shader can hold. Operators are lowered within the limits that
every device has, so any target can run their kernels.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch

from vkdelegate.backend.ir import dtypes
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import GUARANTEED, LARGEST_BYTES, TOO_LARGE, Buffer, Limits, Role
from vkdelegate.backend.ir.calls import Origin
from vkdelegate.backend.ir.expr import Expr, Load, Rewriter
from vkdelegate.backend.ir.kernel import Alias, Kernel, Pointwise, element_of
from vkdelegate.backend.ir.matmul_kernels import Contraction
from vkdelegate.backend.ir.tensor import Coordinates, Source, Tensor, axes
from vkdelegate.backend.ir.types import Format
from vkdelegate.edge import sizes
from vkdelegate.edge.dim_order import order_by_stride
from vkdelegate.edge.sizes import Shape, Size
from vkdelegate.edge.spec import TensorSpec

# Beyond these, drivers compile slowly and Python recurses deeply.
_MAX_DEPTH = 48
_MAX_TERMS = 700
_MAX_SYMBOLIC = 6
# Of the divisions in an index. A view leaves room for those of whatever reads it.
_MAX_NESTING, _MAX_VIEW_NESTING = 20, 6


class Unsupported(Exception):
    """Says why an operator call cannot be lowered or scheduled."""

    label = ""  # of that call


@contextlib.contextmanager
def naming(label: str) -> Iterator[None]:
    """Gives an `Unsupported` that passes through the label of the call that is to blame."""
    try:
        yield
    except Unsupported as reason:
        reason.label = label
        raise


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def fits(limits: Limits, *roots: Expr) -> bool:
    """Whether one shader can evaluate these."""
    terms = ex.walk(*roots)
    reads = list({term.buffer for term in terms if isinstance(term, Load)})
    return (
        len(terms) <= _MAX_TERMS
        and max(root.depth for root in roots) <= _MAX_DEPTH
        and max(root.nesting for root in roots) <= _MAX_NESTING
        and sum(isinstance(term, ex.Symbolic) for term in terms) <= _MAX_SYMBOLIC
        and limits.can_bind(reads, 1 + ex.has_checks(*roots))
    )


@dataclasses.dataclass(frozen=True)
class Result:
    """What eager PyTorch gives for the operator that is being lowered."""

    shape: Shape
    declared: torch.dtype
    used: bool = True
    is_dedicated: bool = False  # whether its memory lies outside the plan

    @property
    def dtype(self) -> torch.dtype:
        return dtypes.computed_in(self.declared)


class Graph:
    """`operand_type` is the narrowest in which attention may multiply."""

    def __init__(
        self, limits: Limits = GUARANTEED, operand_type: torch.dtype = torch.float32
    ) -> None:
        self.limits, self.operand_type = limits, operand_type
        self.kernels: list[Kernel] = []
        self.origins: list[Origin] = []  # of each kernel
        # Scratch that has turned out to be an output or to be roundable, and what takes its place.
        self.replacements: dict[Buffer, Buffer] = {}
        # What a run must check before it starts, and the message if that fails.
        self.assumptions: dict[Any, str] = {}
        # Of the operator that is being lowered.
        self.label = ""
        self.results: list[Result] = []
        self.arguments: list[TensorSpec | Any] = []  # as specs and numbers
        self.just_added: list[Kernel] = []  # by the one before it
        self._made: dict[Hashable, Tensor] = {}

    @property
    def result(self) -> Result:
        return self.results[0]

    def add(self, kernel: Kernel, operators: tuple[str, ...] = ()) -> None:
        self.kernels.append(kernel)
        self.origins.append(Origin(self.label, operators))

    def buffer(self, dtype: torch.dtype, count: Size, role: Role, **fields: Any) -> Buffer:
        buffer = Buffer(dtype, count, role, **fields)
        require(not _is_plain(count) or buffer.nbytes <= LARGEST_BYTES, TOO_LARGE)
        return buffer

    def constant(self, data: torch.Tensor, format: Format = Format.EXACT) -> Tensor:
        """A tensor in the file."""

        def make() -> Tensor:
            stored = self.buffer(data.dtype, data.numel(), Role.STORED, format=format, data=data)
            return Tensor.stored_in(stored, tuple(data.shape))

        return self.once((id(data), format), make)

    def once(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        """For work that several layers would repeat."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def assume(self, condition: Any, fault: str) -> None:
        """Makes a run fail unless a condition on sizes holds.

        Tracing takes every dynamic size to be at least 2, and its shapes may be wrong below that.
        """
        if sizes.expression(condition) is not True:
            self.assumptions.setdefault(condition, f"{self.label}: {fault}")

    def fits(self, *roots: Expr) -> bool:
        return fits(self.limits, *roots)

    def compute(
        self, shape: Sequence[Size], inputs: Sequence[Tensor], body: Callable[[Coordinates], Expr]
    ) -> Tensor:
        """The lazy tensor of `body`, which reads `inputs` with `at`."""
        count = sizes.typical(sizes.product(shape))
        for tensor in inputs:
            if count > 2 * sizes.typical(sizes.product(tensor.source.shape)):
                self.share(tensor)
        result = Tensor.computed(shape, body)
        pending = sorted(inputs, key=lambda tensor: tensor.source.body.depth)
        while not self.fits(result.source.body):
            require(pending, "it has more operands than one shader can take")
            self.spill(pending.pop())
            result = Tensor.computed(shape, body)
        return self.realize(result) if ex.stands_alone(result.source.body) else result

    def map(self, function: Callable[..., Expr], *inputs: Tensor, shape: Shape) -> Tensor:
        """`function` of the inputs' elements, which are broadcast to `shape`."""
        wide = [tensor.expand(shape) for tensor in inputs]
        return self.compute(shape, wide, lambda at: function(*(tensor.at(at) for tensor in wide)))

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x if x.dtype is dtype else self.map(lambda v: v.to(dtype), x, shape=x.shape)

    def convert(self, x: Any, dtype: torch.dtype) -> Tensor:
        """A tensor or a number as an explicit cast gives it: rounded, if that is to 16 bits."""
        if not isinstance(x, Tensor):
            return Tensor.computed((), lambda _: ex.rounded(x, dtype))
        if ex.rounded(x.source.body, dtype) is x.source.body:
            return x
        return self.map(lambda value: ex.rounded(value, dtype), x, shape=x.shape)

    def share(self, x: Tensor) -> Tensor:
        """For a tensor that is read several times: realizes it, unless it is as cheap as a load."""
        body = x.source.body
        return self.realize(x) if ex.loads(body) or body.depth > 4 else x

    def shallow(self, x: Tensor) -> Tensor:
        """`x`, or a copy if it ends a long chain of views, which each add to its index."""
        if all(coordinate.nesting <= _MAX_VIEW_NESTING for coordinate in x.coordinates):
            return x
        return self.realize(self.map(lambda value: value, x, shape=x.shape))

    def realize(self, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """Writes what `x` is a view of to memory, if it is not there yet.

        `order` lays out `x`'s own axes, where `x` is not a view.
        """
        return self._realize(x, order, is_spill=False)

    def spill(self, x: Tensor) -> Tensor:
        """The same for want of room in its reader. A target with more bindings may undo it."""
        return self._realize(x, None, is_spill=True)

    def _realize(self, x: Tensor, order: Sequence[int] | None, is_spill: bool) -> Tensor:
        source = x.source
        if not source.in_memory:
            if order is None or x.shape != source.shape or x.coordinates != axes(x.shape):
                order = _natural_order(source)
            whole = Tensor(source.shape, source, axes(source.shape)).permute(order)
            buffer = self.buffer(whole.dtype, whole.count, Role.SCRATCH, format=source.format)
            self.add(Pointwise(buffer, _flat_body(whole, buffer), is_spill), source.operators)
            source.store_in(buffer, order)
        return x

    def write(self, x: Tensor, format: Format = Format.EXACT) -> Buffer:
        """A new scratch buffer with `x` in row-major order."""
        output = self.buffer(x.dtype, x.count, Role.SCRATCH, format=format)
        self.add(Pointwise(output, _flat_body(x, output)), x.source.operators)
        return output

    def in_vectors(self, x: Tensor, axis: int) -> Tensor:
        """`x` in memory so that four neighbours along `axis`, which 4 divides, are one load."""
        order = [*(a for a in range(x.rank) if a != axis), axis]
        if not _loads_vectors(self.realize(x, order), axis):
            return Tensor.stored_in(self.write(x.permute(order)), x.shape, order)
        return x

    def lookup(self, positions: Tensor, extent: Size) -> Callable[[Coordinates], ix.Index]:
        """Makes indices of int32 `positions`, which are in memory and in [0, extent)."""
        return lambda at: ix.lookup(positions.at(at), extent)

    def is_stored(self, x: Tensor) -> bool:
        """Whether `x` is a constant that `pack` works on at load."""
        return all(load.buffer.role is Role.STORED for load in ex.loads(x.source.body))

    def resident(self, x: Tensor) -> Tensor:
        """`x`, reading copies on the device of the stored constants that it reads."""
        if all(load.buffer.role is not Role.STORED for load in ex.loads(x.source.body)):
            return x

        def on_device(load: Load) -> Expr:
            is_stored = load.buffer.role is Role.STORED
            return Load(load.index, load.buffer.uploaded) if is_stored else load

        source = dataclasses.replace(x.source, body=Rewriter(on_load=on_device)(x.source.body))
        return Tensor(x.shape, source, x.coordinates)

    def pack(self, x: Tensor, window_bytes: int, format: Format = Format.EXACT) -> Buffer:
        """`x` in row-major order: made once, at load, if it depends on constants alone."""
        from_file = Rewriter(
            on_load=lambda load: Load(load.index, load.buffer.copy_of or load.buffer)
        )
        loads = ex.loads(x.source.body)
        reads = {load.buffer.copy_of or load.buffer for load in loads}
        if (
            any(buffer.role is not Role.STORED for buffer in reads)
            or _has_symbols(x)
            or len(reads) >= self.limits.max_operands
            # Prepacking has no scratch, so it can page through one large constant at most.
            or sum(load.buffer.nbytes > window_bytes for load in loads) > 1
        ):
            return self.write(self.resident(x), format)
        if reads and all(buffer.format.is_rounded for buffer in reads):
            format = Format.ROUNDABLE
        output = self.buffer(x.dtype, x.count, Role.RESIDENT, format=format)
        self.add(Pointwise(output, from_file(_flat_body(x, output))))
        return output

    def packed(self, x: Tensor) -> Tensor:
        """`x`, read from what `pack` makes of it."""
        return Tensor.stored_in(self.pack(x, self.limits.window_bytes), x.shape)

    def roundable(self, x: Tensor) -> Tensor:
        """`x`, which has just been computed, with leave to store it in 16 bits."""
        body, is_lazy = x.source.body, not x.source.in_memory
        # What an earlier operator has written may have other readers. Of what this one has, only
        # a product's sums are as good as its result.
        for kernel in self.just_added:
            is_result = isinstance(kernel, Contraction) or not is_lazy
            if is_result and any(load.buffer is kernel.output for load in ex.loads(body)):
                rough = dataclasses.replace(kernel.output, format=Format.ROUNDABLE)
                self.replacements[kernel.output] = rough
        source = dataclasses.replace(x.source, format=Format.ROUNDABLE)
        return dataclasses.replace(x, source=source) if is_lazy else x

    def note_repacked(self, x: Tensor, packed: Tensor) -> None:
        """Says that `packed` has the elements of `x`, at the same coordinates."""
        whole = x.source.body
        if not isinstance(whole, Load) or whole.buffer.role is not Role.STORED:
            return
        # Only where `x` is the stored tensor as it is, or that matrix transposed.
        stored = whole.buffer
        for order in [range(x.rank), range(x.rank)[::-1]] * (x.count == stored.count):
            if _flat_body(x.permute(order), stored) is Load(element_of(stored), stored):
                self.add(Alias(stored.uploaded, _flat_body(packed.permute(order), stored)))
                return

    def deliver(self, x: Tensor, output: Buffer) -> None:
        """Makes `x`, in row-major order, the content of `output`; without a copy if it can."""
        body = _flat_body(x, output)
        if not isinstance(body, Load):
            self.add(Pointwise(output, body), x.source.operators)
        elif (
            (body.buffer.role, body.buffer.dtype) == (Role.SCRATCH, output.dtype)
            and (body.buffer.count, body.index) == (output.count, element_of(output))
            and self.replacements.get(body.buffer, body.buffer).role is Role.SCRATCH
        ):
            self.replacements[body.buffer] = output
        else:
            kind = Alias if output.role is Role.SCRATCH else Pointwise
            self.add(kind(output, body), x.source.operators)

    def output(self, x: Tensor, dtype: torch.dtype, order: Sequence[int], position: int) -> None:
        """Makes `x`, laid out in `order`, the call's argument at `position`."""
        if sizes.product(x.source.shape) == x.count:
            self.realize(x, order)
        self.deliver(x.permute(order), self.buffer(dtype, x.count, Role.OUTPUT, position=position))


def _is_plain(size: Size) -> bool:
    return isinstance(size, int)


def _flat_body(x: Tensor, buffer: Buffer) -> Expr:
    return x.at(ix.unflatten(element_of(buffer), x.shape))


def _has_symbols(x: Tensor) -> bool:
    return not _is_plain(x.count) or any(
        isinstance(term, ex.Symbolic) or (isinstance(term, ex.Indexed) and not term.index.is_fixed)
        for term in ex.walk(x.body)
    )


def _natural_order(source: Source) -> Sequence[int]:
    """The order of the source's largest operand, so that reading and writing run side by side."""
    reads = ex.loads(source.body)
    if not reads:
        return range(len(source.shape))
    largest = max(
        reads, key=lambda x: (sizes.typical(x.buffer.count), x.buffer.role is Role.SCRATCH)
    )
    strides = largest.index.strides
    steps = [strides.get(axis.atom) if axis.atom else None for axis in axes(source.shape)]
    # An operand that is broadcast says nothing of the axes that it lacks.
    if any(step is None and size != 1 for step, size in zip(steps, source.shape, strict=True)):
        return range(len(source.shape))
    return order_by_stride(steps)


def _loads_vectors(x: Tensor, axis: int) -> bool:
    at = list(axes(x.shape))
    at[axis] = ix.variable("quad", sizes.floor_divide(x.shape[axis], 4)) * 4
    first = x.at(at)
    at[axis] += ix.variable("lane", 4)
    spread = x.at(at)
    return (
        isinstance(first, Load)
        and isinstance(spread, Load)
        and first.index % 4 is ix.ZERO
        and spread.index - first.index is ix.variable("lane", 4)
    )
