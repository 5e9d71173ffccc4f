"""Runs a chain of convolutions over a large image a band of rows at a time.

The tensors inside the chain then hold only a band, with the rows around it that later windows
reach, which neighbouring bands both compute. The chain's kernels depend on a symbol for the band,
and `band_loops.py` repeats their dispatches. The last one scatters its band into the whole result.
"""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from vkdelegate.backend.algorithms.padding import at_or
from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.calls import Call, Catalog, renamed
from vkdelegate.backend.ir.expr import Expr, Load, Rewriter
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.kernel import BAND, Band, Kernel, Pointwise, View, overwritten
from vkdelegate.backend.ir.matmul_kernels import Contraction, Convolution3x3
from vkdelegate.backend.ir.tensor import Coordinates, Tensor, axes
from vkdelegate.backend.schedule.band_reach import Read, Rows, Window, read_of, window_of
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size
from vkdelegate.passes.allocation import Lifetime, peak_bytes

# A chain has bands if one of its tensors may be so large. A band then takes an eighth of that.
LARGE_BYTES = 64 << 20
# A band has so many times the rows that it shares with its neighbours, unless it then is large.
_ROWS_PER_SHARED = 4
_LEAST_BANDS, _MOST_BANDS = 3, 128
# The most kernels of a chain, and the most of them after its last large tensor.
_MOST_KERNELS, _AFTERMATH = 64, 4
# The bands of a partition must leave at most this share of its scratch.
_WORTHWHILE = 0.75
# A band's height is a multiple of one of these, so that strides and Winograd's squares divide it.
_UNITS = (4, 8, 24)

_Layout = tuple[Rows, Window]


@dataclass(frozen=True)
class _Chain:
    """By each member's output, from the last member to the first."""

    layouts: dict[Buffer, _Layout]

    @property
    def last(self) -> _Layout:
        return next(iter(self.layouts.values()))

    @property
    def bands(self) -> int:
        return math.ceil(sizes.highest(self.last[0].height) / self.last[1].step)

    @property
    def inner(self) -> list[Buffer]:
        return list(self.layouts)[1:]

    @property
    def shared_rows(self) -> float:
        """The most that a band shares with its neighbours, in rows of the last member."""
        windows = [window for _, window in self.layouts.values()]
        return max(each.count / each.step - 1 for each in windows) * windows[0].step

    def band_bytes(self, buffer: Buffer) -> float:
        rows, window = self.layouts[buffer]
        return sizes.highest(rows.images * rows.width) * window.count * buffer.dtype.itemsize


def _kernel_of(call: Call) -> Kernel:
    given = dict(zip(call.form.stand_ins, call.buffers, strict=True))
    return renamed(call.form.kernel, given.__getitem__)


def _may_join(kernel: Kernel) -> bool:
    is_product = isinstance(kernel, Contraction) and kernel.product.batches == 1
    return (is_product or type(kernel) is Pointwise) and not kernel.has_checks


def _axis(kernel: Kernel) -> tuple[Index, Size, Expr]:
    """The variable that runs over its output, the elements for each of its values, and the
    expression that reads the image."""
    if isinstance(kernel, Contraction):
        return axes(kernel.left.shape)[1], kernel.product.columns, kernel.left.element
    assert kernel.position is not None
    return kernel.position, 1, kernel.result


def _in_rows(kernel: Kernel, rows: Rows) -> tuple[Rows, Expr] | None:
    """That expression, of the variables of rows whose width counts values of the axis."""
    variable, unit, expr = _axis(kernel)
    if (width := sizes.quotient(rows.width, unit)) is None:
        return None
    own = Rows(rows.images, rows.height, width)
    return own, Rewriter({variable: ix.flatten(own.variables, own.shape)})(expr)


