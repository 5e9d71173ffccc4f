"""What a file holds, with each method walked once per target at its largest sizes."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vkdelegate.errors import Error, LoadError
from vkdelegate.program.container import Reader
from vkdelegate.program.notes import Notes
from vkdelegate.program.tables import schema
from vkdelegate.tools.inspection.scalars import USUAL, Scalars
from vkdelegate.tools.inspection.timeline import Lifetime, Span, Timeline

_DTYPES = {code: name.lower() for name, code in vars(schema.DType).items() if name[0] != "_"}


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    min_shape: list[int]
    max_shape: list[int | None]

    def __str__(self) -> str:
        sizes = (
            str(low) if low == high else f"{low}..{'' if high is None else high}"
            for low, high in zip(self.min_shape, self.max_shape, strict=True)
        )
        return f"{self.dtype} [{', '.join(sizes)}]"


@dataclass(frozen=True)
class Kernel:
    step: int
    label: str
    operators: Sequence[str]  # that are fused into it
    shader: int | None  # an index into `Contents.shaders`
    workgroups: int
    operations: int


@dataclass(frozen=True)
class Scratch:
    """A block of the arena that a partition has to itself during its call."""

    label: str
    memory: int
    offset: int
    nbytes: int


@dataclass(frozen=True)
class Stage:
    """`kind` is "partition", "host" or, for what only steers, "control"."""

    kind: str
    label: str
    depth: int  # in control flow
    kernels: list[Kernel] = field(default_factory=list)
    scratch: list[Scratch] = field(default_factory=list)  # format version 1 does not name it


@dataclass(frozen=True)
class Plan:
    """What one target does for one method. Both branches and one turn of each loop count."""

    target: str
    stages: list[Stage]
    step_count: int
    lifetimes: list[Lifetime]
    constant_bytes: int


@dataclass(frozen=True)
class Method:
    name: str
    inputs: list[Port]
    outputs: list[Port]
    plans: list[Plan]


@dataclass(frozen=True)
class Contents:
    format_version: int
    file_bytes: int
    arena_bytes: int
    state_bytes: int
    targets: list[str]
    methods: list[Method]
    shaders: list[str]  # GLSL; none in a file from before it was kept


def read(source: Path | bytes, target: str | None = None) -> Contents:
    if isinstance(source, bytes):
        return _contents(Reader(source), target)
    try:
        if not source.stat().st_size:
            raise LoadError("it is empty")
        with (
            source.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return _contents(Reader(data), target)
    except LoadError as error:
        raise LoadError(f"cannot read {source}: {error}") from error


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _port(port: Any) -> Port:
    highs = [None if size < 0 else int(size) for size in port.maxShape]
    return Port(_text(port.name), _DTYPES[port.dtype], list(map(int, port.minShape)), highs)


def _contents(reader: Reader, target: str | None) -> Contents:
    program = reader.program
    delegates = [reader.delegate(index) for index in range(len(program.partitions))]
    notes = [Notes.unpack(reader.blob(d.notes)) if d.notes else Notes({}, {}) for d in delegates]
    targets = list(dict.fromkeys(_text(v.target) for d in delegates for v in d.variants))
    if target is not None and target not in targets:
        raise Error(f"the program has no target '{target}'; it has {', '.join(targets) or 'none'}")
    shaders: dict[str, int] = {}
    methods = [
        Method(
            _text(method.name),
            list(map(_port, method.inputs.ports)),
            list(map(_port, method.outputs)),
            [
                _Walk(program, list(zip(delegates, notes, strict=True)), name, shaders).plan(method)
                for name in ([target] if target else targets or [""])
            ],
        )
        for method in program.methods
    ]
    dedicated, scalars = (
        {each.place.memory for each in program.initializers},
        Scalars(program.scalars),
    )
    arena = sum(
        each.nbytes for index, each in enumerate(program.memories) if index not in dedicated
    )
    state = sum(scalars(each.place.nbytes) for each in program.initializers if each.isState)
    return Contents(reader.version, reader.nbytes, arena, state, targets, methods, list(shaders))


class _Walk:
    def __init__(
        self, program: Any, delegates: list[tuple[Any, Notes]], target: str, shaders: dict[str, int]
    ) -> None:
        self._program, self._delegates = program, delegates
        self._target, self._shaders = target, shaders
        self._scalar = Scalars(program.scalars)
        self._timeline = Timeline({each.place.memory for each in program.initializers})
        self._stages: list[Stage] = []
        self._residents: dict[int, int] = {}

    def plan(self, method: Any) -> Plan:
        timeline = self._timeline
        self._arrive(method.inputs, "input", "")
        self._block(method.body, 0)
        self._step()
        for port in (port for port in method.outputs if port.place):
            timeline.read(self._span(port.place), "output")
        state = [
            Lifetime("state", "a mutable buffer", *self._span(each.place), 0, timeline.now)
            for each in self._program.initializers
            if each.isState
        ]
        lifetimes, constants = timeline.lifetimes + state, sum(self._residents.values())
        return Plan(self._target, self._stages, timeline.now + 1, lifetimes, constants)

    def _span(self, place: Any) -> Span:
        return Span(place.memory, int(self._scalar(place.offset)), int(self._scalar(place.nbytes)))

    def _step(self) -> None:
        self._timeline.begin_call()
        self._timeline.now += 1

    def _arrive(self, arrival: Any, kind: str, label: str) -> None:
        for port in arrival.ports:
            for size, low, high in zip(port.shape, port.minShape, port.maxShape, strict=True):
                self._scalar.bind(int(size), int(max(low, USUAL) if high < 0 else high))
        self._block(arrival.checks, 0)
        for port in (port for port in arrival.ports if port.place):
            self._timeline.write(self._span(port.place), label or _text(port.name), kind)

    def _block(self, index: int, depth: int) -> None:
        for instruction in self._program.blocks[index].instructions:
            self._instruction(instruction.actionType, instruction.action, depth)

    def _instruction(self, kind: int, action: Any, depth: int) -> None:
        timeline, scalar = self._timeline, self._scalar
        match kind:
            case schema.Action.Call:
                self._call(action, depth)
            case schema.Action.HostCall:
                self._step()
                name = _text(action.name)
                label = f"{name}: {_text(action.reason)}" if action.reason else name
                self._stages.append(Stage("host", label, depth))
                for port in (port for port in action.arguments if port.place):
                    timeline.read(self._span(port.place))
                self._arrive(action.results, "tensor", name)
            case schema.Action.Copy:
                self._step()
                timeline.read(self._span(action.source))
                timeline.write(self._span(action.destination), "a copy", "tensor")
            case schema.Action.Read:
                self._step()
                timeline.read(self._span(action.source))
            case schema.Action.Assign:
                scalar.assign(action.variable, scalar(action.scalar))
            case schema.Action.Check:
                scalar.satisfy(action.condition)
            case schema.Action.Branch:
                self._nested({"if": action.thenBlock, "else": action.elseBlock}, depth)
            case schema.Action.Loop:
                self._nested({"while": action.test, "do": action.body}, depth)

    def _nested(self, blocks: dict[str, int], depth: int) -> None:
        for label, block in blocks.items():
            self._stages.append(Stage("control", label, depth))
            self._block(block, depth + 1)

    def _call(self, call: Any, depth: int) -> None:
        delegate, notes = self._delegates[call.delegate]
        named = [each for each in delegate.variants if _text(each.target) == self._target]
        variant = (named or delegate.variants)[-1]
        self._residents |= {each.key: each.nbytes for each in variant.residents}
        fused = notes.operators.get(_text(variant.target)) or [()] * len(variant.dispatches)
        values = [0, *(self._scalar(int(each)) for each in call.scalars)]
        scalar = Scalars(delegate.scalars, dict(enumerate(values)))
        arguments = list(map(self._span, call.arguments))
        names = list(map(_text, call.scratchLabels or ()))
        labels = dict(enumerate(names, len(arguments) - len(names)))
        scratch = [Scratch(label, *arguments[index]) for index, label in labels.items()]
        stage = Stage("partition", f"partition {call.delegate}", depth, scratch=scratch)
        self._stages.append(stage)
        self._timeline.begin_call()
        for dispatch, operators in zip(variant.dispatches, fused, strict=True):
            if not scalar(dispatch.condition):
                continue
            self._timeline.now += 1
            label, repeats = _text(dispatch.label), int(scalar(dispatch.repeats))
            self._touch(dispatch, scalar, arguments, labels, repeats)
            source = notes.sources.get(dispatch.shader)
            shader = (
                None if source is None else self._shaders.setdefault(source, len(self._shaders))
            )
            work = (int(scalar(each)) * repeats for each in (dispatch.workgroups, dispatch.cost))
            stage.kernels.append(
                Kernel(self._timeline.now, label, operators or [label], shader, *work)
            )

    def _touch(
        self,
        dispatch: Any,
        scalar: Scalars,
        arguments: list[Span],
        labels: dict[int, str],
        repeats: int,
    ) -> None:
        operands = [each for each in dispatch.operands if each.space == schema.Space.Argument]
        ends: list[list[int]] = [[] for _ in operands]
        # The windows of a repeated dispatch move from the first repetition to the last.
        for repetition in {max(repeats - 1, 0): None, 0: None}:
            if repeats > 1:
                scalar.assign(0, repetition)
            for found, operand in zip(ends, operands, strict=True):
                found += [start := int(scalar(operand.offset)), start + int(scalar(operand.nbytes))]
        for found, operand in sorted(zip(ends, operands, strict=True), key=lambda p: p[1].written):
            memory, offset, _ = arguments[operand.index]
            span = Span(memory, offset + min(found), max(found) - min(found))
            if operand.written:
                self._timeline.write(span, _text(dispatch.label), block=labels.get(operand.index))
            else:
                self._timeline.read(span)
