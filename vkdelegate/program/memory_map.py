"""The memories of a file, which its methods share, and the place of each tensor in them."""

from collections import Counter
from typing import Any

import torch

from vkdelegate.edge import constants
from vkdelegate.edge.ports import State
from vkdelegate.edge.spec import HOST, TensorSpec
from vkdelegate.passes.allocation import ARENA_LIMIT, align
from vkdelegate.passes.memory_planning import MemoryPlan
from vkdelegate.program.container import Blobs
from vkdelegate.program.scalar_pool import ScalarPool
from vkdelegate.program.tables import table

Place = tuple[int, int]  # (memory, offset)


class MemoryMap:
    def __init__(self, scalars: ScalarPool, blobs: Blobs) -> None:
        self.memories: list[Any] = []
        self.initializers: list[Any] = []
        self.state_bytes = 0
        self.seed: Any = None  # the range of the key of the random numbers
        self._scalars, self._blobs = scalars, blobs
        self._planned: dict[object, int] = {}
        self._filling: dict[bool, int] = {}  # the dedicated memory with room, by `on_host`
        self._dedicated: dict[object, Place] = {}

    def _add(self, **fields: Any) -> int:
        self.memories.append(table("Memory", **fields))
        return len(self.memories) - 1

    def adopt(self, plan: MemoryPlan) -> list[int]:
        """The memory of each of a plan's objects. Methods take turns, so they use the same."""
        seen: Counter[object] = Counter()
        adopted = []
        for item in plan.objects:
            kind = (item.device, item.device_index, item.nbytes is None)
            seen[kind] += 1
            if (key := (kind, seen[kind])) not in self._planned:
                self._planned[key] = self._add(on_host=item.device == HOST, growable=kind[2])
            memory = self.memories[self._planned[key]]
            memory.nbytes = max(memory.nbytes, item.nbytes or 0)
            adopted.append(self._planned[key])
        return adopted

    @property
    def arena_bytes(self) -> int:
        return sum(self.memories[index].nbytes for index in self._planned.values())

    @property
    def growable_count(self) -> int:
        return sum(memory.growable for memory in self.memories)

    def state(self, state: State) -> Place:
        if state not in self._dedicated:
            self._dedicated[state] = self._dedicate(state.initial, on_host=False, is_state=True)
            self.state_bytes += state.initial.nbytes
            if state.is_seed:
                self.seed = self.range(*self._dedicated[state], state.initial.nbytes)
        return self._dedicated[state]

    def constant(self, tensor: torch.Tensor, spec: TensorSpec) -> Place:
        tensor = tensor.permute(spec.dim_order)
        on_host = spec.device == HOST
        key = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), on_host)
        if key not in self._dedicated:
            self._dedicated[key] = self._dedicate(tensor, on_host, is_state=False)
        return self._dedicated[key]

    def _dedicate(self, tensor: torch.Tensor, on_host: bool, is_state: bool) -> Place:
        index, nbytes = self._filling.get(on_host), tensor.nbytes
        if index is None or self.memories[index].nbytes + nbytes > ARENA_LIMIT:
            index = self._filling[on_host] = self._add(on_host=on_host)
        offset = self.memories[index].nbytes
        self.memories[index].nbytes += align(nbytes)
        if nbytes:
            # Whole lines of a repeated value, so that the runtime fills with few copies.
            value = constants.repeated_value(tensor)
            pattern = tensor if value is None else value.expand(min(tensor.numel(), 256))
            place = self.range(index, offset, nbytes)
            blob = self._blobs.add_array(constants.array_of(pattern))
            self.initializers.append(
                table(
                    "Initializer", place=place, blob=blob, period=pattern.nbytes, is_state=is_state
                )
            )
        return index, offset

    def range(self, memory: int, offset: Any, nbytes: Any) -> Any:
        scalar = self._scalars
        return table("Range", memory=memory, offset=scalar(offset), nbytes=scalar(nbytes))
