"""Takes the values of symbols from the sizes and numbers that enter a program, and checks them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy

from vkdelegate.edge import sizes
from vkdelegate.edge.ranges import linear_form
from vkdelegate.edge.spec import TensorSpec
from vkdelegate.edge.torch_private import sympy_functions
from vkdelegate.errors import ExportError
from vkdelegate.program.builder import Builder
from vkdelegate.program.tables import table


@dataclass(frozen=True)
class Observed:
    """A size or a number that has come, beside what the graph says that it is."""

    name: str
    value: Any
    expected: Any


def bind(builder: Builder, observed: Sequence[Observed]) -> dict[Any, str]:
    """Solves for the symbols that are not known yet, and checks everything else.

    Returns the name of what each new symbol came from.
    """
    origins: dict[Any, str] = {}
    for item in sorted(observed, key=lambda item: not getattr(item.expected, "is_Symbol", False)):
        unknown = sizes.symbols_of(item.expected) - builder.known
        if unknown and item.expected.is_Symbol:
            builder.assign(item.expected, item.value)
            builder.check_range(item.expected, item.name)
            origins[item.expected] = item.name
            continue
        if unknown and isinstance(item.expected, sympy.Eq):  # how PyTorch writes an unknown bool
            builder.assign(unknown.pop(), item.value)
            continue
        if unknown:
            if (form := linear_form(item.expected)) is None:
                raise ExportError(f"{item.name} is {item.expected}, which cannot be solved")
            symbol, slope, offset = form
            builder.assign(symbol, sympy_functions.FloorDiv(item.value - offset, slope))
            builder.check_range(symbol, f"the root of {item.name}")
            rule = f"a multiple of {slope}" + (f" plus {offset % slope}" if offset % slope else "")
            message, shown = f"{item.name} is {{}}, expected {rule}", [item.value]
            origins[symbol] = f"the root of {item.name}"
        else:
            sources = [origins[s] for s in sizes.symbols_of(item.expected) if s in origins]
            why = f" to go with {' and '.join(sorted(sources))}" if sources else ""
            message, shown = f"{item.name} is {{}}, expected {{}}{why}", [item.value, item.expected]
        builder.check(sympy.Eq(item.value, item.expected, evaluate=False), message, *shown)
    return origins


def arrival(
    builder: Builder, role: str, values: Sequence[tuple[str, Any]], guards: Sequence[Any] = ()
) -> Any:
    """The table through which named specs and symbolic numbers enter."""
    ports, observed = [], []
    for name, value in values:
        if isinstance(value, TensorSpec):
            shape = [n if isinstance(n, int) else builder.scalar.fresh() for n in value.shape]
            ports.append(builder.tensor_port(name, value, shape))
            observed += [
                Observed(f"axis {axis} of {role} '{name}'", came, size)
                for axis, (came, size) in enumerate(zip(shape, value.shape, strict=True))
                if not isinstance(size, int)
            ]
        else:
            came = builder.scalar.fresh()
            ports.append(builder.number_port(name, value, came))
            observed.append(Observed(f"{role} '{name}'", came, sizes.expression(value)))
    builder.stage([value for _, value in values if isinstance(value, TensorSpec)])
    with builder.block() as checks:
        origins = bind(builder, observed)
        for guard in guards:
            symbols = sorted(guard.free_symbols, key=str)
            facts = ", ".join(f"{symbol} = {{}} is {origins[symbol]}" for symbol in symbols)
            builder.check(guard, f"the export assumed that {guard}, but {facts}", *symbols)
    return table("Arrival", ports=ports, checks=checks[0])
