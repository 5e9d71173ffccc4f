"""The templates of matrix products. Their costs are in multiply-adds of the whole device."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch

from vkdelegate.backend.algorithms import winograd
from vkdelegate.backend.algorithms.panels import Layout, Tiling
from vkdelegate.backend.ir import integer_kernels
from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.graph import Graph
from vkdelegate.backend.ir.matmul_kernels import Contraction, Convolution3x3, Matmul, Problem
from vkdelegate.backend.ir.tiles import Block, Tile
from vkdelegate.backend.ir.types import Types
from vkdelegate.backend.kernels import (
    blocked_matmul,
    half_matmul,
    integer_matmul,
    matmul,
    strip_matmul,
)
from vkdelegate.backend.kernels.interface import Dispatch, Interface
from vkdelegate.backend.kernels.template import Direct, Shader, Template
from vkdelegate.backend.schedule import tiling
from vkdelegate.backend.targets import Target

_HEAD_START = {torch.float32: 1, torch.float16: 2**-8, torch.int8: 2**-16}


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
    copies_left: ClassVar[bool] = False

    def is_tuned(self, problem: Problem, target: Target) -> bool:
        """Whether the target wants it for such a product."""
        return not target.tuning.blocked.blocks

    def plan(self, problem: Problem, target: Target) -> Plan:
        raise NotImplementedError

    def takes(self, problem: Problem, target: Target) -> bool:
        may_use = {torch.float32, problem.types.operand}
        if (kind := problem.quantization) and (kind.takes_integers or kind.grid):
            may_use.add(torch.int8)
        return (
            self.layout.is_quantized == (problem.quantization is not None)
            and self.operand_type in may_use
            and problem.types.accumulator is torch.float32
            and self.is_tuned(problem, target)
        )

    def time(self, problem: Problem, target: Target) -> float:
        weights = problem.batches * problem.terms * problem.columns
        return self.plan(problem, target).time + 4 * target.capabilities.byte_cost * weights

    def applies(self, kernel: Contraction, target: Target) -> bool:
        return self.takes(kernel.problem, target)

    def cost(self, kernel: Contraction, target: Target) -> float:
        """A target's speeds compare shapes of one type, so the narrowest type comes first."""
        return self.time(kernel.problem, target) * _HEAD_START[self.operand_type]

    def arrange(self, graph: Graph, kernel: Contraction, target: Target) -> None:
        plan = self.plan(kernel.problem, target)
        chosen = Tiling(self.name, plan.tile, plan.parts, self.operand_type, self.copies_left)
        graph.deliver(self.layout.multiply(graph, kernel, chosen), kernel.output)


class Tiled(ProductTemplate):
    def tiles(self, target: Target) -> Sequence[Tile]:
        return target.tuning.tiled.tiles

    def build(self, tile: Tile, kernel: Any, interface: Interface) -> Dispatch:
        return matmul.build(tile, kernel, interface)

    def _usable(self, problem: Problem, target: Target) -> Sequence[Tile]:
        tiles, most = self.tiles(target), target.tuning.tiled.window_rows
        has_window = problem.taps > 1 and not self.layout.is_quantized
        return [tile for tile in tiles if tile.rows <= most or not has_window] or tiles

    def plan(self, problem: Problem, target: Target) -> Plan:
        tile, parts = tiling.best_tile(problem, self._usable(problem, target), target)
        fastest = max(each.speed for each in self.tiles(target))
        return Plan(tile, parts, tiling.tile_time(problem, tile, parts, target) * fastest)

    def shaders(self, kernel: Matmul, target: Target) -> list[Shader]:
        assert isinstance(kernel.tile, Tile)
        # A software driver takes longer to compile a further shader than that could save.
        problem = replace(kernel.product.problem, types=kernel.types)
        tiles = self._usable(problem, target) if target.capabilities.width else []
        by_rows = tiling.by_rows(
            problem,
            kernel.tile,
            [kernel.tile, *(tile for tile in tiles if tile.columns == kernel.tile.columns)],
            lambda problem, tile: tiling.tile_time(problem, tile, 1, target),
        )
        return [Shader(functools.partial(self.build, tile), most) for most, tile in by_rows]


