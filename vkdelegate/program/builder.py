"""Instructions, ports and ranges for one method, in terms of specs and SymPy expressions."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch

from vkdelegate.edge import sizes
from vkdelegate.edge.sizes import Ranges
from vkdelegate.edge.spec import DEDICATED, Dynamism, TensorSpec
from vkdelegate.errors import ExportError
from vkdelegate.passes.allocation import align
from vkdelegate.program.container import Blobs
from vkdelegate.program.memory_map import MemoryMap, Place
from vkdelegate.program.scalar_pool import ScalarPool
from vkdelegate.program.tables import schema, table

MAX_RANK = 16
_DTYPES = {
    getattr(torch, name.lower()): code
    for name, code in vars(schema.DType).items()
    if not name.startswith("_")
}


@dataclass
class Shared:
    """What the methods of one file have in common."""

    scalars: ScalarPool = field(default_factory=ScalarPool)
    blobs: Blobs = field(default_factory=Blobs)
    blocks: list[Any] = field(default_factory=list)
    partitions: list[Any] = field(default_factory=list)
    staging_bytes: int = 0

    def __post_init__(self) -> None:
        self.memory = MemoryMap(self.scalars, self.blobs)


def dtype_code(dtype: torch.dtype) -> int:
    if dtype not in _DTYPES:
        raise ExportError(f"a program cannot hold {dtype} tensors")
    return int(_DTYPES[dtype])


class Builder:
    def __init__(self, shared: Shared, memories: Sequence[int], ranges: Ranges) -> None:
        self.shared, self.scalar, self.ranges = shared, shared.scalars, ranges
        self.dedicated: dict[TensorSpec, Place] = {}
        self.movable: dict[TensorSpec, int] = {}  # the numbers of those ports
        # The symbols that have their values at this point of the method.
        self.known: set[Any] = set()
        self._memories = memories
        self._open: list[list[Any]] = []

    def add(self, action: str, /, **fields: Any) -> None:
        kind = getattr(schema.Action, action)
        self._open[-1].append(
            table("Instruction", action_type=kind, action=table(action, **fields))
        )

    @contextlib.contextmanager
    def block(self) -> Iterator[list[int]]:
        """Collects instructions. Afterwards, the list holds the block's index."""
        index: list[int] = []
        self._open.append([])
        yield index
        index.append(len(self.shared.blocks))
        self.shared.blocks.append(table("Block", instructions=self._open.pop()))

    def range(self, spec: TensorSpec, offset: Any = 0, nbytes: Any = None) -> Any:
        if spec.mem_obj_id == DEDICATED:
            if (place := self.dedicated.get(spec.overwrites or spec)) is None:
                raise ExportError("a spec is const or dedicated, but of no constant and no state")
            memory, start = place
        else:
            assert spec.mem_obj_id is not None
            assert spec.mem_offset is not None
            memory, start = self._memories[spec.mem_obj_id], spec.mem_offset
        nbytes = spec.nbytes if nbytes is None else nbytes
        return self.shared.memory.range(memory, start + offset, nbytes)

    def argument(self, spec: TensorSpec) -> Any:
        """The range of an argument of a delegate's call."""
        place = self.range(spec)
        place.port = self.movable.get(spec, 0)
        return place

    def reserve(self, specs: Sequence[TensorSpec]) -> None:
        for spec in specs:
            if spec.dynamism is Dynamism.DYNAMIC_UNBOUND:
                self.add("Reserve", place=self.range(spec))

    def copy(self, source: Any, destination: Any) -> None:
        self.add("Copy", source=source, destination=destination)

    def assign(self, symbol: Any, value: Any) -> None:
        self.add("Assign", variable=self.scalar.variable(symbol), scalar=self.scalar(value))
        self.known.add(symbol)

    def read(self, spec: TensorSpec) -> Any:
        """A new symbol with the value of a tensor of one element."""
        symbol = self.scalar.fresh()
        variable, dtype = self.scalar.variable(symbol), dtype_code(spec.dtype)
        self.add("Read", variable=variable, dtype=dtype, source=self.range(spec))
        self.stage([spec])
        return symbol

    def check(self, condition: Any, message: str, *values: Any) -> None:
        """Fails the run with `message` unless the condition holds. "{}" shows the next value."""
        if sizes.expression(condition) is not True:
            shown = [self.scalar(value) for value in values]
            self.add("Check", condition=self.scalar(condition), message=message, values=shown)

    def check_range(self, symbol: Any, name: str) -> None:
        """Kernels and the plan rely on each symbol's range."""
        if not symbol.is_integer:
            return
        low, high = sizes.bounds(sizes.ranged(symbol, self.ranges))
        for relation, bound, word in ((sympy.Ge, low, "least"), (sympy.Le, high, "most")):
            if abs(bound) < 1 << 63:
                holds = relation(symbol, bound, evaluate=False)
                self.check(holds, f"{name} is {{}}, expected at {word} {bound}", symbol)

    def stage(self, specs: Sequence[TensorSpec]) -> None:
        """Notes that these tensors pass between host and device together."""
        total = sum(align(spec.upper_bound_nbytes or 0) for spec in specs)
        self.shared.staging_bytes = max(self.shared.staging_bytes, total)

    def tensor_port(self, name: str, spec: TensorSpec, shape: Sequence[Any] | None = None) -> Any:
        if len(spec.shape) > MAX_RANK:
            raise ExportError(f"'{name}' has rank {len(spec.shape)}; the most is {MAX_RANK}")
        limits = [sizes.ranged(size, self.ranges) for size in spec.shape]
        highs = [sizes.highest(limit) for limit in limits]
        return table(
            "Port",
            name=name,
            dtype=dtype_code(spec.dtype),
            shape=[self.scalar(size) for size in (spec.shape if shape is None else shape)],
            min_shape=[int(max(sizes.lowest(limit), 0)) for limit in limits],
            max_shape=[-1 if high >= 1 << 63 else int(high) for high in highs],
            dim_order=list(spec.dim_order),
            place=self.range(spec),
            movable=spec in self.movable,
        )

    def number_port(self, name: str, example: Any, value: Any) -> Any:
        dtype = torch.int64
        if isinstance(example, torch.SymBool | bool | torch.SymFloat | float):
            dtype = torch.bool if isinstance(example, torch.SymBool | bool) else torch.float64
        empty: dict[str, Any] = {"shape": [], "min_shape": [], "max_shape": [], "dim_order": []}
        return table("Port", name=name, dtype=dtype_code(dtype), scalar=self.scalar(value), **empty)

    def departure(self, values: Sequence[tuple[str, Any]]) -> list[Any]:
        """Ports for named specs and numbers that leave the program."""
        self.stage([value for _, value in values if isinstance(value, TensorSpec)])
        return [
            self.tensor_port(name, value)
            if isinstance(value, TensorSpec)
            else self.number_port(name, value, value)
            for name, value in values
        ]
