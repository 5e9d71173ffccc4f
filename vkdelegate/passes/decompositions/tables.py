"""The tables of decompositions, by the names of overloads or of their packets.

A function takes all of its operator's arguments by position, and may return `NotImplemented`.
Names let an operator be listed without the package that defines it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Table:
    def __init__(self) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}

    def __call__(self, names: str) -> Callable[[Function], Function]:
        """A name without a namespace starts with a dot, and is ATen's."""

        def register(function: Function) -> Function:
            for name in names.split():
                self.functions["aten" * name.startswith(".") + name] = function
            return function

        return register

    def find(self, operator: Any) -> Callable[..., Any] | None:
        return self.functions.get(str(operator)) or self.functions.get(str(operator.overloadpacket))


decomposes = Table()
# For calls that take or give a complex tensor.
on_complex = Table()
# For operators whose results have one size that depends on data. These are generators, which yield
# that size as a tensor, and get it back as a number.
sized_by_data = Table()
# These get a `random.Source` first.
draws = Table()