class HalfTiles(Tiled):
    copies_left = True

    def tiles(self, target: Target) -> Sequence[Tile]:
        tiled = target.tuning.tiled
        return tiled.quantized_half_tiles if self.layout.is_quantized else tiled.half_tiles

    def build(self, tile: Tile, kernel: Any, interface: Interface) -> Dispatch:
        return half_matmul.build(tile, kernel, interface)

    def is_tuned(self, problem: Problem, target: Target) -> bool:
        # Runs as short as those over an image's three colours would spare nothing.
        is_deep = problem.terms > 4 * problem.taps
        return target.capabilities.half_arithmetic and bool(self.tiles(target)) and is_deep


class IntegerTiles(Tiled):
    def tiles(self, target: Target) -> Sequence[Tile]:
        return target.tuning.tiled.integer_tiles

    def build(self, tile: Tile, kernel: Any, interface: Interface) -> Dispatch:
        return integer_matmul.build(tile, kernel, interface)

    def plan(self, problem: Problem, target: Target) -> Plan:
        return super().plan(replace(problem, types=Types(torch.int8)), target)

    def is_tuned(self, problem: Problem, target: Target) -> bool:
        is_whole = problem.terms % (problem.taps * integer_kernels.TERMS) == 0
        is_able = target.capabilities.integer_dots and bool(self.tiles(target))
        return is_able and is_whole and problem.tall.rows > 1


class Quantizer(Template):
    def shaders(self, kernel: integer_kernels.QuantizeRows, target: Target) -> list[Shader]:
        """The kernel for one row reads its operand as it is."""
        return [Shader(None, most_rows=1), Shader(integer_matmul.build_quantizer)]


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
        return blocked_matmul.build(block, kernel, interface)

    def is_tuned(self, problem: Problem, target: Target) -> bool:
        return bool(self.blocks(target))

    def plan(self, problem: Problem, target: Target) -> Plan:
        block, parts = tiling.best_block(problem, self.blocks(target), target)
        time = tiling.block_time(problem, block, parts, target)
        return Plan(block, parts, time * target.capabilities.units)

    def shaders(self, kernel: Matmul, target: Target) -> list[Shader]:
        assert isinstance(kernel.tile, Block)
        by_rows = tiling.by_rows(
            kernel.product.problem,
            kernel.tile,
            [block for block in self.blocks(target) if kernel.tile.columns % block.columns == 0],
            lambda problem, block: tiling.block_time(problem, block, 1, target),
        )
        return [Shader(functools.partial(self.build, block), most) for most, block in by_rows]


class HalfBlocks(Blocked):
    def blocks(self, target: Target) -> Sequence[Block]:
        blocked, is_able = target.tuning.blocked, target.capabilities.half_arithmetic
        return blocked.half_blocks if is_able and not blocked.matrices else ()

    def build(self, block: Block, kernel: Matmul, interface: Interface) -> Dispatch:
        return blocked_matmul.build(block, kernel, interface, halves=True)


class Cooperative(Blocked):
    def blocks(self, target: Target) -> Sequence[Block]:
        return target.tuning.blocked.matrices

    def build(self, block: Block, kernel: Matmul, interface: Interface) -> Dispatch:
        return blocked_matmul.build_cooperative(block, kernel, interface)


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
        # Its transforms need float32, and several times the memory of what they transform.
        is_wide = kernel.operand_type is torch.float32
        tuning = target.tuning.winograd
        return fits and is_wide and tuning.cost is not None and self.transform.side <= tuning.side

    def cost(self, kernel: Convolution3x3, target: Target) -> float:
        problem = self._problem(kernel)
        times = [
            each.time(problem, target) for each in self.products if each.takes(problem, target)
        ]
        transforms = (target.tuning.winograd.cost or 0) * self._transformed(problem)
        return min(times) + transforms + 2 * tiling.DISPATCH_TERMS * target.capabilities.width

    def arrange(self, graph: Graph, kernel: Convolution3x3, target: Target) -> None:
        by_squares = target.tuning.winograd.by_squares
        graph.deliver(winograd.convolve(graph, kernel, self.transform, by_squares), kernel.output)
