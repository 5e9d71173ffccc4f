"""Prints indices and expressions as GLSL statements.

Each is printed once, and in the outermost scope where all that it depends on is known: software
drivers do not hoist work out of loops themselves. Arithmetic is safe anywhere, but a load is never
hoisted across a guard, or across a write that it may depend on. `Printer._outermost` has the rule.
"""

import enum
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.buffer import Buffer
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.ir.operations import Operation
from vkdelegate.backend.ir.types import Format
from vkdelegate.backend.kernels import glsl
from vkdelegate.backend.kernels.interface import Interface, Operand
from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Size

# Push constants kept for what cannot be written into the source.
_RESERVED_WORDS = 8
# A size with more divisions and bounds than this is pushed whole, and not as its factors.
_MOST_FUNCTIONS = 4
# Offsets and strides within a tile, which do not change from layer to layer, are no larger.
_MOST_IMMEDIATE = 64
_CALL, _CALLS_PER_BLOCK = re.compile(r"\b(?:[fi]\d\d_\w+|pick|advanced)\("), 8


@dataclass(frozen=True)
class Ref:
    """A GLSL name or literal. `uniform` says that a whole workgroup has the same value."""

    text: str
    level: int = 0
    uniform: bool = True

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Run:
    """The part of an axis that one repetition of the dispatch covers."""

    first: Ref
    count: Ref


@dataclass
class _Scope:
    is_guarded: bool = False
    statements: list[str] = field(default_factory=list)


class Decoding(enum.Enum):
    """What a load of `Format.SCALED` activations gives."""

    EXACT = "decoded({})"
    # The halves as they are: `ACTIVATION_SCALE` times the value, where float16 holds that.
    QUICK = "widen_four({})"
    # The value, where `Printer.are_held` then says so.
    HOPEFUL = "widen_four({}) * (1.0 / ACTIVATION_SCALE)"
    # Something that is zero only if the value is.
    BITS = "undecoded({})"


