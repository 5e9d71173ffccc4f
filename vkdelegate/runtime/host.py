"""Runs the operators that were left on the host, in eager PyTorch."""

import importlib
import json
from typing import Any

from vkdelegate.errors import LoadError
from vkdelegate.runtime import tensors
from vkdelegate.runtime.native import dtype_names, ffi, library, text


def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise LoadError("the program has host operators, which need PyTorch installed") from error


def find_operator(name: str) -> Any:
    """The tensor operator called `name`. Nothing is imported, and nothing else can be named."""
    torch = _torch()
    try:
        namespace, packet, overload = name.split(".")
        operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload)
        schema = operator._schema
    except (AttributeError, ValueError) as error:
        raise LoadError(
            f"the host operator {name} is not registered; import the module that defines it"
        ) from error
    on_tensors = any("Tensor" in str(part.type) for part in (*schema.arguments, *schema.returns))
    if not on_tensors or any(part.name == "filename" for part in schema.arguments):
        raise LoadError(f"{name} is not a tensor operator, so a program may not call it")
    return operator


def _copy_in(tensor: Any) -> Any:
    """A copy, since the operator may keep its argument or return a view of it."""
    torch = _torch()
    shape, strides = list(tensor.shape[0 : tensor.rank]), list(tensor.strides[0 : tensor.rank])
    dtype = getattr(torch, dtype_names()[tensor.dtype])
    result = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    nbytes = result.numel() * library().vkd_dtype_size(tensor.dtype)
    ffi.memmove(ffi.cast("void*", result.data_ptr()), tensor.data, nbytes)
    return result


def _decode(value: Any, arguments: list[Any]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arguments) for item in value]
    if not isinstance(value, dict):
        return value
    torch = _torch()
    ((kind, content),) = value.items()
    if kind == "tensor":
        return arguments[content]
    if kind == "number":
        return arguments[content].item()
    if kind == "complex":
        return complex(*content)
    if kind == "device":
        return torch.device("cpu")
    named = vars(torch).get(content)
    if not isinstance(named, torch.dtype | torch.layout | torch.memory_format):
        raise LoadError(f"a host operator has the unknown argument {content!r}")
    return named


def _leaves(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in _leaves(item)]
    return [result]


def run_operator(call: Any) -> list[object]:
    """Serves one `vkd_host_call`. Returns what must stay alive until the next."""
    torch = _torch()
    name, description = text(call.name), json.loads(text(call.description))
    # A view of what was itself a view may need a copy here, where every tensor is dense.
    operator = find_operator("aten.reshape.default" if name == "aten.view.default" else name)
    arguments = [_copy_in(call.arguments[i]) for i in range(call.argument_count)]
    args = _decode(description["args"], arguments)
    kwargs = {key: _decode(value, arguments) for key, value in description["kwargs"].items()}
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        if description["mutates"]:
            result = torch.ops.higher_order.auto_functionalized_v2(operator, **kwargs)
        else:
            result = operator(*args, **kwargs)
    leaves = _leaves(result)
    alive: list[object] = []
    for index, position in enumerate(description["results"]):
        value = leaves[position]
        if not tensors.is_torch(value):
            value = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
        alive.append(tensors.describe(call.results[index], value, f"{name}'s result"))
    return alive