class _Planner:
    def __init__(self, calls: Sequence[Call]) -> None:
        self._order = {call.outputs[0]: time for time, call in enumerate(calls)}
        self._writers = {call.outputs[0]: call for call in calls}
        self._readers = Counter(buffer for call in calls for buffer in call.reads)
        self.kernel = functools.cache(lambda buffer: _kernel_of(self._writers[buffer]))
        self._views, self._reads = functools.cache(self._find_views), functools.cache(self._find)
        self._taken: set[Buffer] = set()

    def _is_free(self, buffer: Buffer) -> bool:
        is_scratch = buffer.role is Role.SCRATCH and buffer in self._writers
        return is_scratch and buffer not in self._taken and _may_join(self.kernel(buffer))

    def _find_views(self, buffer: Buffer, depth: int = 4) -> list[tuple[Size, Size]]:
        """Heights and widths that its rows could have: by its own indices, or by those before."""
        variable, unit, expr = _axis(self.kernel(buffer))
        found = []
        for load in ex.loads(expr):
            before = (
                self._views(load.buffer, depth - 1) if depth and self._is_free(load.buffer) else []
            )
            for atom, stride in load.index.all_terms:
                if atom is variable.atom or (isinstance(atom, ix.Digit) and atom.base is variable):
                    inner = sizes.product((getattr(atom, "divisor", 1), unit))
                    found.append((atom.extent, inner))
                    for height, width in before:
                        if times := sizes.quotient(width, stride):
                            found.append((height, sizes.product((inner, times))))
        return list(dict.fromkeys(found))

    def _find(self, buffer: Buffer, rows: Rows) -> dict[Buffer, list[Read | None]] | None:
        """How its kernel reads each buffer that could be a band; None if it cannot be one."""
        kernel = self.kernel(buffer)
        if not (found := _in_rows(kernel, rows)):
            return None
        own, expr = found
        reads: dict[Buffer, list[Read | None]] = {}
        for load in ex.loads(expr):
            if load.buffer.role is Role.SCRATCH:
                reads.setdefault(load.buffer, []).append(read_of(load, expr, *own.variables[:2]))
        if isinstance(kernel, Contraction):
            reads |= {load.buffer: [None] for load in ex.loads(*kernel.right.expressions)}
        return reads

    def _chain(self, last: Buffer, rows: Rows, step: int) -> _Chain:
        layouts: dict[Buffer, _Layout] = {}
        # What each reader needs of a buffer; None where it needs all of it.
        needs: dict[Buffer, list[_Layout | None]] = {last: [(rows, Window(step, 0, step))]}
        while needs and len(layouts) < _MOST_KERNELS:
            buffer = max(needs, key=lambda each: self._order.get(each, -1))
            wanted = needs.pop(buffer)
            is_ours = buffer is last or (
                len(wanted) == self._readers[buffer] and self._is_free(buffer)
            )
            if not (is_ours and (layout := _covering(wanted))):
                continue
            if (reads := self._reads(buffer, layout[0])) is not None:
                layouts[buffer] = layout
                for source, each in reads.items():
                    needs.setdefault(source, []).append(
                        _covering([_reach(r, layout) for r in each])
                    )
        return _Chain(layouts)

    def _sized(self, last: Buffer, rows: Rows, unit: int) -> _Chain | None:
        """With bands of a good height, if it has large tensors and windows."""
        trial = self._chain(last, rows, unit)
        if not trial.inner or not trial.shared_rows:
            return None
        largest = max(sizes.highest(buffer.nbytes) for buffer in trial.inner)
        if not LARGE_BYTES <= largest < math.inf:
            return None
        height = sizes.highest(rows.height)
        usual = max(height * LARGE_BYTES / 8 / largest, _ROWS_PER_SHARED * trial.shared_rows)
        step = max(min(usual, height * LARGE_BYTES / largest), height / _MOST_BANDS)
        chain = self._chain(last, rows, math.ceil(step / unit) * unit)
        is_wasteful = 2 * chain.shared_rows > chain.last[1].step
        return None if chain.bands < _LEAST_BANDS or is_wasteful else chain

    def take(self, last: Buffer) -> _Chain | None:
        """The chain that ends in this buffer and spares the most bytes."""
        kernel, chains = self.kernel(last), []
        if last in self._taken or not (_may_join(kernel) and isinstance(kernel, Pointwise)):
            return None
        for height, width in self._views(last):
            images = sizes.quotient(last.count, sizes.product((height, width)))
            has_words = last.dtype.itemsize >= 4 or sizes.quotient(width, 4) is not None
            if images is not None and has_words and 1 < sizes.highest(height) < math.inf:
                chains += [self._sized(last, Rows(images, height, width), unit) for unit in _UNITS]

        def merit(chain: _Chain) -> tuple[float, float]:
            whole = sum(sizes.highest(buffer.nbytes) for buffer in chain.inner)
            return whole, -sum(map(chain.band_bytes, chain.inner))

        if best := max(filter(None, chains), key=merit, default=None):
            self._taken.update(best.layouts)
        return best


