"""One method of a loaded program: Python's arguments in, the model's answer out."""

import copy
import json
import numbers
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkdelegate.errors import InputError
from vkdelegate.runtime import tensors, trees
from vkdelegate.runtime.handle import Handle
from vkdelegate.runtime.native import check, dtype_names, ffi, library, new, text

_NUMPY = (np.ndarray, np.generic)
_NUMBERS: dict[str, Any] = {"bool": bool, "int64": numbers.Integral, "float64": numbers.Real}


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: tuple[int, ...] | None  # None if it varies
    dim_order: tuple[int, ...]
    is_number: bool


@dataclass(frozen=True)
class DispatchTime:
    """`vkd_dispatch_time` in the C header defines each field."""

    label: str
    seconds: float
    operations: float
    nbytes: int


class Method:
    """Called like the model's method of that name."""

    def __init__(self, handle: Handle, index: int) -> None:
        lib, info = library(), new("vkd_method_info")
        check(lib.vkd_get_method_info(handle.pointer(), index, info))
        self.name = text(info.name)
        self._handle, self._index = handle, index
        signature = json.loads(text(info.signature))
        self._parameters: dict[str, trees.Tree] = signature["parameters"]
        self._positional: list[str] = signature["positional"]
        self._defaults: dict[str, Any] = signature["defaults"]
        self._result: trees.Tree = signature["result"]
        self.mutated_inputs: list[int] = signature["mutated_inputs"]
        self.inputs = self._ports(
            lib.vkd_get_input_info, info.input_count, list(self._parameters.values())
        )
        self._outputs = self._ports(lib.vkd_get_output_info, info.output_count, [self._result])
        self._results: list[Any] = []
        self._alive: list[object] = []
        self._in_torch = False
        # For outputs of a fixed shape, by index and by whether they are torch's.
        self._allocators: dict[tuple[int, bool], Callable[[], Any]] = {}
        in_order = [
            self._parameters.get(name) for name in self._positional[: len(self._parameters)]
        ]
        flat = [{"kind": "tensor", "index": index} for index in range(len(self._parameters))]
        self._takes_plain_tensors = in_order == flat and not self.mutated_inputs
        self._call = self._make_call()

    def _ports(self, ask: Callable[..., int], count: int, roots: list[trees.Tree]) -> list[Port]:
        leaves = [leaf for root in roots for leaf in trees.leaves_of(root)]
        plain = {leaf["index"] for leaf in leaves if leaf["kind"] == "number"}
        ports = []
        for index in range(count):
            info = new("vkd_port_info")
            check(ask(self._handle.pointer(), self._index, index, info))
            low, high, order = (
                tuple(field[0 : info.rank])
                for field in (info.min_shape, info.max_shape, info.dim_order)
            )
            dtype = dtype_names()[info.dtype]
            shape = low if low == high else None
            ports.append(Port(text(info.name), dtype, shape, order, index in plain))
        return ports

    def _make_call(self) -> Any:
        self._input_slots = [tensors.Slot() for _ in self.inputs]
        self._output_slots = [tensors.Slot() for _ in self._outputs]
        # Weakly, so that dropping the module frees the device at once.
        method = weakref.proxy(self)

        def allocate(_: object, index: int, tensor: Any) -> int:
            method._allocate(index, tuple(tensor.shape[0 : tensor.rank]))
            return 0

        self._pointers = (
            ffi.new("vkd_tensor*[]", [slot.tensor for slot in self._input_slots]),
            ffi.new("vkd_tensor*[]", [slot.tensor for slot in self._output_slots]),
            self._handle.callback("int(void*, size_t, vkd_tensor*)", allocate),
        )
        call = new("vkd_call")
        call.method = self._index
        call.inputs, call.outputs, call.allocate = self._pointers
        call.input_count, call.output_count = len(self.inputs), len(self._outputs)
        return call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._bind(args, kwargs), ffi.NULL)

    def profile(self, /, *args: Any, **kwargs: Any) -> list[DispatchTime]:
        """Makes one call, and gives the time of each of its dispatches."""
        return self._profile(self._bind(args, kwargs))

    def call_flat(self, arrays: Sequence[Any]) -> Any:
        """A call with one array for each of `inputs`, however the model nests them."""
        return self._run(self._flat(arrays), ffi.NULL)

    def profile_flat(self, arrays: Sequence[Any]) -> list[DispatchTime]:
        """The same for `profile`. The arrays stay as they are."""
        return self._profile(self._flat(copy.deepcopy(arrays)))

    def _flat(self, arrays: Sequence[Any]) -> list[Any]:
        if len(arrays) != len(self.inputs):
            names = ", ".join(port.name for port in self.inputs)
            raise InputError(f"expected {len(self.inputs)} inputs ({names}), got {len(arrays)}")
        pairs = zip(self.inputs, arrays, strict=True)
        return [x.item() if port.is_number and x.size == 1 else x for port, x in pairs]

    def _profile(self, values: list[Any]) -> list[DispatchTime]:
        times: list[DispatchTime] = []

        def note(_: object, time: Any) -> None:
            times.append(DispatchTime(text(time.label), time.seconds, time.operations, time.nbytes))

        self._run(values, self._handle.callback("void(void*, vkd_dispatch_time*)", note))
        return times

    def _run(self, values: list[Any], on_dispatch: Any) -> Any:
        handle, call = self._handle, self._call
        with handle.lock:
            pointer = handle.pointer()
            try:
                handle.is_running = True
                call.on_dispatch = on_dispatch
                # Only the main thread gets signals.
                is_main = threading.get_ident() == threading.main_thread().ident
                call.should_stop = handle.should_stop if is_main else ffi.NULL
                self._prepare(values)
                handle.check(library().vkd_run(pointer, call))
                results = list(map(self._finish, self._outputs, self._results))
            finally:
                handle.is_running = False
                self._results, self._alive = [], []
        updates = results[len(results) - len(self.mutated_inputs) :]
        for index, result in zip(self.mutated_inputs, updates, strict=True):
            _write_back(values[index], result)
        return trees.unflatten(self._result, results)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if self._takes_plain_tensors and not kwargs and len(args) == len(self.inputs):
            return list(args)
        given = dict(zip(self._positional, args, strict=False))
        if len(args) > len(self._positional):
            self._refuse(f"got {len(args)} positional arguments")
        for name, value in kwargs.items():
            if name in given:
                self._refuse(f"got '{name}' twice")
            given[name] = value
        values: list[Any] = [None] * len(self.inputs)
        for name in {**self._parameters, **given}:
            # An argument that the export left out was fixed at its default.
            default = {"kind": "constant", "value": self._defaults.get(name)}
            if name not in self._parameters and name not in self._defaults:
                self._refuse(f"got '{name}', which it was not exported with")
            tree = self._parameters.get(name, default)
            if name in given:
                trees.flatten(tree, given[name], name, values)
            elif tree != default:
                self._refuse(f"is missing '{name}'")
        for index in self.mutated_inputs:
            others = values[:index] + values[index + 1 :]
            if fault := tensors.why_not_writable(values[index], others):
                self._refuse(f"writes to '{self.inputs[index].name}', which {fault}")
        return values

    def _refuse(self, fault: str) -> None:
        raise InputError(f"{self.name}({', '.join(self._parameters)}) {fault}")

    def _prepare(self, values: list[Any]) -> None:
        self._in_torch = "torch" in sys.modules and (
            any(map(tensors.is_torch, values)) or not any(isinstance(v, _NUMPY) for v in values)
        )
        self._alive = list(map(_describe_input, self.inputs, self._input_slots, values))
        self._results = [None] * len(self._outputs)
        for index, port in enumerate(self._outputs):
            if port.shape is None:
                self._output_slots[index].clear()
            elif make := self._allocators.get((index, self._in_torch)):
                self._results[index] = make()
                self._output_slots[index].refill(self._results[index])
            else:
                self._allocators[index, self._in_torch] = self._allocate(index, port.shape)

    def _allocate(self, index: int, shape: tuple[int, ...]) -> Callable[[], Any]:
        port = self._outputs[index]
        make = tensors.allocator(port.dtype, shape, port.dim_order, self._in_torch)
        self._results[index] = make()
        self._output_slots[index].fill(self._results[index], port.name, port.dtype)
        return make

    def _finish(self, port: Port, result: Any) -> Any:
        if port.is_number:
            return result.item()
        if port.dtype == "bfloat16" and not self._in_torch:
            return tensors.from_bfloat16_bits(result)
        return result


def _describe_input(port: Port, slot: tensors.Slot, value: Any) -> object:
    label = f"input '{port.name}'"
    if port.is_number:
        if not isinstance(value, _NUMBERS[port.dtype]):
            raise InputError(f"{label} is a {type(value).__name__}, expected a plain {port.dtype}")
        try:
            value = np.array(value, port.dtype)
        except OverflowError as error:
            raise InputError(f"{label} is {value}, which does not fit {port.dtype}") from error
    elif isinstance(value, _NUMPY):
        value = np.asarray(value)
        if port.dtype == "bfloat16" and value.dtype == np.float32:
            return slot.fill(tensors.to_bfloat16_bits(value), label, port.dtype)
    elif not tensors.is_torch(value):
        raise InputError(f"{label} is a {type(value).__name__}, expected a tensor or a NumPy array")
    return slot.fill(value, label)


def _write_back(argument: Any, value: Any) -> None:
    if tensors.is_torch(argument):
        argument.detach().copy_(value)
    else:
        argument[...] = value.float() if str(value.dtype) == "torch.bfloat16" else value
