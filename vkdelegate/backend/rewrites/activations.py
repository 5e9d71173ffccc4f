"""Finds the activations that `precision="fp16"` may store in 16 bits.

Their coding cannot overflow, so the only question is whether 11 bits of precision will do. They do
for what passes between layers, whose weights have no more. They do not for an angle, an index, a
mask or a threshold, so whatever reaches an operator that is not listed here stays in float32.
"""

from collections.abc import Collection, Iterator
from operator import getitem

import torch
from torch.fx import Graph, Node

from vkdelegate.backend.rewrites.nodes import COPIES
from vkdelegate.edge import graphs, sizes
from vkdelegate.edge.constants import constant_of, under_widening
from vkdelegate.edge.dim_order import aten_form
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.spec import specs_of
from vkdelegate.edge.weights import Axes, packs_weight, weight_of

aten = torch.ops.aten

# The error of each one's result is about that of its operands.
_STEADY_NAMES = """
    add mul cat constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d
    replication_pad2d relu relu6 hardtanh clamp clamp_min leaky_relu elu gelu silu softplus
    hardswish hardsigmoid sigmoid tanh mean max_pool1d max_pool2d max_pool3d avg_pool1d
    avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    _adaptive_avg_pool2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d _native_batch_norm_legit
    _native_batch_norm_legit_no_training native_group_norm layer_norm native_layer_norm rms_norm
"""
_STEADY = {getattr(aten, name) for name in _STEADY_NAMES.split()}


def _packet(node: Node) -> object:
    return getattr(aten_form(node.target), "overloadpacket", None)


def _passes_on(node: Node) -> bool:
    """Whether its result may lie in the memory of its operand."""
    if node.op != "call_function":
        return False
    return graphs.is_view(node) or aten_form(node.target) in (*COPIES, aten._unsafe_view.default)


def _is_float(node: Node) -> bool:
    return any(spec.dtype.is_floating_point for spec in specs_of(node))


def _is_convolution(node: Node) -> bool:
    """Of constant floats."""
    weight = weight_of(node)
    if not weight or weight.axes is not Axes.FILTERS:
        return False
    return constant_of(under_widening(node.args[1])) is not None


def _has_rows(layer: Node, ranges: Ranges) -> bool:
    """Unless it is a product of a dynamic number of rows, which may be one, as in decoding."""
    weight, shape = weight_of(layer), specs_of(layer)[0].shape
    rows = sizes.product(sizes.ranged(size, ranges) for size in shape[:-1])
    is_fixed = isinstance(rows, int)
    return bool(weight and weight.axes is Axes.FILTERS) or is_fixed or sizes.lowest(rows) > 1


def may_be_rounded(graph: Graph, normalized: Collection[Node], ranges: Ranges) -> Iterator[Node]:
    """What goes into a layer or comes from layers, and then meets nothing but steady operators."""
    nodes = [node for node in graph.nodes if node.op == "call_function" and _is_float(node)]
    layers = {n for n in nodes if (n in normalized and packs_weight(n, 1)) or _is_convolution(n)}
    steady = {n for n in nodes if _packet(n) in _STEADY or _passes_on(n) or n.target is getitem}

    # Decoding would slow the kernel for one row down, and spare it nothing.
    takes_halves = {layer for layer in layers if _has_rows(layer, ranges)}

    tolerant, feeding = set[Node](), set[Node]()
    for node in reversed(nodes):
        takers = [user for user in node.users if user in takes_halves and node not in user.args[1:]]
        others = [user for user in node.users if user not in takers and user.op != "output"]
        if all(user in steady and user in tolerant for user in others):
            tolerant.add(node)
        if takers or any(user in feeding and _passes_on(user) for user in others):
            feeding.add(node)

    # What is worked out from the model's inputs alone keeps all its bits.
    inner = set[Node]()
    for node in graph.nodes:
        if weight_of(node) or any(each in inner for each in node.all_input_nodes):
            inner.add(node)

    rough = set[Node]()
    for node in nodes:
        operands = [n for n in node.all_input_nodes if not all(s.const for s in specs_of(n))]
        follows = node in steady and operands and all(each in rough for each in operands)
        if node in layers or follows or (node in feeding and node in tolerant and node in inner):
            rough.add(node)
            is_own = not _passes_on(node) and not isinstance(node.meta["spec"], tuple | list)
            if node in tolerant and is_own:
                yield node
