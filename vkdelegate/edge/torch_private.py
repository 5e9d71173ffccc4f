"""Every use of PyTorch's private modules and attributes by the exporter."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._export.utils import _is_cia_op, _is_preservable_cia_op
from torch._guards import TracingContext
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export._trace import _ignore_backend_decomps
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule, _use_lazy_graph_module
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode as DataDependentError
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy import functions as sympy_functions
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

__all__ = [
    "DataDependentError",
    "FakeTensorMode",
    "HigherOrderOperator",
    "OpOverload",
    "OpOverloadPacket",
    "ValueRanges",
    "bound_sympy",
    "int_oo",
    "pytree",
    "sympy_functions",
]

aten = torch.ops.aten


class NewGuardError(RuntimeError):
    """Traced code made an assumption about a size, which it was not allowed to."""


def schema_of(operator: OpOverload) -> Any:
    return operator._schema


def core_operators() -> list[OpOverload]:
    names = [n.partition("::") for n in torch._C._dispatch_get_all_op_names()]
    pairs = [name.partition(".")[::2] for space, _, name in names if space == "aten"]
    overloads = [getattr(getattr(aten, packet), name or "default") for packet, name in pairs]
    return [overload for overload in overloads if torch.Tag.core in overload.tags]


def sympy_of(value: torch.SymInt | torch.SymFloat | torch.SymBool) -> sympy.Basic:
    return value.node.expr


def frozen_symbols(size: torch.SymInt) -> dict[Any, str]:
    """The symbols that a size had when it was captured and that have since become numbers, each
    with the code that made it so."""
    shape_env = size.node.shape_env
    return {
        symbol: str(shape_env.replacements_slocs.get(symbol, "an operator"))
        for symbol in size.node._expr.free_symbols
        if shape_env.replace(symbol).is_number
    }


def was_unknown(number: Any) -> bool:
    """Whether a symbolic number had a symbol when it was made."""
    return bool(number.node._expr.free_symbols)


def holds_data(tensor: torch.Tensor) -> bool:
    return not (tensor.is_meta or isinstance(tensor, FakeTensor))


def known_values(tensor: torch.Tensor) -> str | None:
    """The elements of a fake tensor that tracing has kept, as it does for a literal number."""
    constant = getattr(tensor, "constant", None)
    if constant is None:
        return None
    with _disable_current_modes():
        return repr(constant.tolist())


def new_module(root: torch.nn.Module, graph: Graph) -> GraphModule:
    """One that generates its Python code only if that is run or read."""
    return _LazyGraphModule(root, graph)


def lazy_modules() -> contextlib.AbstractContextManager[None]:
    """Inside, tracing makes such modules too."""
    return _use_lazy_graph_module(True)


def is_plain_fake(tensor: torch.Tensor) -> bool:
    """Whether it stands for a tensor of no subclass, with no sign or conjugation left to apply."""
    return type(tensor) is FakeTensor and not tensor.is_conj() and not tensor.is_neg()


@functools.cache
def may_alias(operator: OpOverload) -> bool:
    """Whether it is a composite that PyTorch's functionalization never keeps whole."""
    return _is_cia_op(operator) and not _is_preservable_cia_op(operator)


def memo_of(mode: FakeTensorMode) -> dict[Any, Any]:
    """A dict that lives as long as the mode, whose symbols its keys may hold."""
    memo: dict[Any, Any] = vars(mode).setdefault("_vkdelegate_memo", {})
    return memo


def fake_mode_of(nodes: Iterable[Node]) -> FakeTensorMode:
    for node in nodes:
        for leaf in pytree.tree_leaves(node.meta.get("val")):
            if isinstance(leaf, FakeTensor):
                return leaf.fake_mode
    return FakeTensorMode()


def guards_of(mode: FakeTensorMode) -> list[sympy.Basic]:
    """What tracing assumed about the sizes."""
    shape_env = mode.shape_env
    return [] if shape_env is None else [shape_env.replace(g.expr) for g in shape_env.guards]


