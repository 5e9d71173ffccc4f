"""What one call of a program dispatches and moves, read from its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vkdelegate.program.container import Reader
from vkdelegate.program.notes import Notes
from vkdelegate.program.tables import schema
from vkdelegate.tools.inspection.scalars import Scalars

# A gather binds a whole table and reads a few rows. No kernel moves more than this per operation.
_BYTES_PER_OPERATION = 4


@dataclass(frozen=True)
class Launch:
    key: int  # of its SPIR-V
    operator: str
    template: str
    operations: int
    operands: Sequence[int]  # the bytes that it moves of each


@dataclass
class Plan:
    launches: list[Launch] = field(default_factory=list)
    # The inputs and outputs, and the weights and state that are used, once each.
    least_bytes: int = 0
    prepack_keys: list[int] = field(default_factory=list)
    sources: dict[int, str] = field(default_factory=dict)


def plan_of(
    reader: Reader, target: str, shapes: Sequence[Sequence[int]], templates: Mapping[str, str]
) -> Plan:
    """For the first method, which has no branches or loops. `templates` are by their GLSL."""
    walk = _Walk(reader, target, templates)
    method = reader.program.methods[0]
    for port, shape in zip(method.inputs.ports, shapes, strict=True):
        for scalar, size in zip(port.shape, shape, strict=True):
            walk.scalar.bind(int(scalar), size)
    walk.follow(method.inputs.checks)
    walk.follow(method.body)
    places = [port.place for port in (*method.inputs.ports, *method.outputs) if port.place]
    plan = walk.plan
    plan.least_bytes = sum(walk.needed.values()) + sum(int(walk.scalar(p.nbytes)) for p in places)
    plan.prepack_keys = sorted(set(plan.prepack_keys) - set(plan.sources))
    return plan


class _Walk:
    def __init__(self, reader: Reader, target: str, templates: Mapping[str, str]) -> None:
        self._reader, self._target, self._templates = reader, target.encode(), templates
        self._sizes = {blob.key: blob.nbytes for blob in reader.program.blobs}
        self._state = {each.place.memory for each in reader.program.initializers}
        self.scalar = Scalars(reader.program.scalars)
        self.plan = Plan()
        self.needed: dict[Any, int] = {}  # bytes, by resident or place of state

    def follow(self, block: int) -> None:
        for instruction in self._reader.program.blocks[block].instructions:
            kind, action = instruction.actionType, instruction.action
            if kind == schema.Action.Call:
                self._call(action)
            elif kind == schema.Action.Assign:
                self.scalar.assign(action.variable, self.scalar(action.scalar))
            elif kind == schema.Action.Read:
                self.scalar.assign(
                    action.variable, 0
                )  # which is all that a fake GPU's memory holds

    def _call(self, call: Any) -> None:
        delegate = self._reader.delegate(call.delegate)
        sources = Notes.unpack(self._reader.blob(delegate.notes)).sources
        (variant,) = (each for each in delegate.variants if each.target == self._target)
        self.plan.prepack_keys += [d.shader for each in variant.residents for d in each.prepacks]
        values = [0, *(self.scalar(int(each)) for each in call.scalars)]
        scalar = Scalars(delegate.scalars, dict(enumerate(values)))
        for dispatch in (each for each in variant.dispatches if scalar(each.condition)):
            source = self.plan.sources[dispatch.shader] = sources[dispatch.shader]
            origin = dispatch.label.decode().partition(" at ")[0], self._templates[source]
            for repetition in range(int(scalar(dispatch.repeats))):
                if scalar(dispatch.repeats) > 1:
                    scalar.assign(0, repetition)
                if not scalar(dispatch.workgroups):
                    continue
                operations = int(scalar(dispatch.cost))
                moved = []
                for operand in dispatch.operands:
                    moved.append(
                        min(int(scalar(operand.nbytes)), _BYTES_PER_OPERATION * operations)
                    )
                    self._need(call, variant, operand, int(scalar(operand.offset)), moved[-1])
                self.plan.launches.append(Launch(dispatch.shader, *origin, operations, moved))

    def _need(self, call: Any, variant: Any, operand: Any, offset: int, nbytes: int) -> None:
        key: tuple[int, ...]
        if operand.space == schema.Space.Resident:
            resident = variant.residents[operand.index]
            key, nbytes = (resident.key, offset), min(nbytes, self._stored_bytes(resident))
        elif operand.space == schema.Space.Argument:
            place = call.arguments[operand.index]
            if place.memory not in self._state:
                return
            key = place.memory, int(self.scalar(place.offset)), offset
        else:
            return
        self.needed[key] = max(nbytes, self.needed.get(key, 0))

    def _stored_bytes(self, resident: Any) -> int:
        """Prepacking may pad or transform weights into more than they need to be."""
        operands = [operand for dispatch in resident.prepacks for operand in dispatch.operands]
        keys = [operand.index for operand in operands if operand.space == schema.Space.Stored]
        return sum(self._sizes[key] for key in keys) + sum(u.nbytes for u in resident.uploads)
