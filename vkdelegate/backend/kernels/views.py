"""Declares each binding with one type. Qualcomm's compiler is reported to get it wrong otherwise.

The printer names an operand's array after the type that it wants, as in `b0_vec4[i]`. Where it has
wanted several, all but one become functions, which `shaders/include/views.glsl` defines.
"""

import re
from collections.abc import Sequence

from vkdelegate.backend.kernels.interface import Operand

_BITS = {1: "uint", 2: "uvec2", 4: "uvec4"}


def words_of(kind: str) -> int:
    return int(kind[-1]) if kind[-1].isdigit() else 1


def declared(operand: Operand) -> list[str]:
    """The type of its array, if a shader uses that. Wide loads stay wide, and a narrow store must
    not touch its neighbours."""
    if len(operand.views) < 2:
        return list(operand.views)
    if operand.written:
        return [min(operand.views, key=words_of)]
    return [_BITS[max(map(words_of, operand.views))]]


def end_of_argument(source: str, start: int) -> int:
    depth = 0
    for position in range(start, len(source)):
        depth += (source[position] in "([") - (source[position] in ")]")
        if depth < 0:
            return position
    raise AssertionError("a bracket of the shader is not closed")


def through_functions(source: str, operands: Sequence[Operand]) -> str:
    names = [
        f"{operand.name}_{kind}"
        for operand in operands
        for kind in operand.views
        if operand.binding == "Storage" and kind not in declared(operand)
    ]
    # From the end, so that the places of the earlier ones stay.
    for match in reversed(list(re.finditer(rf"\b({'|'.join(names)})\[", source)) if names else []):
        end = end_of_argument(source, match.end())
        index, rest = f"int({source[match.end() : end]})", source[end + 1 :]
        if rest.startswith(" = "):
            value, _, rest = rest[3:].partition(";")
            call = f"set_{match[1]}({index}, {value});"
        else:
            call = f"get_{match[1]}({index})"
        source = source[: match.start()] + call + rest
    return source