def checks_of(mode: FakeTensorMode) -> list[sympy.Basic]:
    """What the traced code checked of numbers that depend on data."""
    checks = [] if mode.shape_env is None else mode.shape_env.deferred_runtime_asserts.values()
    return [check.expr for several in checks for check in several]


def traced_ranges(mode: FakeTensorMode) -> dict[Any, Any]:
    """The range of each symbol, for a caller that enforces all that tracing assumed."""
    return {} if mode.shape_env is None else dict(mode.shape_env.var_to_range)


def example_of(size: torch.SymInt) -> int | None:
    """The value that a size had while tracing, if it does not depend on data."""
    return size.node.hint


def new_sizes(examples: Sequence[tuple[int, Any]]) -> tuple[FakeTensorMode, list[Any]]:
    """A new mode, with a symbol for each example value and range."""
    shape_env = ShapeEnv(duck_shape=False)
    made = []
    for number, (example, values) in enumerate(examples):
        symbol = shape_env.create_symbol(
            example, ConstantSource(f"size{number}"), DimDynamic.DYNAMIC
        )
        shape_env.constrain_symbol_range(symbol, max(values.lower, 2), values.upper)
        made.append(shape_env.create_symintnode(symbol, hint=example))
    return FakeTensorMode(shape_env=shape_env), made


def without_partial_graphs() -> contextlib.AbstractContextManager[Any]:
    """Inside, a capture that fails does not print all that it had traced."""
    return mock.patch("torch.export._trace.print", create=True)


def export_tracer() -> Any:
    """What records the calls into a graph at this moment, or None."""
    mode = proxy_tensor.get_proxy_mode()
    return mode.tracer if mode is not None and mode.pre_dispatch else None


def unrecorded() -> contextlib.AbstractContextManager[Any]:
    return proxy_tensor.disable_proxy_modes_tracing()


def node_of(tracer: Any, tensor: torch.Tensor) -> Node | None:
    """The node that a traced tensor comes from, unless tracing knows its elements."""
    slot: Any = proxy_tensor.get_proxy_slot(tensor, tracer, None)
    return None if slot is None or slot.constant is not None else slot.proxy.node


def snapshot(tensor: torch.Tensor) -> Any:
    """Another fake tensor with the same sizes and memory."""
    with unrecorded():
        return proxy_tensor.snapshot_fake(tensor)


def bind(tracer: Any, tensor: torch.Tensor, node: Node) -> None:
    """Makes a node the source of a fake tensor whose symbolic sizes tracing knows already."""
    node.meta["val"] = snapshot(tensor)
    slot = proxy_tensor._ProxyTensor(tracer.proxy(node), None)
    proxy_tensor.set_proxy_slot(tensor, tracer, slot)


def version_of(tensor: torch.Tensor) -> int:
    """How often autograd has seen a tensor written to."""
    return 0 if tensor.is_inference() else tensor._version


def ahead_of_time(
    graph_module: GraphModule,
    examples: Sequence[Any],
    decompositions: dict[Any, Callable[..., Any]],
    compiler: Callable[[GraphModule, list[int]], Callable[..., Any]],
) -> Callable[..., Any]:
    """Makes a graph of TorchDynamo's functional, and wraps what `compiler` makes of that.

    The wrapper mutates the inputs and restores aliases. `compiler` also gets the positions of the
    parameters and buffers that the graph only reads.
    """
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func

    def compile_graph(functional: GraphModule, _: object) -> Callable[..., Any]:
        facts: Any = TracingContext.get().fw_metadata
        weights = [i for i in facts.static_input_indices if not facts.input_info[i].mutates_data]
        return make_boxed_func(compiler(functional, weights))

    return aot_autograd(fw_compiler=compile_graph, decompositions=decompositions)(
        graph_module, examples
    )


@contextlib.contextmanager
def traced_as(operator: OpOverload, function: Callable[..., Any] | None) -> Iterator[None]:
    """Replaces the decomposition that tracing forces on an operator. None keeps it whole."""
    keys = torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd
    kernels = {key: kernel for key, kernel in operator.py_kernels.items() if key not in keys}
    kernels |= dict.fromkeys(keys, function) if function else {}
    try:
        with mock.patch.dict(operator.py_kernels, kernels, clear=True):
            operator._dispatch_cache.clear()
            yield
    finally:
        operator._dispatch_cache.clear()


