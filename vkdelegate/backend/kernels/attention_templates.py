"""The templates of attention. Their costs are the floats that pass to or from memory."""

import math

from vkdelegate.backend.algorithms import attention as algorithm
from vkdelegate.backend.ir.attention_kernels import WIDEST, Attention, AttentionLayer
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.kernels import attention, blocked_attention
from vkdelegate.backend.kernels.template import Shader, Template
from vkdelegate.backend.targets import Target
from vkdelegate.edge import sizes

_MOST_PARTS = 16
# Scores that may take more bytes than this are not stored on any target.
_LARGE_SCORES = 32 << 20
# Fewer keys than this take a workgroup less time than a dispatch that merges parts.
_LEAST_BLOCKED_KEYS = 512
# Of one head of keys. So many each get a workgroup of their own.
_FEW_QUERIES = 4


def _operand_traffic(kernel: AttentionLayer, sharers: int) -> float:
    """Where so many queries share each load of a key and a value."""
    pairs = sizes.typical(kernel.queries) * sizes.typical(kernel.keys)
    return pairs * sizes.typical(kernel.depth + kernel.width) / sharers


class Unfused(Template):
    def cost(self, kernel: AttentionLayer, target: Target) -> float:
        # The scores are written, read thrice and written again by the softmax, and read once more.
        scores = 6 * sizes.typical(kernel.queries) * sizes.typical(kernel.keys)
        return _operand_traffic(kernel, 1) + scores

    def arrange(self, graph: Graph, kernel: AttentionLayer, target: Target) -> None:
        graph.deliver(algorithm.around_a_softmax(graph, kernel), kernel.output)


class PerQuery(Template):
    """Each invocation takes one query, over one part of the keys."""

    def _least_parts(self, kernel: AttentionLayer, target: Target) -> float:
        iterations = attention.iterations(kernel.keys, kernel.depth, target)
        if math.isinf(iterations):
            return math.inf
        return math.ceil(iterations / (target.quirks.most_iterations or iterations))

    def busy_parts(self, kernel: AttentionLayer, target: Target) -> int:
        """How many parts of the keys fill the device."""
        return min(
            target.capabilities.width // max(sizes.typical(kernel.queries), 1),
            sizes.typical(kernel.keys) // target.tuning.attention.keys_at_once,
        )

    def widest(self, target: Target) -> int:
        """The most columns of the values that one kernel takes."""
        return WIDEST

    def applies(self, kernel: AttentionLayer, target: Target) -> bool:
        is_fixed = isinstance(kernel.width, int) and kernel.width > 0
        is_large = 4 * sizes.highest(sizes.normal(kernel.queries * kernel.keys)) > _LARGE_SCORES
        is_wanted = is_large or kernel.cached or target.tuning.attention.always_fused
        return is_fixed and is_wanted and self._least_parts(kernel, target) <= _MOST_PARTS

    def cost(self, kernel: AttentionLayer, target: Target) -> float:
        return _operand_traffic(kernel, 1)

    def arrange(self, graph: Graph, kernel: AttentionLayer, target: Target) -> None:
        busy = min(self.busy_parts(kernel, target), _MOST_PARTS)
        parts = max(busy, int(self._least_parts(kernel, target)))
        result = algorithm.fused(graph, kernel, parts, self.widest(target), self.name)
        graph.deliver(result, kernel.output)

    def shaders(self, kernel: Attention, target: Target) -> list[Shader]:
        return [Shader(attention.build)]


class Blocked(PerQuery):
    """A workgroup takes a block of queries, and passes the keys through shared memory."""

    def busy_parts(self, kernel: AttentionLayer, target: Target) -> int:
        shortest = _LEAST_BLOCKED_KEYS * (4 if kernel.cached else 1)
        fewest = max(int(sizes.lowest(kernel.queries)), 1)
        return min(target.capabilities.units // fewest, sizes.typical(kernel.keys) // shortest)

    def widest(self, target: Target) -> int:
        return min(WIDEST, 4 * target.tuning.attention.invocations)

    def applies(self, kernel: AttentionLayer, target: Target) -> bool:
        is_fixed = isinstance(kernel.depth, int) and kernel.depth > 0
        return target.tuning.attention.blocked and is_fixed and super().applies(kernel, target)

    def cost(self, kernel: AttentionLayer, target: Target) -> float:
        return _operand_traffic(kernel, blocked_attention.LEAST_QUERIES)

    def shaders(self, kernel: Attention, target: Target) -> list[Shader]:
        few = Shader(blocked_attention.build_for_few_rows, max(kernel.group, _FEW_QUERIES))
        return [few, Shader(blocked_attention.build)]
