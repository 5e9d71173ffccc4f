"""Makes a partition's trials: calls on made-up inputs, with digests of PyTorch's results."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from vkdelegate.backend.checking.reference import (
    NotANumber,
    Reference,
    WrongSizes,
    WrongValues,
    tensor_inputs,
)
from vkdelegate.backend.checking.samples import Integers, Samples
from vkdelegate.backend.checking.sizing import Point, Sizing
from vkdelegate.backend.checking.values import Digest, Value, digest_of, magnitude
from vkdelegate.backend.ir.types import ACTIVATION_SCALE
from vkdelegate.edge import sizes, torch_private
from vkdelegate.edge.dim_order import DimOrder
from vkdelegate.edge.spec import specs_of

# The elements that a digest covers: of an output, of one that is mostly its input, and of a tap.
_OUTPUT_ELEMENTS, _UPDATE_ELEMENTS, _TAP_ELEMENTS = 1 << 22, 1 << 17, 1 << 14
# Primes. The outputs of one trial share the largest.
_WIDTHS, _TAP_WIDTH = (127, 61, 31, 13, 7, 3), 7
# A partition with a larger tensor has no trial. PyTorch would need several times that much memory.
LARGEST_BYTES = 128 << 20


@dataclass(frozen=True)
class Tap:
    """An intermediate result as some kernel leaves it."""

    node: Node
    order: DimOrder
    is_scaled: bool  # as `Format.SCALED`


@dataclass(frozen=True)
class Trial:
    point: Point
    samples: Samples
    outputs: Sequence[Digest | None]
    taps: Sequence[Digest | None]
    may_fault: bool
    choices: Sequence[Point] = ()

    @property
    def nbytes(self) -> int:
        """No less than it takes in a file, without its patterns."""
        digests = (*self.outputs, *self.taps)
        sums = sum(len(digest.sums) for digest in digests if digest)
        return 128 + 64 * len(self.outputs) + 40 * len(digests) + 4 * sums


class NoTrial(Exception):
    """Says why a partition cannot be checked."""


@dataclass(frozen=True)
class Subject:
    """A rewritten partition. `updates` are the outputs that start as one of its inputs."""

    graph: Graph
    taps: Sequence[Tap]
    updates: Mapping[int, int]
    layer_error: float

    def trials(self, sizing: Sizing) -> list[Trial]:
        with _repeatably():
            found = [self._first_valid(sizing.usual())]
            choices = [sizing.choices(found[0].point)]
            with contextlib.suppress(NoTrial):
                found.append(self._first_valid(sizing.smallest(), found[0].samples))
                choices.append(sizing.choices(found[1].point))
        return [dataclasses.replace(t, choices=c) for t, c in zip(found, choices, strict=True)]

    def _first_valid(self, points: Iterable[Point], first: Samples | None = None) -> Trial:
        inputs = specs_of(tensor_inputs(self.graph))
        has_integers = any(not spec.dtype.is_floating_point for spec in inputs)
        kinds = [Samples(each) for each in itertools.islice(Integers, None if has_integers else 1)]
        reason = "no made-up sizes meet its conditions"
        for point in points:
            if self._largest_bytes(point) > LARGEST_BYTES:
                reason = f"it has a tensor of more than {LARGEST_BYTES >> 20} MiB"
                continue
            for samples in dict.fromkeys([first or kinds[0], *kinds]):
                try:
                    return self._without_nan(point, samples)
                except (WrongSizes, WrongValues) as error:
                    reason = f"PyTorch refuses made-up inputs ({str(error).splitlines()[0]})"
                    if isinstance(error, WrongSizes):
                        break
        raise NoTrial(reason)

    def _largest_bytes(self, point: Point) -> float:
        weights: set[Node] = set()
        for node in self.graph.nodes:
            sources = node.all_input_nodes
            if "constant" in node.meta or (sources and weights.issuperset(sources)):
                weights.add(node)
        others = [node for node in self.graph.nodes if node not in weights]
        return max(sizes.at(nbytes, point) for nbytes in {s.nbytes for s in specs_of(others)})

    def _without_nan(self, point: Point, samples: Samples) -> Trial:
        try:
            return self._trial(point, samples, allows_nan=False)
        except NotANumber:
            # Larger integers may be a mask that is subtracted from one.
            integers = Integers.BITS if samples.integers is Integers.SEVERAL else samples.integers
            return self._trial(point, Samples(integers, positive=True), allows_nan=True)

    def _trial(self, point: Point, samples: Samples, allows_nan: bool) -> Trial:
        reference = Reference(self.graph, point, samples, self.layer_error)
        output = self.graph.output_node()
        results: list[Node] = list(output.args[0])  # type: ignore[arg-type]
        orders = [spec.dim_order for spec in specs_of(output)]
        width = next((n for n in _WIDTHS if n * len(results) <= _WIDTHS[0]), _WIDTHS[-1])
        outputs: list[Digest | None] = [None] * len(results)
        taps: dict[Tap, Digest | None] = dict.fromkeys(self.taps)
        tapped = {tap.node for tap in taps}
        for node, value in reference.results(allows_nan):
            for n in [n for n, each in enumerate(results) if each is node] * (output in node.users):
                most = _UPDATE_ELEMENTS if n in self.updates else _OUTPUT_ELEMENTS
                outputs[n] = digest_of(value, orders[n], most, width)
            if node in tapped:
                taps |= {tap: _tapped(tap, value) for tap in taps if tap.node is node}
        return Trial(point, samples, outputs, list(taps.values()), reference.may_fault)


def _tapped(tap: Tap, value: Value) -> Digest | None:
    """Activations in 16 bits are read as float16, which they are unless they are huge or tiny."""
    x = value.tensor
    if tap.is_scaled and not (magnitude(x) > 2**-7 and x.abs().max() < 500):
        return None
    scale, dtype = (ACTIVATION_SCALE, torch.float16) if tap.is_scaled else (1, torch.float32)
    digest = digest_of(value, tap.order, _TAP_ELEMENTS, _TAP_WIDTH, scale)
    return digest and dataclasses.replace(digest, dtype=dtype)


@contextlib.contextmanager
def _repeatably() -> Iterator[None]:
    """The order of a sum, and so the file, must not depend on the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch_private.outside_modes(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_num_threads(threads)