@contextlib.contextmanager
def outside_modes() -> Iterator[None]:
    """For exporting in the middle of a user's call, which any mode may surround."""
    with (
        _disable_current_modes(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        yield


@contextlib.contextmanager
def tracing(mode: FakeTensorMode, *, new_guards: bool = True) -> Iterator[None]:
    """Runs operators on fake tensors. Without `new_guards`, a new assumption on sizes raises."""
    with contextlib.ExitStack() as stack:
        # A convolution would else choose among the CPU's libraries, and assume a batch below 16.
        stack.enter_context(_ignore_backend_decomps())
        for context in (mode, enable_python_dispatcher(), torch.no_grad()):
            stack.enter_context(context)
        if mode.shape_env is not None:
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
            if not new_guards:
                stack.enter_context(_refusing_guards(mode.shape_env))
        yield


def taking_real_tensors(mode: FakeTensorMode) -> contextlib.AbstractContextManager[Any]:
    """Inside, traced code may use real tensors too, such as a module's weights."""
    return mock.patch.object(mode, "allow_non_fake_inputs", True)


def _refusing_guards(shape_env: ShapeEnv) -> contextlib.AbstractContextManager[Any]:
    """Does what `ShapeEnv.error_on_new_guards` does, which PyTorch 2.11 lacks."""

    def refuse(expression: sympy.Basic, value: sympy.Basic) -> None:
        assumed = expression if value is sympy.true else f"{expression} is {value}"
        raise NewGuardError(f"it would hold only for sizes where {assumed}")

    return mock.patch.object(shape_env, "_check_frozen", refuse)


@contextlib.contextmanager
def composite_kernels(
    operators: Iterable[OpOverload], kernel: Callable[..., Any]
) -> Iterator[None]:
    """Has tracing call `kernel(operator, its usual kernel, *arguments)` for these operators."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    with contextlib.ExitStack() as stack:
        for operator in operators:
            own = functools.partial(kernel, operator, operator.py_kernels[key])
            # Fake tensors with symbolic sizes look in the second table.
            tables: Any = (operator.py_kernels, key), (decomposition_table, operator)
            for table, entry in tables:
                stack.callback(table.__setitem__, entry, table[entry])
                table[entry] = own
            operator._dispatch_cache.clear()
            stack.callback(operator._dispatch_cache.clear)
        yield


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's references reach further than its decompositions to the core operators."""
    known = {**decomposition_table, **dict(core_aten_decompositions())}
    unlike_eager = (aten.linspace, aten.logspace)  # they round to integers in another way
    return {
        op: f for op, f in known.items() if getattr(op, "overloadpacket", op) not in unlike_eager
    }


def decomposition_of(operator: OpOverload) -> Callable[..., Any] | None:
    if operator in _decompositions():
        return _decompositions()[operator]
    return operator.decompose if operator._can_decompose() else None


def _empty_program() -> ExportedProgram:
    """The constructor copies and verifies its graph, which takes long for a large one."""
    graph = Graph()
    graph.output(())
    return ExportedProgram({}, graph, ExportGraphSignature([], []), {}, {}, [])


def with_graph(
    program: ExportedProgram | None,
    graph_module: GraphModule,
    signature: ExportGraphSignature,
    constants: dict[str, Any],
    ranges: dict[Any, Any],
) -> ExportedProgram:
    """`program`, or a bare one, with other contents. Shares the weights and traces nothing."""
    result = copy.copy(program or _empty_program())
    result._graph_module, result._graph_signature = graph_module, signature
    result._constants, result._range_constraints = constants, ranges
    return result


def without_storage(kind: type[torch.Tensor], like: torch.Tensor, dtype: torch.dtype) -> Any:
    """A tensor of a subclass whose `__torch_dispatch__` supplies the values."""
    return torch.Tensor._make_wrapper_subclass(
        kind, like.shape, like.stride(), dtype=dtype, device=like.device
    )
