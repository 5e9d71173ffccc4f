"""Prints the kernels that prepack weights. They run once, so what counts is that layers of all
sizes get the same few shaders."""

from vkdelegate.backend.ir import index as ix
from vkdelegate.backend.ir.index import Index
from vkdelegate.backend.kernels.interface import Interface
from vkdelegate.backend.kernels.printer import Printer, Ref

# Those of a convolution's panels. A permutation of fewer axes is printed with so many.
_AXES = 5
# Offsets that are closer, as the taps of a filter are, differ by a literal.
_NEAR = 9


def _permutation(index: Index) -> tuple[Index, list[tuple[int, int]]] | None:
    """If the index takes one number apart, that and each digit's extent and stride, from the
    fastest digit."""
    digits = [(a, stride) for a, stride in index.terms if isinstance(a, ix.Digit)]
    if not index.is_fixed or not 1 < len(digits) == len(index.terms) <= _AXES:
        return None
    digits.sort(key=lambda term: term[0].divisor)
    number, divisor = digits[0][0].base, 1
    for digit, _ in digits:
        is_last = digit is digits[-1][0]
        if (digit.base, digit.divisor, digit.wraps) != (number, divisor, not is_last):
            return None
        divisor *= digit.extent
    return number, [(digit.extent, stride) for digit, stride in digits]


class PrepackPrinter(Printer):
    def __init__(self, interface: Interface) -> None:
        super().__init__(interface, shared=True)
        # For an index without an offset, the first that it has been given and its push constant.
        self._steps: dict[Index, tuple[int, str]] = {}

    def index(self, index: Index) -> Ref:
        if index not in self._known and index.terms and isinstance(index.offset, int):
            bare = index - index.offset
            if index.offset > 0 and (bare in self._steps or self._has_room(1)):
                self._known[index] = self._moved(bare, index.offset)
            elif index is bare and self._has_room(2 * _AXES) and (found := _permutation(index)):
                self._known[index] = self._permuted(*found)
        return super().index(index)

    def _permuted(self, number: Index, digits: list[tuple[int, int]]) -> Ref:
        push, rest, total = self.interface.own_parameter, self.index(number), Ref("0")
        for extent, stride in [*[(1, 0)] * (_AXES - len(digits)), *digits[:-1]]:
            radix = push(extent)
            above = self._let("int", f"int(uint({rest}) / uint({radix}))", rest)
            term = f"({rest} - {above} * {radix}) * {push(stride)}"
            rest, total = above, self._let("int", f"{total} + {term}", above)
        return self._let("int", f"{total} + {rest} * {push(digits[-1][1])}", total)

    def _moved(self, bare: Index, offset: int) -> Ref:
        start = self.index(bare)
        if bare not in self._steps and offset >= _NEAR:
            self._steps[bare] = offset, self.interface.own_parameter(offset)
        step, name = self._steps.get(bare, (_NEAR, "0"))
        count, rest = divmod(offset, step)
        added = rest if rest < _NEAR else self.size(rest)
        return self._let("int", f"{start} + {count} * {name} + {added}", start)
