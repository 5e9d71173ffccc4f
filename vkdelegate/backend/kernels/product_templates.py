"""The templates of matrix products. Their costs are in multiply-adds of the whole device."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from vkdelegate.backend.algorithms import winograd
from vkdelegate.backend.algorithms.panels import Layout, Tiling
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.matmul_kernels import Contraction, Convolution3x3, Matmul, Problem
from vkdelegate.backend.ir.tiles import Block, Tile
from vkdelegate.backend.kernels import blocked_matmul, matmul, strip_matmul
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.template import Direct, Shader, Template
from vkdelegate.backend.schedule import tiling
from vkdelegate.backend.targets import Target

# In multiply-adds: reading a weight that few rows use from memory.
_WEIGHT_COST = 4


@dataclass(frozen=True)
class Plan:
    tile: Tile | Block
    parts: int
    time: float


@dataclass(frozen=True)
class ProductTemplate(Template):
    """Multiplies in `operand_type`, with float32 accumulators, a right operand in `layout`."""

    layout: Layout
    operand_type: torch.dtype = torch.float32

    def is_tuned(self, problem: Problem, target: Target) -> bool:
        """Whether the target wants it for such a product."""
        return not target.tuning.blocked.blocks

    def plan(self, problem: Problem, target: Target) -> Plan:
        raise NotImplementedError

    def takes(self, problem: Problem, target: Target) -> bool:
        return (
            self.layout.is_quantized == (problem.quantization is not None)
            and self.operand_type in (problem.types.operand, torch.float32)
            and problem.types.accumulator is torch.float32
            and self.is_tuned(problem, target)
        )

    def time(self, problem: Problem, target: Target) -> float:
        weights = problem.batches * problem.terms * problem.columns
        return self.plan(problem, target).time + _WEIGHT_COST * weights

    def applies(self, kernel: Contraction, target: Target) -> bool:
        return self.takes(kernel.problem, target)

    def cost(self, kernel: Contraction, target: Target) -> float:
        return self.time(kernel.problem, target)

    def arrange(self, graph: Graph, kernel: Contraction, target: Target) -> None:
        plan = self.plan(kernel.problem, target)
        chosen = Tiling(self.name, plan.tile, plan.parts, self.operand_type)
        graph.deliver(self.layout.multiply(graph, kernel, chosen), kernel.output)


class Tiled(ProductTemplate):
    def plan(self, problem: Problem, target: Target) -> Plan:
        tile, parts = tiling.best_tile(problem, target)
        fastest = max(each.speed for each in target.tuning.tiled.tiles)
        return Plan(tile, parts, tiling.tile_time(problem, tile, target) * fastest)

    def shaders(self, kernel: Matmul, target: Target) -> list[Shader]:
        return [Shader(matmul.build)]


class Strips(ProductTemplate):
    def plan(self, problem: Problem, target: Target) -> Plan:
        strip = target.tuning.strip
        least = math.lcm(strip.vector_columns, strip.tile.columns)
        # A panel is as wide as a workgroup, unless that pads too much.
        width = math.lcm(least, math.gcd(strip.lanes * least, 64))
        accumulators = problem.count(strip.tile.rows, width) * strip.tile.rows * width
        return Plan(Tile(1, width), 1, accumulators * problem.terms)

    def shaders(self, kernel: Matmul, target: Target) -> list[Shader]:
        return [Shader(strip_matmul.build)]


class Blocked(ProductTemplate):
    def blocks(self, target: Target) -> Sequence[Block]:
        return target.tuning.blocked.blocks

    def build(self, block: Block, kernel: Matmul, interface: Interface) -> Dispatch:
        return blocked_matmul.build(kernel, interface, block)

    def is_tuned(self, problem: Problem, target: Target) -> bool:
        has_matrices = target.tuning.blocked.matrices and problem.types.operand is torch.float16
        return bool(self.blocks(target)) and not has_matrices

    def plan(self, problem: Problem, target: Target) -> Plan:
        block, parts = tiling.best_block(problem, self.blocks(target), target)
        time = tiling.block_time(problem, block, parts, target)
        return Plan(block, parts, time * target.capabilities.units)

    def shaders(self, kernel: Matmul, target: Target) -> list[Shader]:
        assert isinstance(kernel.tile, Block)
        problem, blocks = kernel.product.problem, self.blocks(target)
        by_rows = tiling.blocks_by_rows(problem, kernel.tile, blocks, target)
        return [Shader(functools.partial(self.build, block), most) for most, block in by_rows]


class Cooperative(Blocked):
    def blocks(self, target: Target) -> Sequence[Block]:
        return target.tuning.blocked.matrices

    def build(self, block: Block, kernel: Matmul, interface: Interface) -> Dispatch:
        return blocked_matmul.build_cooperative(kernel, interface, block)

    def is_tuned(self, problem: Problem, target: Target) -> bool:
        return bool(self.blocks(target))


class OneRow(Direct):
    """Reads any layout, so a layer has it beside its own template for the runs with one row."""

    def applies(self, kernel: Matmul, target: Target) -> bool:
        is_a_layer = kernel.product.batches == 1 and kernel.right.role is Role.RESIDENT
        return is_a_layer or kernel.per_word > 1


@dataclass(frozen=True)
class Winograd(Template):
    transform: winograd.Transform
    products: Sequence[ProductTemplate]  # for the transformed operands

    def _problem(self, kernel: Convolution3x3) -> Problem:
        (batch, outputs, height, width), side = kernel.shape, self.transform.side
        squares = batch * math.ceil(height / side) * math.ceil(width / side)
        return Problem(self.transform.entries, squares, kernel.product.depth, outputs)

    def _transformed(self, problem: Problem) -> int:
        """How many values the transforms give or take."""
        return problem.batches * problem.rows * (problem.terms + problem.columns)

    def applies(self, kernel: Convolution3x3, target: Target) -> bool:
        problem = self._problem(kernel)
        filters = problem.batches * problem.terms * problem.columns
        fits = 4 * max(self._transformed(problem), filters) <= target.capabilities.window_bytes
        return fits and target.tuning.winograd.cost is not None

    def cost(self, kernel: Convolution3x3, target: Target) -> float:
        problem = self._problem(kernel)
        times = [
            each.time(problem, target) for each in self.products if each.takes(problem, target)
        ]
        return min(times) + (target.tuning.winograd.cost or 0) * self._transformed(problem)

    def arrange(self, graph: Graph, kernel: Convolution3x3, target: Target) -> None:
        graph.deliver(winograd.convolve(graph, kernel, self.transform), kernel.output)
