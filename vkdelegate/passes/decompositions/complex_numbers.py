"""Complex arithmetic, on real and imaginary parts.

Each function takes its operands apart and puts its result together. Between two of them those steps
cancel, so a complex tensor exists only where it enters or leaves a partition.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from vkdelegate.edge import graphs, sizes, torch_private
from vkdelegate.edge.primitives import PART
from vkdelegate.passes.decompositions.tables import decomposes, on_complex

aten = torch.ops.aten

# These do the same to both parts of the arguments that have one of the names after them.
_LINEAR = """add alias cat chunk clone constant_pad_nd copy cumsum detach diagonal expand flip
gather index index_put index_select lift_fresh_copy masked_fill mean narrow neg permute repeat
reshape roll select select_scatter slice slice_scatter split split_with_sizes squeeze stack sub sum
t transpose tril triu unbind unfold unsqueeze _unsafe_view view where reflection_pad1d"""
_OPERANDS = ("self", "other", "src", "tensors", "values", "value")


def parts_of(z: Any) -> tuple[Any, Any]:
    """Of a tensor or a number, which may be real."""
    if not isinstance(z, Tensor):
        return (z.real, z.imag) if isinstance(z, complex) else (z, 0)
    if z.is_complex():
        return PART(z, False), PART(z, True)
    return z.float(), torch.zeros_like(z, dtype=torch.float32)


def joined(real: Tensor, imaginary: Tensor) -> Tensor:
    # For other strides, `torch.complex` would put conditions on dynamic sizes.
    both = torch.broadcast_tensors(real, imaginary)
    return torch.complex(*(each.clone(memory_format=torch.contiguous_format) for each in both))


def _is_real(z: Any) -> bool:
    return not (z.is_complex() if isinstance(z, Tensor) else isinstance(z, complex))


def _on_each_part(operator: Any, *arguments: Any) -> Any:
    calls: list[tuple[list[Any], dict[str, Any]]] = [([], {}), ([], {})]
    for argument, value in zip(torch_private.schema_of(operator).arguments, arguments, strict=True):
        if argument.name in _OPERANDS:
            is_list = isinstance(value, list)
            both = (
                list(map(list, zip(*map(parts_of, value), strict=True)))
                if is_list
                else parts_of(value)
            )
        elif isinstance(value, complex | torch.dtype):
            return NotImplemented
        else:
            both = value, value
        for (args, kwargs), each in zip(calls, both, strict=True):
            kwargs.update({argument.name: each}) if argument.kwarg_only else args.append(each)
    real, imaginary = (operator(*args, **kwargs) for args, kwargs in calls)
    return (
        joined(real, imaginary) if isinstance(real, Tensor) else list(map(joined, real, imaginary))
    )


for _packet in (getattr(aten, name) for name in _LINEAR.split()):
    for _overload in (getattr(_packet, name) for name in _packet.overloads()):
        on_complex(str(_overload))(functools.partial(_on_each_part, _overload))


def _bilinear(product: Callable[[Any, Any], Tensor], x: Any, y: Any) -> Tensor:
    (a, b), (c, d) = parts_of(x), parts_of(y)
    if _is_real(x) or _is_real(y):
        return joined(product(a, c), product(a, d) if _is_real(x) else product(b, c))
    return joined(product(a, c) - product(b, d), product(a, d) + product(b, c))


on_complex(".mul prims.mul")(functools.partial(_bilinear, lambda x, y: x * y))
on_complex(".matmul .mm .bmm")(functools.partial(_bilinear, torch.matmul))


@on_complex(".div.Tensor .div.Scalar .true_divide prims.div")
def divide(x: Any, y: Any) -> Tensor:
    """With the divisor scaled to a size near 1, so that its square cannot overflow."""
    (a, b), (c, d) = parts_of(x), parts_of(y)
    if _is_real(y):
        return joined(a / c, b / c)
    scale = torch.maximum(c.abs(), d.abs()) if isinstance(c, Tensor) else max(abs(c), abs(d))
    c, d = c / scale, d / scale
    size = (c * c + d * d) * scale
    return joined((a * c + b * d) / size, (b * c - a * d) / size)


@on_complex(".abs prims.abs")
def modulus(z: Tensor) -> Tensor:
    return torch.hypot(*parts_of(z))


@on_complex(".angle")
def angle(z: Tensor) -> Tensor:
    return torch.atan2(*reversed(parts_of(z)))


@on_complex(".polar")
def polar(size: Tensor, turn: Tensor) -> Tensor:
    return joined(size * turn.cos(), size * turn.sin())


@on_complex(".exp")
def exponential(z: Tensor) -> Tensor:
    real, imaginary = parts_of(z)
    return polar(real.exp(), imaginary)


@on_complex(".pow.Tensor_Scalar")
def power(z: Tensor, exponent: Any) -> Any:
    if not isinstance(exponent, int | float):
        return NotImplemented
    if exponent in (1, 2, 3):
        return functools.reduce(torch.mul, [z] * (int(exponent) - 1), z.clone())
    return polar(modulus(z) ** exponent, angle(z) * exponent)


@on_complex(".sgn")
def direction(z: Tensor) -> Tensor:
    size = modulus(z)
    return divide(z, torch.where(size == 0, 1, size))


@on_complex("._conj .conj_physical ._conj_physical prims.conj prims.conj_physical")
def conjugate(z: Tensor) -> Tensor:
    real, imaginary = parts_of(z)
    return joined(real, -imaginary)


@on_complex(".eq.Tensor .eq.Scalar")
def equal(x: Tensor, y: Any) -> Any:
    (a, b), (c, d) = parts_of(x), parts_of(y)
    return (a == c) & (b == d)


@on_complex("._to_copy prims.convert_element_type")
def converted(x: Tensor, dtype: torch.dtype | None, *_: Any) -> Any:
    real, imaginary = parts_of(x)
    if dtype in (None, torch.complex64):
        return joined(real, imaginary)
    if dtype is torch.bool:
        return (real != 0) | (imaginary != 0)
    return NotImplemented if dtype.is_complex else real.to(dtype)


@on_complex(".full.default")
def full(shape: list[Any], value: Any, *_: Any) -> Tensor:
    return joined(*(torch.full(shape, part, dtype=torch.float32) for part in parts_of(value)))


on_complex(".zeros.default .empty.memory_format")(lambda shape, *_: full(shape, 0))
on_complex(".ones.default")(lambda shape, *_: full(shape, 1))
on_complex(".new_zeros")(lambda _, shape, *rest: full(shape, 0))
on_complex(".zeros_like .empty_like")(lambda x, *_: full(x.shape, 0))
on_complex(".ones_like")(lambda x, *_: full(x.shape, 1))
on_complex(".full_like .fill.Scalar")(lambda x, value, *_: full(x.shape, value))
on_complex(".scalar_tensor")(lambda value, *_: full([], value))
on_complex(".reciprocal")(lambda z: divide(1, z))
on_complex(".sqrt")(lambda z: power(z, 0.5))
on_complex(".log")(lambda z: joined(modulus(z).log(), angle(z)))
on_complex(".ne.Tensor .ne.Scalar")(lambda x, y: ~equal(x, y))
on_complex(".real prims.real")(lambda z: PART(z, False))
on_complex(".imag prims.imag")(lambda z: PART(z, True))
on_complex(".resolve_conj .resolve_neg")(lambda z: joined(*parts_of(z)))
decomposes("._neg_view")(torch.neg)
on_complex(".view_as_real")(lambda z: torch.stack(parts_of(z), -1))
on_complex(".view_as_complex")(lambda x: joined(x[..., 0], x[..., 1]))


def cancel_complex_pairs(graph_module: GraphModule) -> None:
    """Takes each part of a tensor that has just been put together from where it came."""
    for node in list(graphs.all_nodes(graph_module)):
        whole = node.all_input_nodes[0] if node.target is PART else None
        if whole and whole.target is aten.complex.default and whole.meta.get("refusal", "") is None:
            source: Any = whole.args[int(bool(node.args[1]))]
            if sizes.shape_of(source.meta["val"]) == sizes.shape_of(node.meta["val"]):
                node.replace_all_uses_with(source)
                node.graph.erase_node(node)