def _reach(read: Read | None, reader: _Layout) -> _Layout | None:
    window = read and window_of(read.row, reader[0].variables[1], reader[1])
    return (read.rows, window) if read and window else None


def _covering(needs: Sequence[_Layout | None]) -> _Layout | None:
    known = [need for need in needs if need]
    if len(known) < len(needs) or len({(rows, window.step) for rows, window in known}) != 1:
        return None
    return known[0][0], functools.reduce(Window.with_rows_of, (window for _, window in known))


def _view(shape: Sequence[Size], element: Callable[[Coordinates], Expr]) -> View:
    return View.of(Tensor.computed(shape, element))


class _Rewriter:
    """Makes the kernels of one chain."""

    def __init__(self, chain: _Chain, band: Size) -> None:
        self._layouts, self._band = chain.layouts, band
        self._buffers = {
            buffer: dataclasses.replace(buffer, count=sizes.product(self._shape(*layout)))
            for buffer, layout in list(chain.layouts.items())[1:]
        }

    @staticmethod
    def _shape(rows: Rows, window: Window) -> tuple[Size, Size, Size]:
        return rows.images, window.count, rows.width

    def _row(self, window: Window, local: Index) -> Index:
        return local + self._band * window.step + window.first

    def _moved(self, expr: Expr, rows: Rows, window: Window, at: Coordinates) -> Expr:
        """An expression of the variables of `rows`, at coordinates in a band."""
        image, row, place = rows.variables
        local = ix.variable("row of the band", window.count)
        # All bands have the same indices, so these are those of one that no edge is near.
        number = abs(window.first)
        inland = Rewriter({row: local + number * window.step + window.first})
        known: dict[Expr, Expr] = {}
        for load in ex.loads(expr):
            if load.buffer in self._buffers:
                read, (theirs, held) = read_of(load, expr, image, row), self._layouts[load.buffer]
                assert read is not None
                own = inland.index(read.row) - (number * held.step + held.first)
                index = ix.flatten([read.image, own, read.place], self._shape(theirs, held))
                known[load] = Load(index, self._buffers[load.buffer])
        nearest = self._row(window, at[1]).clamp(rows.height)
        moves = {image: at[0], row: nearest, local: at[1], place: at[2]}
        return Rewriter(moves)(Rewriter(known=known)(expr))

    def kernel(self, kernel: Kernel) -> Kernel:
        whole, window = self._layouts[kernel.output]
        found = _in_rows(kernel, whole)
        assert found is not None
        rows, expr = found
        shape = self._shape(rows, window)
        count, output = sizes.product(shape), self._buffers.get(kernel.output)
        if isinstance(kernel, Contraction):
            assert output is not None
            product = dataclasses.replace(kernel.product, rows=count)
            left_shape = (1, count, product.taps, product.depth)
            at = ix.unflatten(axes(left_shape)[1], shape)
            left = View(left_shape, self._moved(expr, rows, window, at))
            parts = output, kernel.result, product, left, kernel.right, kernel.operand_type
            return self._with_image(Contraction(*parts), kernel, rows, window)
        at = ix.unflatten(ix.variable("element" if output else "line", count), shape)
        value = self._moved(expr, rows, window, at)
        if output:
            return dataclasses.replace(kernel, output=output, result=value)
        row = self._row(window, at[1])
        place = ix.flatten([at[0], row.clamp(rows.height), at[2]], rows.shape)
        active = ex.inside(row, rows.height)
        scatter = kernel.output, value, count, 1, place, active, ex.number(0, value.dtype)
        rest = sizes.normal(rows.height - self._band * window.step)
        return Band(*scatter, overwritten, band=self._band, rows_left=rest)

    def _with_image(self, plain: Contraction, old: Kernel, rows: Rows, window: Window) -> Kernel:
        """A 3 x 3 convolution stays one, for Winograd's method, of a band without padding rows."""
        if not isinstance(old, Convolution3x3) or (rows.height, rows.width) != old.shape[2:]:
            return plain
        batch, channels, height, width = old.image.shape
        # With zeros beyond both ends, since a square mixes the rows around it into its results.
        top = old.padding[0] + 1
        padded = Rows(batch, height + 2 * top, width)
        taller = Window(window.step, window.first + 1, window.count + 2)
        image, row, place = padded.variables

        def element(at: Coordinates) -> Expr:
            value = at_or(old.image.tensor(), [image, at[1], row - top, place], 0)
            return self._moved(value, padded, taller, [at[0], *at[2:]])

        band = _view((batch, channels, taller.count, width), element)
        shape = (*old.shape[:2], window.count, old.shape[3])
        fields = {field.name: getattr(plain, field.name) for field in dataclasses.fields(plain)}
        return Convolution3x3(**fields, image=band, padding=(0, old.padding[1]), shape=shape)


