"""The steps by which one target schedules a partition's kernels, in their order."""

import dataclasses
from collections.abc import Sequence

import torch

from vkdelegate.backend.ir.buffer import Role
from vkdelegate.backend.ir.calls import Call, Catalog
from vkdelegate.backend.ir.graph import naming
from vkdelegate.backend.ir.types import Format
from vkdelegate.backend.schedule.codes import store_codes
from vkdelegate.backend.schedule.fusion import fuse
from vkdelegate.backend.schedule.paging import within_windows
from vkdelegate.backend.schedule.prologues import add_prologues
from vkdelegate.backend.schedule.selection import Candidate, Selector
from vkdelegate.backend.schedule.splitting import beyond_windows
from vkdelegate.backend.targets import Target


def _may_page(call: Call, window_bytes: int) -> bool:
    """Paging writes a group of four several times, at first beside whatever the memory held."""
    is_large = call.form.largest_bytes > window_bytes
    return is_large and bool(beyond_windows(call.form.kernel, window_bytes))


class Scheduler:
    def __init__(self, catalog: Catalog, templates: Sequence[Candidate], target: Target) -> None:
        self._catalog, self._target = catalog, target
        self._selector = Selector(catalog, templates, target)

    def schedule(self, calls: Sequence[Call]) -> tuple[list[Call], list[Call]]:
        """The calls that prepack weights at load, and those of a run."""
        for step in (self._selector.select, self._fuse, self._as_codes, self._narrow, self._page):
            calls = step(calls)
        prepacks = [call for call in calls if call.outputs[0].role is Role.RESIDENT]
        return prepacks, [call for call in calls if call.outputs[0].role is not Role.RESIDENT]

    def _fuse(self, calls: Sequence[Call]) -> list[Call]:
        fused = fuse(self._catalog, calls, self._target.capabilities.limits)
        return add_prologues(self._catalog, fused, self._target)

    def _as_codes(self, calls: Sequence[Call]) -> list[Call]:
        able = self._target.capabilities
        return (
            store_codes(self._catalog, calls, able.window_bytes) if able.integer_dots else [*calls]
        )

    def _narrow(self, calls: Sequence[Call]) -> list[Call]:
        """Stores in 16 bits what may be rounded, where one invocation writes each group of four."""
        formats = {Role.SCRATCH: Format.SCALED}
        formats |= {Role.RESIDENT: Format.ROUNDED} if self._target.tuning.packs_halves else {}
        window_bytes = self._target.capabilities.window_bytes
        narrowed = {
            output: dataclasses.replace(
                output, dtype=torch.float16, format=formats[output.role], wide=output
            )
            for call in calls
            for output in call.outputs
            if output.format is Format.ROUNDABLE
            and output.dtype is torch.float32
            and output.role in formats
            and call.form.kernel.writes_fours
            and not (output.role is Role.SCRATCH and _may_page(call, window_bytes))
        }
        return [self._catalog.rebind(call, narrowed) for call in calls] if narrowed else list(calls)

    def _page(self, calls: Sequence[Call]) -> list[Call]:
        window_bytes, paged = self._target.capabilities.window_bytes, []
        for call in calls:
            if call.form.largest_bytes <= window_bytes:
                paged.append(call)
                continue
            with naming(call.origin.label):
                paged += self._catalog.apply(within_windows, [call], window_bytes)
        return paged