class Printer:
    """`shared` pushes fixed sizes too, so that layers of other sizes get the same shader.

    `addresses` reads what a whole workgroup shares through addresses, if the target likes to.
    """

    def __init__(
        self,
        interface: Interface,
        shared: bool,
        addresses: bool = False,
        decoding: Decoding = Decoding.EXACT,
    ) -> None:
        self.interface, self.decoding = interface, decoding
        self._shared, self._addresses = shared, addresses
        self._immediates = interface.target.tuning.immediates
        self._quirks = interface.target.quirks
        self._scopes = [_Scope()]
        self._known: dict[Any, Ref] = {}
        self._count = 0
        self._pushed: dict[int, str] = {}
        self._hoped: dict[Buffer, dict[Ref, None]] = {}

    def bind(self, what: Index | Expr, text: str, uniform: bool = False) -> None:
        """Says what the template calls a variable or a `Local`, from the current scope inwards."""
        key = what.atom if isinstance(what, Index) else what
        self._known[key] = Ref(text, len(self._scopes) - 1, uniform)

    def run(self, axis: str, unit: int = 1) -> Run:
        """Counted in units."""
        first, count = self.interface.split.runs[axis]
        if first == 0:
            return Run(Ref("0"), self.size(sizes.ceil_divide(count, unit)))
        first, count = (self.interface.parameter(each) for each in (first, count))
        if unit > 1:
            first, count = f"({first} / {unit})", f"(({count} + {unit - 1}) / {unit})"
        return Run(Ref(first), Ref(count))

    def bind_run(self, variable: Index) -> None:
        """For a variable that has one value in a repetition."""
        if isinstance(variable.atom, ix.Var):
            self.bind(variable, self.run(variable.atom.name).first.text, uniform=True)

    def enter(self) -> None:
        """Opens the body of a loop, or a block that every invocation runs."""
        self._scopes.append(_Scope())

    def enter_guarded(self) -> None:
        """Opens a block that only some invocations run."""
        self._scopes.append(_Scope(is_guarded=True))

    def leave(self) -> str:
        """Closes the innermost scope, and returns its statements."""
        text = self.take()
        self._scopes.pop()
        self._known = {k: ref for k, ref in self._known.items() if ref.level < len(self._scopes)}
        return text

    def take(self) -> str:
        """The statements of the innermost scope so far. It stays open."""
        statements = self._scopes[-1].statements
        lines = _in_short_blocks(statements) if self._quirks.slow_inlining else statements
        text = "\n".join(lines)
        statements.clear()
        return text

    def _let(self, kind: str, text: str, *parts: Ref) -> Ref:
        if (kind, text) not in self._known:
            level = max((part.level for part in parts), default=0)
            self._count += 1
            ref = Ref(f"t{self._count}", level, all(part.uniform for part in parts))
            self._scopes[level].statements.append(f"{kind} {ref} = {text};")
            self._known[kind, text] = ref
        return self._known[kind, text]

    # ---- Indices ----

    def _has_room(self, words: int) -> bool:
        """For push constants that could also be literals."""
        return self.interface.spare_words - words >= _RESERVED_WORDS

    def size(self, size: Size) -> Ref:
        if isinstance(size, int):
            is_pushed = self._shared and abs(size) > 4 and size not in self._pushed
            if is_pushed and self._has_room(1):
                is_own = self.interface.target.tuning.separate_sizes
                push = self.interface.own_parameter if is_own else self.interface.parameter
                self._pushed[size] = push(size)
            return Ref(self._pushed.get(size) or glsl.integer(size))
        compound = size.is_Add or size.is_Mul or size.is_Pow
        if (
            not compound
            or not _is_polynomial(size)
            or len(size.atoms(sympy.core.function.Application)) > _MOST_FUNCTIONS
        ):
            return Ref(self.interface.parameter(size))
        # Only the factors are pushed: a kernel has few of them, and many products.
        factors = [size.base] * int(size.exp) if size.is_Pow else size.args
        parts = [glsl.integer(int(f)) if f.is_Integer else self.size(f).text for f in factors]
        return self._let("int", (" + " if size.is_Add else " * ").join(parts))

    def _is_immediate(self, index: Index) -> bool:
        offset = index.offset
        is_small = isinstance(offset, int) and 0 < offset <= _MOST_IMMEDIATE
        return self._immediates and is_small and bool(index.terms)

    def index(self, index: Index) -> Ref:
        if index not in self._known and self._is_immediate(index):
            base = self.index(index - index.offset)
            self._known[index] = self._let("int", f"{base} + {index.offset}", base)
        if index not in self._known:
            terms = [(self._atom(atom), coefficient) for atom, coefficient in index.terms]
            total = self.size(index.offset) if index.offset != 0 or not terms else None
            for ref, coefficient in sorted(terms, key=lambda term: term[0].level):
                if coefficient != 1:
                    is_stride = self._immediates and ref.level == len(self._scopes) - 1 > 0
                    is_literal = (
                        is_stride
                        and isinstance(coefficient, int)
                        and 0 < coefficient <= _MOST_IMMEDIATE
                    )
                    factor = coefficient if is_literal else self.size(coefficient)
                    ref = self._let("int", f"{ref} * {factor}", ref)
                total = ref if total is None else self._let("int", f"{total} + {ref}", total, ref)
            assert total is not None
            self._known[index] = total
        return self._known[index]

    def _atom(self, atom: ix.Atom) -> Ref:
        if isinstance(atom, ix.Digit):
            ref = self.index(atom.base)
            if atom.divisor != 1:
                ref = self._divide(ref, "/", atom.divisor)
            return self._divide(ref, "%", atom.extent) if atom.wraps else ref
        if isinstance(atom, ix.Clamp):
            return self._clamp(self.index(atom.base), atom.extent)
        if isinstance(atom, ix.Lookup):
            # Where its result is discarded, an invocation may find anything in memory: it reads an
            # empty tensor, or repeats a row that its owner is overwriting.
            return self._clamp(self.value(atom.value), atom.extent)
        return self._known[atom]

    def _clamp(self, ref: Ref, extent: Size) -> Ref:
        return self._let("int", f"max(min({ref}, {self.size(sizes.normal(extent - 1))}), 0)", ref)

    def _divide(self, ref: Ref, operator: str, size: Size) -> Ref:
        divisor = self.size(size).text
        if divisor.isdigit() and size & (size - 1) == 0 and size > 0:
            text = f"{ref} >> {size.bit_length() - 1}" if operator == "/" else f"{ref} & {size - 1}"
            return self._let("int", text, ref)
        if sizes.lowest(size) < 1:
            divisor = f"max({divisor}, 1)"
        return self._let("int", f"int(uint({ref}) {operator} uint({divisor}))", ref)

    # ---- Values ----

    def value(self, expr: Expr) -> Ref:
        if expr not in self._known:
            self._known[expr] = self._value(expr)
        return self._known[expr]

    def _value(self, expr: Expr) -> Ref:
        if isinstance(expr, ex.Const):
            return Ref(glsl.literal(expr))
        if isinstance(expr, ex.Symbolic):
            return self._symbolic(expr)
        if isinstance(expr, ex.Position):
            return self.index(expr.index)
        if isinstance(expr, ex.Load):
            return self._load(expr)
        assert isinstance(expr, ex.Op)
        if expr.operation is Operation.FLUSHED and isinstance(load := expr.operands[0], ex.Load):
            return self._load(load, may_flush=load.buffer.dtype is torch.float16)
        parts = [self.value(operand) for operand in expr.operands]
        if expr.operation is Operation.CHECK:
            status = self._view(self.interface.status(), "uint")
            report = f"if ({parts[1]}) atomicOr({status}[0], uint({parts[2]}));"
            self._scopes[-1].statements.append(report)
            return parts[0]
        return self._let(glsl.TYPES[expr.dtype], glsl.spelling(expr).format(*parts), *parts)

    def quads(
        self, expr: Expr, at: Mapping[Index, Index], along: Index, first: Index, count: int = 4
    ) -> list[str]:
        """Vectors of four of an expression `at` some place, for `count` values of a variable."""
        values = [self.value(ex.Rewriter({**at, along: first + n})(expr)) for n in range(count)]
        kind = "vec4" if expr.dtype.is_floating_point else "ivec4"
        return ["{}({}, {}, {}, {})".format(kind, *values[n:]) for n in range(0, count, 4)]

    def _symbolic(self, expr: ex.Symbolic) -> Ref:
        push = self.interface.parameter
        if expr.dtype is torch.int64:
            words = push(expr.value, "LowWord"), push(expr.value, "HighWord")
            return self._let("uvec2", "uvec2({}, {})".format(*words))
        if expr.dtype is torch.int32:
            return Ref(push(expr.value, "LowWord"))
        real = f"intBitsToFloat({push(expr.value, 'Float32')})"
        return self._let(glsl.TYPES[expr.dtype], f"{glsl.TYPES[expr.dtype]}({real})")

    # ---- Memory ----

    def _view(self, operand: Operand, kind: str) -> str:
        operand.views[kind] = None
        return f"{operand.name}_{kind}" + (".v" if operand.binding == "Address" else "")

    def fetch(self, operand: Operand, kind: str, index: object, halves: bool = False) -> str:
        """GLSL for one element of an operand, seen as an array of `kind`, or of four `halves`."""
        if operand.has_texels:
            texel = f"texelFetch({operand.name}, {index})"
            return f"ivec4({texel})" if operand.binding == "WordTexels" else texel
        if halves:
            return f"widen_four({self._view(operand, 'uvec2')}[{index}])"
        return f"{self._view(operand, kind)}[{index}]"

    def fetch_ahead(
        self, operand: Operand, kind: str, base: Ref, ahead: int, halves: bool = False
    ) -> str:
        """The same for the vector of four at `base + ahead`."""
        if operand.binding != "Address" or ahead < 0:
            return self.fetch(operand, kind, f"{base} + {ahead}" if ahead else base, halves)
        view, nbytes = ("uvec2", 8) if halves else (kind, 16)
        operand.views[view] = None
        address = self._let("uvec2", f"advanced({operand.name}, {base} * {nbytes})", base)
        vector = f"Pointer_{operand.name}_{view}({address}).v[{ahead}]"
        return f"widen_four({vector})" if halves else vector

    def _shifted(self, at: Ref, shift: Size, width: int) -> Ref:
        """`at` counts groups of so many elements."""
        if shift == 0:
            return at
        if isinstance(shift, int):
            return self._let("int", f"{at} + {self.size(shift // width)}", at)
        pushed = self.interface.parameter(shift)
        return self._let("int", f"{at} + ({pushed} >> {width.bit_length() - 1})", at)

    def _outermost(self, load: ex.Load, level: int) -> int:
        """How far a load may be hoisted, if its index is known from `level` inwards."""
        innermost, count = len(self._scopes) - 1, load.buffer.count
        if level == innermost or load.buffer in self.interface.outputs:
            return innermost
        # A loop that takes no turn is a guard too, of a tensor that is empty.
        if sizes.lowest(count) < 1 and not load.index.within(count):
            return innermost
        return max([level, *(n for n, scope in enumerate(self._scopes) if scope.is_guarded)])

    def _place(self, load: ex.Load, width: int, halves: bool) -> tuple[Operand, Ref, int]:
        """The binding; and the number of the load's group of `width` elements, in two parts."""
        index, stored = load.index // width, load.buffer.dtype
        uniform = self._addresses and all(self._atom(atom).uniform for atom, _ in index.terms)
        operand, shift = self.interface.reading(load.buffer, uniform, halves)
        # Loads through an address that are a constant apart share their arithmetic.
        apart = width == 4 and stored.itemsize == 4 and operand.binding == "Address"
        ahead = index.offset if apart and not self._shared and isinstance(index.offset, int) else 0
        at = self._shifted(self.index(index - ahead), shift, width)
        return operand, replace(at, level=self._outermost(load, at.level)), ahead

    def _load(self, load: ex.Load, may_flush: bool = False) -> Ref:
        lane, stored, format = load.index % 4, load.buffer.dtype, load.buffer.format
        # Where the place in a group of four is known, one load serves all four.
        grouped = not lane.terms and isinstance(lane.offset, int) and stored is not torch.int64
        is_coded = format is Format.SCALED and self.decoding is not Decoding.QUICK
        may_flush |= format.is_rounded
        halves = not is_coded and ((grouped and may_flush) or format is Format.SCALED)
        operand, at, ahead = self._place(load, 4 if grouped else 1, halves)
        kind = glsl.TYPES[load.dtype]
        if stored.itemsize < 4 and not (halves or is_coded):
            bits = self._field(operand, at, lane.offset if grouped else None, stored.itemsize)
            return self._let(kind, glsl.from_field(stored).format(bits), bits)
        if not (grouped or operand.has_texels or format is Format.SCALED):
            return self._let(kind, self.fetch(operand, kind, at), at)
        vector = "vec4" if stored.is_floating_point else "ivec4"
        group = at if grouped else self._let("int", f"{at} >> 2", at)
        if is_coded:
            bits = self._let("uvec2", self.fetch(operand, "uvec2", group), group)
            text = self.decoding.value.format(bits)
            if self.decoding is Decoding.HOPEFUL:
                self._hoped.setdefault(load.buffer, {})[bits] = None
        else:
            text = self.fetch_ahead(operand, vector, group, ahead, halves)
        four = self._let(vector, text, group)
        if grouped:
            return Ref(f"{four}.{'xyzw'[lane.offset]}", four.level, four.uniform)
        return self._let(kind, f"pick({four}, {at})", four)

    def start_loads(self, exprs: Iterable[Expr]) -> None:
        """Loads their activations in 16 bits, so that none waits for the branch that decodes
        another."""
        for load in ex.loads(*exprs):
            if (
                load.buffer.format is Format.SCALED
                and not load.parts
                and not (load.index % 4).terms
            ):
                self.words(load, 4)

    def are_held(self) -> str:
        """GLSL for whether the loads that were `Decoding.HOPEFUL` have given their values."""
        tests = []
        for groups in self._hoped.values():
            firsts = " + ".join(f"widen_four({bits}).x" for bits in groups)
            tests.append(f"are_held({firsts}, {' | '.join(f'{b}.x | {b}.y' for b in groups)})")
        return " && ".join(tests)

    def words(self, one: ex.Load, count: int) -> Ref:
        """The bits of the 4 or 8 halves, from an index that `count` divides, that have this one."""
        operand, at, _ = self._place(one, count, halves=False)
        return self._let(f"uvec{count // 2}", self.fetch(operand, f"uvec{count // 2}", at), at)

    def halves(self, first: ex.Load, count: int) -> list[Ref]:
        """The same as one `f16vec4` or two."""
        if self.interface.reading(first.buffer, halves=True)[0].has_texels:
            loads = [ex.Load(first.index + n, first.buffer) for n in range(0, count, 4)]
            places = [self._place(load, 4, halves=True) for load in loads]
            return [
                self._let("f16vec4", f"f16vec4({self.fetch(operand, 'vec4', at)})", at)
                for operand, at, _ in places
            ]
        bits = self.words(first, count)
        pairs = ("xy", "zw")[: count // 4]
        return [self._let("f16vec4", f"as_halves({bits}.{pair})", bits) for pair in pairs]

    def _field(self, operand: Operand, at: Ref, lane: int | None, size: int) -> Ref:
        """A word whose low bits are an element of `size` bytes. With a lane, `at` counts fours."""
        if lane is None:
            word = self.fetch(operand, "uint", f"{at} >> {3 - size}")
            return self._let("uint", f"{word} >> ({at} * {8 * size} & 31)", at)
        kind = "uint" if size == 1 else "uvec2"
        four = self._let(kind, self.fetch(operand, kind, at), at)
        word = four.text if size == 1 else f"{four}.{'xy'[lane // 2]}"
        return self._let("uint", f"{word} >> {lane * 8 * size % 32}", four)

    def element(self, buffer: Buffer, at: Index, read: bool = True) -> str:
        """An element of the output, which has words of its own."""
        operand, shift = self.interface.writing(buffer)
        operand.read |= read
        view = self._view(operand, glsl.TYPES[buffer.dtype])
        return f"{view}[{self._shifted(self.index(at), shift, 1)}]"

    def store(self, buffer: Buffer, at: Index, value: Expr) -> str:
        """The statement that writes one such element."""
        return f"{self.element(buffer, at, read=False)} = {self.value(value)};"

    def store_four(self, buffer: Buffer, group: Index, values: Sequence[Expr]) -> str:
        """The statements that write elements 4 * group to 4 * group + 3."""
        operand, shift = self.interface.writing(buffer)
        a, b, c, d = map(self.value, values)
        at = self._shifted(self.index(group), shift, 4)
        if buffer.format is Format.SCALED:
            return f"{self._view(operand, 'uvec2')}[{at}] = encoded(vec4({a}, {b}, {c}, {d}));"
        if buffer.dtype.itemsize < 4:
            w, x, y, z = (glsl.to_field(buffer.dtype).format(each) for each in (a, b, c, d))
            if buffer.dtype.itemsize == 1:
                return (
                    f"{self._view(operand, 'uint')}[{at}] = {w} | {x} << 8 | {y} << 16 | {z} << 24;"
                )
            return (
                f"{self._view(operand, 'uvec2')}[{at}] = uvec2({w} | {x} << 16, {y} | {z} << 16);"
            )
        if buffer.dtype is torch.int64:
            view = self._view(operand, "uvec4")
            first = f"{view}[2 * {at}] = uvec4({a}, {b});"
            # The last group may have just two elements in the buffer.
            rest = f"if (4 * {self.index(group)} + 2 < {self.size(buffer.count)}) "
            return f"{first}\n{rest}{view}[2 * {at} + 1] = uvec4({c}, {d});"
        vector = "vec4" if buffer.dtype is torch.float32 else "ivec4"
        return f"{self._view(operand, vector)}[{at}] = {vector}({a}, {b}, {c}, {d});"


def _in_short_blocks(statements: Iterable[str]) -> Iterator[str]:
    """With an empty branch after every few calls, which starts a new basic block. A constant
    condition would not: it is gone before the calls are inlined."""
    calls = 0
    for statement in statements:
        yield statement
        calls += bool(_CALL.search(statement))
        if calls == _CALLS_PER_BLOCK:
            calls = 0
            yield "if (gl_NumWorkGroups.z == 0u) {}"


def _is_polynomial(size: sympy.Expr) -> bool:
    if size.is_Pow:
        return bool(size.exp.is_Integer and size.exp > 0)
    return all(part.is_integer for part in size.args)
