"""Gives every tensor and scratch block its place."""

from collections import defaultdict
from dataclasses import dataclass, field

from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from vkdelegate.edge import control_flow, graphs, ports, sizes
from vkdelegate.edge.delegate import delegate_calls
from vkdelegate.edge.spec import DEDICATED, Dynamism, TensorSpec, require_specs, specs_of
from vkdelegate.errors import ExportError, warn
from vkdelegate.passes import allocation
from vkdelegate.passes.allocation import GUARD_BYTES, Lifetime, PlanOptions
from vkdelegate.passes.liveness import Liveness


@dataclass(frozen=True)
class MemoryObject:
    device: str
    device_index: int
    nbytes: int | None  # None for one that the runtime sizes, and that holds one tensor at a time


@dataclass
class MemoryPlan:
    """In the graph module's `meta["memory_plan"]`. A spec's `mem_obj_id` indexes `objects`."""

    objects: list[MemoryObject] = field(default_factory=list)
    # The largest sum of planned bytes that are alive at one moment.
    lower_bound: int = 0
    # When debugging: guard bytes follow each bounded tensor, and those that die with a node are
    # poisoned after it.
    guarded: bool = False
    dying: dict[Node, list[TensorSpec]] = field(default_factory=dict)


class MemoryPlanningPass(PassBase):
    """Needs specs with their bounds. Each device and index gets arenas of its own."""

    def __init__(self, options: PlanOptions | None = None) -> None:
        self.options = options or PlanOptions.from_environment()

    def call(self, graph_module: GraphModule) -> PassResult:
        require_specs(graphs.all_nodes(graph_module))
        _check_largest_block(graph_module)
        liveness = Liveness.of(graph_module)
        before = [(spec.mem_obj_id, spec.mem_offset) for spec in liveness.first]
        inputs = specs_of(graphs.placeholders(graph_module))
        dedicated = {spec for spec in inputs if spec.mem_obj_id == DEDICATED}
        for spec in liveness.first:
            spec.overwrites = None
            spec.mem_obj_id = DEDICATED if spec.const or spec in dedicated else None
        if self.options.reuse:
            _overwrite_inputs(graph_module, liveness)

        plan = graph_module.meta["memory_plan"] = self._place(liveness)
        if self.options.debug:
            plan.guarded, plan.dying = True, _deaths(liveness)
        for call in delegate_calls(graph_module):
            if scratch := call.meta.get("scratch_specs"):
                ranges = [(spec.mem_obj_id, spec.mem_offset, spec.nbytes) for spec in scratch]
                call.meta["scratch_ranges"] = ranges
        after = [(spec.mem_obj_id, spec.mem_offset) for spec in liveness.first]
        return PassResult(graph_module, after != before)

    def _place(self, liveness: Liveness) -> MemoryPlan:
        groups: dict[tuple[str, int, bool], dict[TensorSpec, Lifetime]] = defaultdict(dict)
        for spec in _owners(liveness):
            bound = spec.upper_bound_nbytes
            nbytes = sizes.typical(spec.nbytes) if bound is None else bound
            times = (liveness.first[spec], liveness.last[spec]) if self.options.reuse else (0, 0)
            lifetime = Lifetime(allocation.align(nbytes) + GUARD_BYTES * self.options.debug, *times)
            groups[spec.device, spec.device_index, bound is None][spec] = lifetime

        plan = MemoryPlan()
        for (device, index, unbound), members in groups.items():
            lifetimes = list(members.values())
            if unbound:
                places = [(slot, 0) for slot in allocation.share_slots(lifetimes)]
                objects: list[int | None] = [None] * (max(places)[0] + 1)
            else:
                packing = allocation.pack(lifetimes)
                places, objects = packing.places, list(packing.arenas)
                plan.lower_bound += allocation.peak_bytes(_as_needed(members, liveness))
            for spec, (memory, offset) in zip(members, places, strict=True):
                spec.mem_obj_id, spec.mem_offset = len(plan.objects) + memory, offset
            plan.objects += [MemoryObject(device, index, nbytes) for nbytes in objects]
        for spec in liveness.first:
            if spec.overwrites is not None:
                spec.mem_obj_id = spec.overwrites.mem_obj_id
                spec.mem_offset = spec.overwrites.mem_offset
        return plan


