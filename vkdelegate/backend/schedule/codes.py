"""Stores the activations of a quantized model as their codes of 8 bits.

Where a kernel's result is a function of one byte, it writes that byte, and its readers apply the
function.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import torch

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Buffer, Role
from vkdelegate.backend.ir.calls import Call, Catalog
from vkdelegate.backend.ir.expr import Expr
from vkdelegate.backend.ir.integer_kernels import IntegerMatmul, QuantizeRows
from vkdelegate.backend.ir.kernel import Kernel, Pointwise, Rows
from vkdelegate.backend.ir.matmul_kernels import Matmul

# Dequantizing is a cast, a difference and a product.
_MOST_STEPS = 3


def _code_in(value: Expr) -> Expr | None:
    for _ in range(_MOST_STEPS):
        varying = [part for part in value.parts if not isinstance(part, ex.Const)]
        if not isinstance(value, ex.Op) or len(varying) != 1:
            return None
        if (value := varying[0]).dtype in (torch.int8, torch.uint8):
            return value
    return None


def _decodes_cheaply(reader: Kernel, buffer: Buffer) -> bool:
    """A product of floats would do so in its inner loop."""
    if isinstance(reader, Matmul):
        is_factor = buffer in [reader.right, *(load.buffer for load in ex.loads(*reader.lefts))]
        return isinstance(reader, IntegerMatmul) or not is_factor
    return isinstance(reader, Pointwise | Rows | QuantizeRows)


def _with_codes(writer: Kernel, *readers: Kernel) -> list[Kernel]:
    floats, code = writer.output, _code_in(writer.result)
    assert code is not None
    if not all(_decodes_cheaply(reader, floats) for reader in readers):
        return []
    codes = Buffer(code.dtype, floats.count, Role.SCRATCH)

    def decoded(load: ex.Load) -> Expr:
        if load.buffer is not floats:
            return load
        return ex.Rewriter(known={code: ex.Load(load.index, codes)})(writer.result)

    rewritten = [reader.rewritten(ex.Rewriter(on_load=decoded)) for reader in readers]
    return [dataclasses.replace(writer, output=codes, result=code), *rewritten]


def store_codes(catalog: Catalog, calls: Sequence[Call], window_bytes: int) -> list[Call]:
    calls, readers = list(calls), defaultdict[Buffer, list[int]](list)
    for position, call in enumerate(calls):
        for buffer in call.reads:
            readers[buffer].append(position)
    for position, call in enumerate(calls):
        kernel, output = call.form.kernel, call.outputs[0]
        if (
            isinstance(kernel, Pointwise | Matmul)
            and (output.role, output.dtype) == (Role.SCRATCH, torch.float32)
            and kernel.writes_fours
            and call.form.largest_bytes <= window_bytes
            and _code_in(kernel.result) is not None
        ):
            places = [position, *readers[output]]
            changed = catalog.apply(_with_codes, [calls[place] for place in places])
            for place, new in zip(places, changed, strict=False):
                new.origin, calls[place] = calls[place].origin, new
    return calls
