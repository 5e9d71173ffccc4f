"""Which constants and activations `precision="fp16"` keeps in 16 bits."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.fx import Node

from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.kernel import Kernel
from vkdelegate.backend.ops import REGISTRY
from vkdelegate.backend.rewrites.layer_weights import Layer, is_only_a_weight
from vkdelegate.edge import graphs
from vkdelegate.edge.constants import PREPACK, constant_of

aten = torch.ops.aten

PRECISIONS = ("fp32", "fp16")

# Of a row's largest value. Rounding alone gives 2 ** -11; overflow and underflow give more.
_GREATEST_ERROR = 2**-10


def _position_in(user: Node) -> int | None:
    """Of a layer's weight, or of an embedding's table."""
    if user.target is aten.embedding.default:
        return 0
    return REGISTRY[user.target].packs if user.target in REGISTRY else None


def in_half(node: Node, constant: torch.Tensor) -> torch.Tensor | None:
    """A float32 weight as float16, unless its values are beyond that type's range."""
    is_matrix = constant.dtype is torch.float32 and constant.dim() >= 2
    if not is_matrix or not is_only_a_weight(node, _position_in):
        return None
    half = constant.half()
    error = (half.float() - constant).flatten(1).abs().amax(1)
    sizes = constant.flatten(1).abs().amax(1)
    # A row that is tiny beside the usual one, as a dead channel's is, may lose its digits.
    return half if (error <= _GREATEST_ERROR * sizes.clamp(min=sizes.median())).all() else None


def allow_halves(layer: Layer) -> Layer:
    """Unless float16 would overflow at a quantized weight, or its underflow would matter beside a
    usual row's step."""
    factors, bits = layer.weights.factors, layer.weights.bits
    # A lone scale per row is applied to the sums, and the integers themselves are exact.
    if factors.shape[1:] != (1, 1) or factors.dtype is torch.int32:
        factors = factors.view(torch.bfloat16) if factors.dtype is torch.int32 else factors
        factors = factors.abs().amax(1).float()
        sizes = factors[:, 0] * 2 ** (bits - 1) + factors[:, 1:].sum(1)
        half = torch.finfo(torch.float16)
        if not (sizes.max() <= half.max and factors[:, 0].median() >= 16 * half.smallest_normal):
            return layer
    return replace(layer, weights=replace(layer.weights, halves=True))


def _peak_of(argument: object, otherwise: float) -> float:
    if argument is None:
        return otherwise
    if isinstance(argument, Node) and argument.target is PREPACK:
        argument = argument.args[0]
    constant = constant_of(argument)
    return math.inf if constant is None else float(constant.abs().max())


def _bound(node: Node) -> float:
    """Of the size of a result's elements, whatever the inputs."""
    operator = getattr(node.target, "overloadpacket", None)
    if operator in (aten.sigmoid, aten.tanh, aten.hardsigmoid, aten.relu6):
        return 6
    if operator in (aten.hardtanh, aten.clamp):
        ends = list(graphs.named_arguments(node).values())[1:]
        return max(abs(end) if isinstance(end, int | float) else math.inf for end in ends)
    if operator in (aten.layer_norm, aten.rms_norm):
        named = graphs.named_arguments(node)
        if all(isinstance(size, int) for size in named["normalized_shape"]):
            spread = math.sqrt(math.prod(named["normalized_shape"]))
            return spread * _peak_of(named["weight"], 1) + _peak_of(named.get("bias"), 0)
    return math.inf


def _only_feeds_layers(node: Node) -> bool:
    def is_input_of(user: Node) -> bool:
        if graphs.is_view(user) or user.target in (
            aten.constant_pad_nd.default,
            aten.clone.default,
        ):
            return _only_feeds_layers(user)
        entry = REGISTRY.get(user.target)
        return entry is not None and entry.packs == 1 and node not in user.args[1:]

    return all(map(is_input_of, node.users))


def may_round(node: Node) -> bool:
    """Whether an activation cannot overflow float16, and goes into nothing but sums of products."""
    return node.op == "call_function" and 1 <= _bound(node) <= 60_000 and _only_feeds_layers(node)


def narrow_activations(kernels: Sequence[Kernel]) -> None:
    """Changes the buffers that `may_round` to float16, where one invocation writes each word."""
    for kernel in kernels:
        output = kernel.output
        if output.may_round and output.role is Role.SCRATCH and kernel.writes_fours:
            output.dtype, output.rounded = torch.float16, True