def _check_largest_block(graph_module: GraphModule) -> None:
    """Says now what loading would find: a tensor or a block of scratch is one allocation."""
    blocks = [
        (spec.upper_bound_nbytes or 0, spec, node)
        for node in graphs.all_nodes(graph_module)
        for spec in (*specs_of(node), *node.meta.get("scratch_specs", ()))
        if spec.dynamism is Dynamism.DYNAMIC_BOUND
    ]
    if not blocks:
        return
    nbytes, spec, node = max(blocks, key=lambda block: block[0])
    if nbytes <= allocation.GUARANTEED_BYTES:
        return
    name = ports.input_names(graph_module).get(node, node.name)
    if spec not in specs_of(node):
        what = "a partition's scratch"
    elif node.op == "placeholder":
        what = f"the input '{name}', of shape {list(spec.upper_bound_shape or ())},"
    else:
        what = f"a result of shape {list(spec.upper_bound_shape or ())}"
    need = f"at the bounds of the dynamic sizes, {what} needs {nbytes / (1 << 30):.2f} GiB"
    advice = 'lower the max of the Dims, or use memory_planning="full_dynamic"'
    if nbytes > allocation.LOADABLE_BYTES:
        raise ExportError(f"{need}, which no device can load; {advice}")
    warn(f"{need}, and some devices allocate at most 1 GiB in one piece; {advice}")


def _owners(liveness: Liveness) -> list[TensorSpec]:
    return [s for s in liveness.first if s.overwrites is None and s.mem_obj_id != DEDICATED]


def _as_needed(members: dict[TensorSpec, Lifetime], liveness: Liveness) -> list[Lifetime]:
    """The lifetimes, with each call's scratch shrunk to what is alive in it at once."""
    lifetimes = dict(members)
    for call, time in liveness.calls.items():
        live = call.meta["delegate"].compiled.live_scratch_bytes
        scratch = call.meta.get("scratch_specs", [])
        if live is not None and all(spec in members for spec in scratch):
            lifetimes |= {s: Lifetime(0 if i else live, time, time) for i, s in enumerate(scratch)}
    return list(lifetimes.values())


def _overwrite_inputs(graph_module: GraphModule, liveness: Liveness) -> None:
    """Puts results in the place of inputs that die in their call, and of the state they update."""
    pairs = ports.state_updates(graph_module)
    updates = {specs_of(new)[0]: specs_of(state)[0] for state, new in pairs}
    for call, time in liveness.calls.items():
        inputs = specs_of(call.args)
        allowed = call.meta["delegate"].compiled.overwrites
        for index, result in enumerate(specs_of(call)):
            # An input that is passed twice must be allowed in both positions.
            barred = {x for at, x in enumerate(inputs) if at not in allowed.get(index, ())}
            barred = {spec.overwrites or spec for spec in barred}
            owners = [spec.overwrites or spec for spec in inputs]
            candidates = [owner for owner in owners if owner.mem_obj_id != DEDICATED]
            if result in updates:
                candidates.insert(0, updates[result])
            for owner in candidates:
                fits = (owner.nbytes, owner.device) == (result.nbytes, result.device)
                if fits and owner not in barred and liveness.last[owner] <= time:
                    result.overwrites = owner
                    liveness.last[owner] = max(liveness.last[result], time + 1)
                    break


def _deaths(liveness: Liveness) -> dict[Node, list[TensorSpec]]:
    ending = {time: node for node, time in liveness.done.items()}
    deaths: dict[Node, list[TensorSpec]] = defaultdict(list)
    for spec in _owners(liveness):
        # Control flow ends with copies, and what dies in one branch may never have lived.
        if (node := ending.get(liveness.last[spec])) and not control_flow.is_control_flow(node):
            deaths[node].append(spec)
    return deaths