def _scratch_bytes(calls: Sequence[Call]) -> int:
    spans: dict[Buffer, list[int]] = {}
    for time, call in enumerate(calls):
        for buffer in (*call.outputs, *call.reads):
            spans.setdefault(buffer, [time, time])[1] = time
    known = {b: sizes.highest(b.nbytes) for b in spans if b.role is Role.SCRATCH}
    return peak_bytes([Lifetime(int(n), *spans[b]) for b, n in known.items() if n < math.inf])


def in_bands(catalog: Catalog, calls: Sequence[Call]) -> list[Call]:
    """For the calls of a lowering."""
    large = {
        call.outputs[0]
        for call in calls
        if call.outputs[0].role is Role.SCRATCH
        and LARGE_BYTES <= sizes.highest(call.outputs[0].nbytes) < math.inf
    }
    if not large:
        return list(calls)
    planner, chains = _Planner(calls), dict[Buffer, _Chain]()
    for call in reversed(list(_soon_after(large, calls))):
        if chain := planner.take(call.outputs[0]):
            chains[call.outputs[0]] = chain
    banded = list(_replaced(catalog, calls, chains, planner))
    is_worth_it = _scratch_bytes(banded) <= _WORTHWHILE * _scratch_bytes(calls)
    return banded if is_worth_it else list(calls)


def _soon_after(large: Iterable[Buffer], calls: Sequence[Call]) -> Iterator[Call]:
    """Those that a chain may end in: up to a few kernels after a large tensor."""
    distances = dict.fromkeys(large, 0)
    for call in calls:
        distance = 1 + min(
            (distances.get(each, _AFTERMATH) for each in call.reads), default=_AFTERMATH
        )
        if distance <= _AFTERMATH:
            distances.setdefault(call.outputs[0], distance)
            yield call


def _replaced(
    catalog: Catalog, calls: Sequence[Call], chains: Mapping[Buffer, _Chain], planner: _Planner
) -> Iterator[Call]:
    """Each chain's members come together where its last one was."""
    origins = {call.outputs[0]: call.origin for call in calls}
    inner = {buffer for chain in chains.values() for buffer in chain.inner}
    for time, call in enumerate(calls):
        if chain := chains.get(call.outputs[0]):
            rewriter = _Rewriter(chain, sizes.Ranged(f"{BAND}{time}", 0, chain.bands - 1))
            for buffer in reversed(chain.layouts):
                yield catalog.call(rewriter.kernel(planner.kernel(buffer)), origins[buffer], {})
        elif call.outputs[0] not in inner:
            yield call
