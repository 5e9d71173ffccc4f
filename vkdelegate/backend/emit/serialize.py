"""Writes a partition's schedules as the schema's `Delegate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import xxhash

from vkdelegate.backend.emit.jobs import Jobs
from vkdelegate.backend.emit.self_check import Layout, Plan
from vkdelegate.backend.emit.variants import Schedule
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.kernels.interface import Dispatch, Operand, bundle_offsets
from vkdelegate.backend.schedule.splitting import REPETITION
from vkdelegate.backend.targets.target import ANY, Conditions
from vkdelegate.edge import constants
from vkdelegate.edge.sizes import Size
from vkdelegate.program import spirv
from vkdelegate.program.container import Blobs
from vkdelegate.program.notes import Notes
from vkdelegate.program.scalar_pool import ScalarPool
from vkdelegate.program.tables import SharedTables, schema, serialize, table

# Space, index, offset and bytes.
_Location = tuple[int, int, Size, Size]
_STATUS: _Location = schema.Space.Status, 0, 0, 4


def _conditions(conditions: Conditions) -> list[Any]:
    return [
        table("Condition", property=name, low=low, high=high)
        for name, ends in conditions.items()
        for low, high in zip(ends[::2], ends[1::2], strict=True)
    ]


class DelegateWriter:
    def __init__(self, shaders: Mapping[str, bytes]) -> None:
        self.blobs = Blobs()
        self._scalar = ScalarPool()
        self._scalar.variable(REPETITION)
        self._shared = SharedTables()
        self._shaders = shaders
        self._shader_keys: dict[str, int] = {}
        self._stored: dict[int, int] = {}
        self._jobs = Jobs()

    @property
    def symbols(self) -> list[Any]:
        """What a call must pass, once `write` is done."""
        return self._scalar.symbols[1:]

    def write(self, schedules: Sequence[Schedule], layout: Layout, check: Plan | None) -> bytes:
        self._store_shaders(schedules)
        taps = check.taps if check else [{} for _ in schedules]
        variants = list(map(self._variant, schedules, taps))
        self._jobs.number()
        trials = check and check.tables(layout, self._scalar, self.blobs)
        return serialize(
            table(
                "Delegate",
                scalars=self._scalar.tables,
                variable_count=len(self._scalar.variables),
                argument_count=schedules[0].tensor_count + len(layout.scratch),
                variants=variants,
                notes=self.blobs.add_packed(self._notes(schedules).pack(), "notes"),
                trials=trials,
            )
        )

    def _notes(self, schedules: Sequence[Schedule]) -> Notes:
        sources = {d.source: None for each in schedules for d in each.dispatches}
        return Notes(
            {each.target.name: [c.origin.operators for c in each.calls] for each in schedules},
            {self._shader_keys[source]: source for source in sources},
        )

    def _store_shaders(self, schedules: Sequence[Schedule]) -> None:
        """Grouped by the targets that use them, so that a load decompresses only its own."""
        users: dict[bytes, set[str]] = {}
        for each in schedules:
            for dispatch in (*each.dispatches, *each.prepacks.values()):
                users.setdefault(self._shaders[dispatch.source], set()).add(each.target.name)
        keys = {
            code: self.blobs.add_packed(code, frozenset(names), is_spirv=True)
            for code, names in users.items()
        }
        self._shader_keys = {source: keys[code] for source, code in self._shaders.items()}

    def _variant(self, schedule: Schedule, taps: Mapping[Buffer, int]) -> Any:
        indices: dict[tuple[Buffer, ...], int] = {}
        residents: list[tuple[int, Any]] = []

        def locate(operand: Operand) -> _Location:
            if not operand.buffers:
                return _STATUS
            buffer = operand.buffers[0]
            if buffer.role is Role.RESIDENT:
                if (index := indices.setdefault(operand.buffers, len(indices))) == len(residents):
                    residents.append(self._resident(operand.buffers, schedule.prepacks))
                last = bundle_offsets(operand.buffers)[-2]
                return schema.Space.Resident, index, 0, last + operand.buffers[-1].nbytes
            if buffer.role is Role.SCRATCH:
                place = schedule.scratch.places[buffer]
                index = schedule.tensor_count + place.block
                return schema.Space.Argument, index, place.offset, buffer.nbytes
            assert buffer.role is not Role.STORED, "a constant has not been prepacked"
            return schema.Space.Argument, buffer.position, 0, buffer.nbytes

        every = (*schedule.dispatches, *schedule.prepacks.values())
        version = max((spirv.version(self._shaders[each.source]) for each in every), default=0)
        dispatches = []
        for dispatch, call in zip(schedule.dispatches, schedule.calls, strict=True):
            locations = list(map(locate, dispatch.operands))
            roles, alike = self._jobs.join(dispatch, call, lambda b: residents[indices[b]][0])
            dispatches.append(self._dispatch(dispatch, locations, roles, taps))
            alike.append(dispatches[-1])
        return table(
            "Variant",
            target=schedule.target.name,
            needs=_conditions({**schedule.needs, "spirvVersion": (version, ANY)}),
            suits=_conditions(schedule.target.suits),
            residents=[resident for _, resident in residents],
            dispatches=dispatches,
        )

    def _blob(self, stored: Buffer) -> int:
        assert stored.data is not None
        if id(stored.data) not in self._stored:
            self._stored[id(stored.data)] = self.blobs.add_array(constants.array_of(stored.data))
        return self._stored[id(stored.data)]

    def _while_prepacking(self, operand: Operand, offset: int) -> _Location:
        """`offset` is where the buffer that is being filled lies in its resident."""
        if not operand.buffers:
            return _STATUS
        (buffer,) = operand.buffers
        if operand.written:
            return schema.Space.Resident, 0, offset, buffer.nbytes
        return schema.Space.Stored, self._blob(buffer), 0, buffer.nbytes

    def _resident(
        self, buffers: Sequence[Buffer], prepacks: Mapping[Buffer, Dispatch]
    ) -> tuple[int, Any]:
        """Its key and its table."""
        offsets = bundle_offsets(buffers)
        uploads, dispatches, recipe = [], [], []
        for buffer, offset in zip(buffers, offsets, strict=False):
            if buffer.copy_of is not None:
                blob = self._blob(buffer.copy_of)
                uploads.append(
                    self._shared("Upload", blob=blob, offset=offset, nbytes=buffer.nbytes)
                )
                recipe.append(repr((blob, buffer.nbytes)))
                continue
            dispatch = prepacks[buffer]
            locations = [self._while_prepacking(each, offset) for each in dispatch.operands]
            dispatches.append(self._dispatch(dispatch, locations, [0] * len(locations), {}))
            recipe.append(
                repr((self._shader_keys[dispatch.source], dispatch.parameters, locations))
            )
        key = xxhash.xxh3_64_intdigest("\n".join(recipe).encode())
        make = table if dispatches else self._shared
        return key, make(
            "Resident",
            key=key,
            nbytes=offsets[-1],
            uploads=tuple(uploads),
            prepacks=tuple(dispatches),
        )

    def _dispatch(
        self,
        dispatch: Dispatch,
        locations: Sequence[_Location],
        roles: Sequence[int],
        taps: Mapping[Buffer, int],
    ) -> Any:
        scalar, operands = self._scalar, []
        for operand, (space, index, offset, nbytes), role in zip(
            dispatch.operands, locations, roles, strict=True
        ):
            is_whole = operand.written and operand.buffers and dispatch.repeats == 1
            skipped, nbytes = operand.window or (0, nbytes)
            operands.append(
                self._shared(
                    "Operand",
                    space=space,
                    index=index,
                    offset=scalar(offset + skipped if operand.window else offset),
                    nbytes=scalar(nbytes),
                    binding=getattr(schema.Binding, operand.binding),
                    written=operand.written,
                    tap=taps.get(operand.buffers[0], 0) if is_whole and not operand.window else 0,
                    role=role,
                )
            )
        return table(
            "Dispatch",
            label=dispatch.label,
            shader=self._shader_keys[dispatch.source],
            operands=operands,
            parameters=[
                self._shared(
                    "Parameter", scalar=scalar(value), encoding=getattr(schema.Encoding, encoding)
                )
                for value, encoding in dispatch.parameters
            ],
            workgroups=scalar(dispatch.workgroups),
            condition=scalar(dispatch.condition),
            repeats=scalar(dispatch.repeats),
            cost=scalar(dispatch.cost),
        )
