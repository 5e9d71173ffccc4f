"""Each recipe gives the code of one step that reads `x`. One that eager refuses is dropped."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from conformance.graphs.builder import DTYPES, FLOATS, Builder, need
from conformance.graphs.case import Extent, Role, Rounding
from conformance.graphs.reference import Value
from vkdelegate.backend.ops import REGISTRY
from vkdelegate.backend.ops.registry import parameters_of

Recipe = Callable[[Builder, Value], str]
LOOSE, LAYER = Rounding.LOOSE, Rounding.LAYER

FAMILIES: dict[str, list[tuple[Recipe, Rounding]]] = defaultdict(list)


def family(name: str, *recipes: Recipe, rounding: Rounding = Rounding.NEAREST) -> None:
    FAMILIES[name] += [(each, rounding) for each in recipes]


def _with(shape: Sequence[Extent], axis: int, extent: Extent) -> list[Extent]:
    return [*shape[:axis], extent, *shape[axis + 1 :]]


def _axes(b: Builder, x: Value) -> list[int]:
    return sorted({b.axis(x) for _ in range(b.pick(1, 1, 2, 3))})


def _at(axis: int, subscript: object) -> str:
    return f"[{':, ' * axis}{subscript}]"


def _scalar(b: Builder, x: Value) -> float:
    return b.pick(2, -1, 0.5, 3, 0) if x.dtype in FLOATS else b.pick(1, 2, 3, 0)


def _bias(b: Builder, x: Value, count: int) -> Value | None:
    return b.fresh([count], x.dtype, Role.CONSTANT) if b.often(0.7) else None


# ---- Pointwise ----

# All others may be a little off.
_ROUND_TO_NEAREST = """abs add ceil clamp clamp_max clamp_min eq floor fmax fmin ge gt hardtanh le
lt logical_and logical_not logical_or logical_xor maximum minimum mul ne neg relu relu6 round rsub
sign sub trunc isnan isinf""".split()  # noqa: SIM905


def _required(operator: Any) -> list[str]:
    return [str(p.type) for p in parameters_of(operator) if not p.has_default_value()]


def _pointwise(operator: Any, b: Builder, x: Value) -> str:
    kinds = _required(operator)
    given = [b.beside(x) if kind == "Tensor" else _scalar(b, x) for kind in kinds]
    given[b.pick(*(n for n, kind in enumerate(kinds) if kind == "Tensor"))] = x
    return f"{operator}({', '.join(map(str, given))})"


POINTWISE = [
    operator
    for operator in sorted(REGISTRY, key=str)
    if torch.Tag.pointwise in operator.tags
    and operator.namespace == "aten"
    and {"Tensor"} <= set(_required(operator)) <= {"Tensor", "number"}
]
for _operator in POINTWISE:
    _exact = _operator.overloadpacket.__name__ in _ROUND_TO_NEAREST
    _recipe = functools.partial(_pointwise, _operator)
    family("pointwise", _recipe, rounding=Rounding.NEAREST if _exact else LOOSE)


def _cast(b: Builder, x: Value) -> str:
    dtype = b.pick(b.dtype(), *DTYPES[:1], b.pick(*DTYPES))
    # A float beyond an integer's range has no defined result.
    narrow = x.dtype in FLOATS and dtype in (torch.int8, torch.uint8)
    return f"{x}{'.clamp(0, 100)' * narrow}.to({dtype})"


def _bits(b: Builder, x: Value) -> str:
    need(x.dtype not in (*FLOATS, torch.bool))
    return f"{x}.contiguous().view({b.pick(*DTYPES[3:-1])})"


family(
    "arithmetic",
    lambda b, x: f"{x} {b.pick(*'+-*+')} {b.beside(x)}",
    lambda b, x: f"{b.beside(x)} {b.pick(*'+-*')} {x}",
    lambda b, x: f"torch.where({b.beside(x, torch.bool)}, {x}, {b.beside(x)})",
    lambda b, x: f"{x}.masked_fill({b.beside(x, torch.bool)}, {_scalar(b, x)})",
    lambda b, x: f"{x}.{b.pick('relu()', 'clamp(-1, 2)', 'clamp(0, 6)', 'tril()', 'triu(1)')}",
    lambda b, x: f"{x} + {x}.shape[{b.axis(x)}]",
    lambda b, x: f"{x} + torch.arange({x}.shape[-1]).to({b.dtype()})",
    lambda b, x: f"torch.full_like({x}, {_scalar(b, x)}) + {b.beside(x)}",
    _cast,
    _cast,
    _bits,
)
family(
    "arithmetic",
    lambda b, x: f"F.{b.pick('gelu', 'silu', 'tanh', 'sigmoid', 'softplus', 'hardswish')}({x})",
    lambda b, x: f"{x}.div({b.pick(2, 3, -5)}, rounding_mode={b.pick('floor', 'trunc', None)!r})",
    rounding=LOOSE,
)

# ---- Views and joins ----


def _reshape(b: Builder, x: Value) -> str:
    factors: list[object] = []
    for axis, size in enumerate(x.shape):
        if isinstance(size, int):
            part = b.pick(*(n for n in (1, 2, 3, 4) if size % n == 0))
            factors += [part, size // part]
        else:
            factors.append(f"{x}.shape[{axis}]")
    if b.often():
        b.chance.shuffle(factors)
    groups: list[list[object]] = [[] for _ in range(b.pick(1, 2, 2, 3, 3, 4, 4))]
    places = sorted(b.chance.randrange(len(groups)) for _ in factors)
    for place, factor in zip(places, factors, strict=True):
        groups[place].append(factor)
    return f"{x}.reshape({', '.join(' * '.join(map(str, each)) or '1' for each in groups)})"


def _slice(b: Builder) -> str:
    return f"{b.pick('', '', 1, 2, -2)}:{b.pick('', '', -1, 2, 5)}:{b.pick('', '', 2, 3)}"


def _expand(b: Builder, x: Value) -> str:
    axis = b.chance.randint(0, x.rank)
    return f"{x}.unsqueeze({axis}).expand({_with([-1] * (x.rank + 1), axis, b.pick(1, 2, 3, 4))})"


def _chunk(b: Builder, x: Value) -> str:
    axis = b.axis(x)
    b.fixed(x, axis)  # or tracing fixes the number of chunks
    return f"{x}.chunk({b.pick(2, 3)}, {axis})[{b.pick(0, 1)}]"


def _shuffle(b: Builder, x: Value) -> str:
    # Eager leaves an empty tensor's shape as it is, where `torch.export` gives the documented one.
    need(all(b.least(x, axis) for axis in range(len(x.shape))))
    return f"F.{b.pick('pixel_shuffle', 'pixel_unshuffle')}({x}, 2)"


def _cat(b: Builder, x: Value) -> str:
    axis = b.axis(x)
    others = [
        b.shaped(_with(x.shape, axis, b.pick(x.shape[axis], b.extent())), x.dtype)
        for _ in range(b.pick(1, 1, 2, 5))
    ]
    parts = [x, *others]
    b.chance.shuffle(parts)
    return f"torch.cat([{', '.join(map(str, parts))}], {axis})"


def _pad(b: Builder, x: Value) -> str:
    mode = b.pick("constant", "constant", "reflect", "replicate", "circular")
    widths = [b.pick(0, 1, 2, -(mode == "constant")) for _ in range(b.pick(2, 4))]
    return f"F.pad({x}, {widths}, {mode!r}, {b.pick(0, 1) if mode == 'constant' else None})"


family(
    "views",
    _reshape,
    _reshape,
    _expand,
    lambda b, x: f"{x}.permute({b.chance.sample(range(x.rank), x.rank)})",
    lambda b, x: f"{x}.transpose({b.axis(x)}, {b.axis(x)}){b.pick('', '.contiguous()')}",
    lambda b, x: f"{x}{_at(b.axis(x), _slice(b))}",
    lambda b, x: f"{x}.select({b.axis(x)}, {b.pick(0, -1, 1)})",
    lambda b, x: f"{x}.flip({_axes(b, x)})",
    lambda b, x: f"{x}.unfold({b.axis(x)}, {b.pick(1, 2, 3)}, {b.pick(1, 2)})",
    lambda b, x: f"{x}.diagonal({b.pick(0, 1, -1)}, {b.axis(x)}, {b.axis(x)})",
    _chunk,
    _shuffle,
)
family(
    "joins",
    _cat,
    _cat,
    _pad,
    lambda b, x: f"torch.stack([{x}, {b.shaped(x.shape, x.dtype)}], {b.pick(0, -1)})",
    lambda b, x: f"{x}.repeat({[b.pick(1, 1, 2, 3) for _ in range(x.rank + b.pick(0, 1))]})",
    lambda b, x: f"{x}.roll({b.pick(1, -1, 3)}, {b.axis(x)})",
    lambda b, x: f"{x}.repeat_interleave({b.pick(2, 3)}, {b.axis(x)})",
)

# ---- Reductions, sorting and norms ----


def _over(name: str, b: Builder, x: Value) -> str:
    return f"{x}.{name}(dim={_axes(b, x)}, keepdim={b.often()})"


def _along(b: Builder, x: Value, *calls: str) -> str:
    return f"{x}.{b.pick(*calls).format(f'dim={b.axis(x)}')}"


def _layer_norm(b: Builder, x: Value) -> str:
    shape = [b.fixed(x, axis) for axis in range(-b.pick(1, 1, 2), 0)]
    gain, bias = (b.fresh(shape, x.dtype) if b.often(0.7) else None for _ in range(2))
    if b.often():
        return f"F.rms_norm({x}, {shape}, {gain}, 0.1)"
    return f"F.layer_norm({x}, {shape}, {gain}, {bias}, 0.1)"


def _channel_norm(b: Builder, x: Value) -> str:
    channels = b.fixed(x, 1)
    need(channels and x.dtype in FLOATS)
    gain, bias = _bias(b, x, channels), _bias(b, x, channels)
    if b.often():
        groups = b.pick(*(n for n in (1, 2, 4, channels) if channels % n == 0))
        return f"F.group_norm({x}, {groups}, {gain}, {bias}, 0.1)"
    mean, spread = (b.fresh([channels], x.dtype, Role.CONSTANT) for _ in range(2))
    return f"F.batch_norm({x}, {mean}, {spread}.abs() + 1, {gain}, {bias})"


family(
    "reductions",
    *(functools.partial(_over, name) for name in ("sum", "sum", "amax", "amin", "any", "all")),
    lambda b, x: _along(b, x, "argmax({})", "argmin({})", "max({})[0]", "min({})[1]"),
    lambda b, x: _along(b, x, "cumsum({})", "cumsum({})", "cummax({})[0]", "cummin({})[1]"),
    lambda b, x: f"{x}.{b.pick('sum', 'max', 'argmax', 'count_nonzero')}()",
)
family(
    "reductions",
    *(functools.partial(_over, name) for name in ("mean", "var", "norm", "logsumexp")),
    lambda b, x: _along(b, x, "prod({})", "cumprod({})", "logcumsumexp({})"),
    rounding=LOOSE,
)
family(
    "sorting",
    lambda b, x: _along(b, x, "sort({})[0]", "sort(stable=True, descending=True, {})[1]"),
    lambda b, x: _along(b, x, "topk(2, {})[0]", "median({})[0]", "kthvalue(1, {})[0]"),
    lambda b, x: f"torch.bucketize({x}, {b.fresh([b.extent()], x.dtype)}.sort()[0])",
)
family(
    "norms",
    lambda b, x: _along(b, x, "softmax({})", "softmax({})", "log_softmax({})"),
    _layer_norm,
    _channel_norm,
    lambda b, x: f"{x} * ({x}.square().mean({b.axis(x)}, True) + 0.5).rsqrt()",
    lambda b, x: f"{x} - {x}.mean({_axes(b, x)}, True)",
    rounding=LOOSE,
)

# ---- Products, convolutions and attention ----


def _linear(b: Builder, x: Value) -> str:
    terms = b.fixed(x, -1)
    count = b.features(terms)
    return f"F.linear({x}, {b.weight([count, terms], x.dtype)}, {_bias(b, x, count)})"


def _projections(b: Builder, x: Value) -> str:
    parts = [b.add(_linear(b, x), LAYER) for _ in range(b.pick(2, 3))]
    return f"torch.cat([{', '.join(map(str, parts))}], -1)"


def _two_layers(b: Builder, x: Value) -> str:
    """The second has a depth that float16 and int8 products take in their widest steps."""
    weight = b.weight([b.pick(32, 64, 96, 256), b.fixed(x, -1)], x.dtype)
    return _linear(b, b.add(f"F.linear({x}, {weight}).relu() / 8", LAYER))


def _matmul(b: Builder, x: Value) -> str:
    need(x.rank)
    batches = [b.pick(n, n, 1) for n in x.shape[: -2 if b.often(0.7) else 0]]
    if b.often(0.3) and x.rank > 1:
        return f"{b.fresh([*batches, b.extent(), x.shape[-2]], x.dtype, Role.INPUT)} @ {x}"
    shape = [*batches, x.shape[-1], b.extent()] if b.often(0.85) else [x.shape[-1]]
    fixed = all(isinstance(extent, int) for extent in shape) and b.often()
    return f"{x} @ {b.weight(shape, x.dtype) if fixed else b.fresh(shape, x.dtype, Role.INPUT)}"


def _convolution(b: Builder, x: Value, transposed: bool = False) -> str:
    need(3 <= x.rank <= 5 and x.dtype in FLOATS)
    rank, channels = x.rank - 2, b.fixed(x, 1)
    groups = b.pick(1, 1, *(n for n in (2, channels) if n and channels % n == 0))
    plain = b.often(0.3)
    window = [3 if plain else b.pick(1, 1, 2, 3, 5) for _ in range(rank)]
    stride, dilation = ([1 if plain else b.pick(1, 1, n, 2) for _ in window] for n in (3, 1))
    each = b.features(channels * math.prod(window)) if groups == 1 else b.pick(1, 1, 3, 4)
    shape = [channels, each] if transposed else [each * groups, channels // groups]
    common = f"{x}, {b.weight([*shape, *window], x.dtype)}, {_bias(b, x, each * groups)}, {stride}"
    common += f", {[b.pick(0, 1, n // 2) for n in window]}"
    if transposed:
        beyond = [b.chance.randrange(n) for n in stride]
        return f"F.conv_transpose{rank}d({common}, {beyond}, {groups}, {dilation})"
    return f"F.conv{rank}d({common}, {dilation}, {groups})"


def _convolution_and_norm(b: Builder, x: Value) -> str:
    return _channel_norm(b, b.add(_convolution(b, x), LAYER))


def _attention(b: Builder, x: Value) -> str:
    need(2 <= x.rank <= 4 and x.dtype in FLOATS)
    outer, keys, options = list(x.shape[:-2]), b.pick(x.shape[-2], b.extent()), ""
    if x.rank == 4 and isinstance(heads := outer[1], int) and heads % 2 == 0 and b.often():
        outer[1], options = heads // 2, ", enable_gqa=True"
    key = b.shaped([*outer, keys, x.shape[-1]], x.dtype)
    value = b.shaped([*outer, keys, b.pick(x.shape[-1], b.size())], x.dtype)
    if b.often(0.3):
        options += ", is_causal=True"
    elif b.often():
        mask = b.fresh([b.pick(x.shape[-2], 1), keys], b.pick(torch.bool, x.dtype))
        options += f", attn_mask={mask}"
    return f"F.scaled_dot_product_attention({x}, {key}, {value}{options})"


def _heads(b: Builder, x: Value) -> str:
    """Attention between projections, with the views that transformers have."""
    need(x.rank == 3 and x.dtype in FLOATS)
    heads, depth = b.pick(1, 2, 4), b.pick(4, 8, 16)
    weight = b.weight([heads * depth, b.fixed(x, -1)], x.dtype)
    projected = b.add(f"F.linear({x}, {weight}) / 4", LAYER)
    return _attention(b, b.add(f"{projected}.unflatten(-1, ({heads}, {depth})).transpose(1, 2)"))


def _pool(b: Builder, x: Value) -> str:
    need(3 <= x.rank <= 5)
    kind, rank = b.pick("max", "avg"), x.rank - 2
    if b.often(0.3):
        return f"F.adaptive_{kind}_pool{rank}d({x}, {[b.pick(1, 2, 3, 5) for _ in range(rank)]})"
    window = f"{b.pick(2, 3)}, {b.pick(1, 2)}, {b.pick(0, 1)}, ceil_mode={b.often(0.3)}"
    return f"F.{kind}_pool{rank}d({x}, {window})"


def _resize(b: Builder, x: Value) -> str:
    need(3 <= x.rank <= 5 and x.dtype in FLOATS)
    smooth = {3: ["linear"], 4: ["bilinear", "bicubic"], 5: ["trilinear"]}[x.rank]
    mode, axes = b.pick("nearest", *smooth), range(x.rank - 2)
    size = f"size={[b.pick(1, 2, 3, 5, 8) for _ in axes]}"
    size = b.pick(size, f"scale_factor={[b.pick(0.5, 1.0, 1.25, 1.5, 2.0) for _ in axes]}")
    corners = None if mode == "nearest" else b.often()
    return f"F.interpolate({x}, {size}, mode={mode!r}, align_corners={corners})"


family(
    "products",
    _linear,
    _linear,
    _two_layers,
    _matmul,
    _matmul,
    lambda b, x: f"{x} @ {x}.mT",
    rounding=LAYER,
)
family("products", _projections)
family(
    "convolutions",
    _convolution,
    _convolution,
    _convolution_and_norm,
    functools.partial(_convolution, transposed=True),
    rounding=LAYER,
)
family("attention", _attention, _heads, rounding=LAYER)
family("windows", _pool, _pool, _resize, rounding=LOOSE)

# ---- Gathers, scatters and state ----


def _positions(b: Builder, shape: Sequence[Extent], x: Value, axis: int) -> Value:
    """Indices along an axis of `x`: a leaf, or now and then computed from an earlier result."""
    earlier = [v for v in b.results if v.shape == tuple(shape) and v.dtype not in FLOATS]
    if earlier and b.often():
        return b.add(f"{b.pick(*earlier)}.long() % {x}.shape[{axis}]")
    return b.positions(shape, x.shape[axis])


def _gather(b: Builder, x: Value) -> str:
    axis = b.axis(x)
    return f"{x}.gather({axis}, {_positions(b, _with(x.shape, axis, b.extent()), x, axis)})"


def _subscript(b: Builder, x: Value) -> str:
    """One or two tensors as indices, perhaps counted from the end."""
    shape, axes = [b.extent() for _ in range(b.pick(1, 1, 2))], _axes(b, x)[:2]
    parts = [
        f"{b.pick('', '', '-1 - ')}{_positions(b, shape, x, axis)}" if axis in axes else ":"
        for axis in range(axes[-1] + 1)
    ]
    return f"[{', '.join(parts)}]"


def _index_select(b: Builder, x: Value) -> str:
    axis = b.axis(x)
    positions = b.positions([b.extent()], x.shape[axis], b.pick(torch.int64, torch.int32))
    return f"{x}.index_select({axis}, {positions})"


def _embedding(b: Builder, x: Value) -> str:
    need(x.dtype not in FLOATS)
    width = b.size()
    table = b.weight([rows := b.features(width), width], torch.float32)
    if x.rank == 2 and b.often():
        return f"F.embedding_bag({x}.long() % {rows}, {table}, mode={b.pick('sum', 'max')!r})"
    return f"F.embedding({x}.long() % {rows}, {table})"


def _scatter(b: Builder, x: Value, into: Value | None = None) -> str:
    """Writes `x` into another tensor, which is changed in place if it is given."""
    axis = b.axis(x)
    base = into or b.shaped(_with(x.shape, axis, b.pick(1, b.extent(), x.shape[axis])), x.dtype)
    axis = next((n for n in range(x.rank) if base.shape[n] != x.shape[n]), axis)
    whole, mark = b.often(), "_" if into else ""
    positions = _positions(b, x.shape if whole else [x.shape[axis]], base, axis)
    how = b.pick("amax", "amin", "prod", *["mean"] * (x.dtype is torch.float32))
    name, more = b.pick(
        ("scatter" if whole else "index_copy", ""),
        ("scatter_add" if whole else "index_add", ""),
        ("scatter_reduce" if whole else "index_reduce", f", {how!r}, include_self={b.often()}"),
    )
    return f"{base}.{name}{mark}({axis}, {positions}, {x}{more})"


def _index_put(b: Builder, x: Value) -> str:
    need(x.rank)
    count, axes = b.extent(), range(b.pick(1, min(2, x.rank)))
    positions = "".join(f"{_positions(b, [count], x, axis)}, " for axis in axes)
    values = b.shaped([count, *x.shape[len(axes) :]][b.pick(0, 0, 1) :], x.dtype)
    return f"{x}.index_put(({positions}), {values}, {b.often()})"


def _slice_scatter(b: Builder, x: Value) -> str:
    axis, start, step = b.axis(x), b.pick(0, 1), b.pick(1, 2)
    part = b.add(f"{b.shaped(x.shape, x.dtype)}{_at(axis, f'{start}::{step}')}")
    return f"{x}.slice_scatter({part}, {axis}, {start}, None, {step})"


def _index_fill(b: Builder, x: Value) -> str:
    axis = b.axis(x)
    return f"{x}.index_fill({axis}, {_positions(b, [b.extent()], x, axis)}, {_scalar(b, x)})"


def _written(b: Builder, shape: Sequence[Extent], dtype: torch.dtype) -> Value:
    fixed = all(isinstance(extent, int) for extent in shape)
    return b.fresh(shape, dtype, Role.STATE if fixed and b.often(0.8) else Role.MUTATED)


def _update(b: Builder, x: Value) -> str:
    held = _written(b, x.shape, x.dtype)
    update = f"{held}.{b.pick('add_', 'copy_', 'mul_', 'sub_')}({x})"
    if held.name[0] == Role.MUTATED:
        return update
    # The value from before the write must survive it.
    return b.pick(update, f"({held}.clone(), {update})[0]", f"{held}.flip(-1) + {update}")


def _cache(b: Builder, x: Value) -> str:
    axis = b.axis(x)
    room = max(tensor.shape[axis] for tensor in x.tensors) + b.pick(1, 2, 9)
    held = _written(b, _with(x.shape, axis, b.pick(room, room, 1)), x.dtype)
    if b.often(0.7):
        return _scatter(b, x, held)
    return f"({held}.narrow({axis}, {b.pick(0, 1)}, {x}.shape[{axis}]).copy_({x}), {held})[1]"


family(
    "gathers",
    _gather,
    _index_select,
    lambda b, x: f"{x}{_subscript(b, x)}",
    lambda b, x: f"{x}{_subscript(b, x)}",
)
family("gathers", _embedding, rounding=LAYER)
family("scatters", _scatter, _scatter, _scatter, rounding=LOOSE)
family("scatters", _index_put, _slice_scatter, _index_fill)
family("state", _update)
family("state", _cache, rounding=LOOSE)
