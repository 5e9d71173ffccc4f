"""Replaces each abstract kernel by the kernels of its cheapest template."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from vkdelegate.backend.ir import expr as ex
from vkdelegate.backend.ir.buffer import Buffer, Limits, Role
from vkdelegate.backend.ir.calls import Call, Catalog, renamed
from vkdelegate.backend.ir.graph import Graph, Unsupported, naming
from vkdelegate.backend.ir.integer_kernels import QuantizeRows
from vkdelegate.backend.ir.kernel import Abstract, Alias, Kernel, Pointwise
from vkdelegate.backend.ir.types import Format
from vkdelegate.backend.targets import Target


class Candidate(Protocol):
    """What a schedule needs of a template. `kernels/template.py` describes each member."""

    @property
    def serves(self) -> type[Kernel]: ...

    def applies(self, kernel: Any, target: Target) -> bool: ...

    def cost(self, kernel: Any, target: Target) -> float: ...

    def arrange(self, graph: Graph, kernel: Any, target: Target) -> None: ...


_Some = TypeVar("_Some", bound=Candidate)


def ranked(templates: Iterable[_Some], kernel: Kernel, target: Target) -> list[_Some]:
    """Those that apply, the cheapest first. Of equals, the earlier comes first."""
    able = [t for t in templates if isinstance(kernel, t.serves) and t.applies(kernel, target)]
    return sorted(able, key=lambda t: t.cost(kernel, target)) if len(able) > 1 else able


def _is_repacking(kernel: Kernel) -> bool:
    """Whether it lays out an operand for a template, which several layers may then share."""
    is_copy = isinstance(kernel, Pointwise) and isinstance(kernel.result, ex.Load)
    is_rounding = is_copy and kernel.output.format is Format.ROUNDABLE
    return kernel.output.role is Role.RESIDENT or is_rounding or isinstance(kernel, QuantizeRows)


class Selector:
    def __init__(self, catalog: Catalog, templates: Sequence[Candidate], target: Target) -> None:
        self._catalog, self._templates, self._target = catalog, templates, target

    def select(self, calls: Sequence[Call]) -> list[Call]:
        """Calls of which none is abstract. Those that fill residents at load come first."""
        catalog, pending = self._catalog, list(reversed(calls))
        chosen: list[Call] = []
        prepacks: list[Call] = []
        repackings: dict[Hashable, Call] = {}
        duplicates: dict[Buffer, Buffer] = {}
        aliases: dict[Buffer, Call] = {}
        repacked: dict[Buffer, Call] = {}
        while pending:
            call = catalog.rebind(pending.pop(), duplicates)
            for buffer in [each for each in call.reads if each in aliases]:
                (call,) = catalog.apply(_through_alias, [aliases[buffer], call])
            kernel, output = call.form.kernel, call.outputs[0]
            if isinstance(kernel, Abstract):
                with naming(call.origin.label):
                    pending += reversed(catalog.apply(self._arranged, [call]))
            elif isinstance(kernel, Alias):
                (repacked if output.role is Role.RESIDENT else aliases)[output] = call
            elif not _is_repacking(kernel):
                chosen.append(call)
            elif (first := repackings.setdefault((call.form, *call.reads), call)) is not call:
                duplicates[output] = first.outputs[0]
            else:
                (prepacks if output.role is Role.RESIDENT else chosen).append(call)
        return [*prepacks, *(self._gathering_from(repacked, call) for call in chosen)]

    def _arranged(self, kernel: Kernel) -> list[Kernel]:
        """By the cheapest template whose buffers a device can hold."""
        refusal = Unsupported("no template applies to it")
        for template in ranked(self._templates, kernel, self._target):
            graph = Graph(self._target.capabilities.limits)
            try:
                template.arrange(graph, kernel, self._target)
                break
            except Unsupported as reason:
                refusal = reason
        else:
            raise refusal
        return [renamed(each, lambda b: graph.replacements.get(b, b)) for each in graph.kernels]

    def _gathering_from(self, repacked: dict[Buffer, Call], call: Call) -> Call:
        """An embedding that is tied to a layer reads that one's weights, and needs no copy."""
        if isinstance(call.form.kernel, Pointwise):
            for buffer in [each for each in call.reads if each in repacked]:
                limits = self._target.capabilities.limits
                (call,) = self._catalog.apply(_gathering, [repacked[buffer], call], limits)
        return call


def inlined(producer: Pointwise, reader: Kernel, only_gathers: bool = False) -> Kernel:
    """The reader, computing each element of the producer where it loaded one."""

    def computed(load: ex.Load) -> ex.Expr:
        if load.buffer is not producer.output or (only_gathers and not load.parts):
            return load
        return ex.Rewriter({producer.position: load.index})(producer.result)

    return reader.rewritten(ex.Rewriter(on_load=computed))


def _through_alias(alias: Alias, reader: Kernel) -> list[Kernel]:
    return [inlined(alias, reader)]


def _gathering(alias: Alias, reader: Kernel, limits: Limits) -> list[Kernel]:
    moved = inlined(alias, reader, only_gathers=True)
    return [moved if limits.can_bind(moved.reads, 1 + moved.has_checks) else reader]
