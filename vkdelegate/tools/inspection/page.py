"""A file's contents, as one page that needs no other file and no script."""

from dataclasses import dataclass
from pathlib import Path

import jinja2

from vkdelegate.tools.inspection.contents import Contents, Plan
from vkdelegate.tools.inspection.text import size
from vkdelegate.tools.inspection.timeline import Lifetime

_WIDTH, _HEIGHT = 1000, 360
# So that a small memory still shows beside a large one.
_LEAST_HEIGHT = 24


@dataclass(frozen=True)
class _Box:
    lifetime: Lifetime
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class _Picture:
    """One memory: steps run to the right, and offsets upwards."""

    memory: int
    nbytes: int
    height: float
    boxes: list[_Box]


def _pictures(plan: Plan) -> list[_Picture]:
    by_memory: dict[int, list[Lifetime]] = {}
    for lifetime in plan.lifetimes:
        by_memory.setdefault(lifetime.memory, []).append(lifetime)
    ends = {m: max(x.offset + x.nbytes for x in each) for m, each in sorted(by_memory.items())}
    step, pictures = _WIDTH / plan.step_count, []
    for memory, nbytes in ends.items():
        height = max(_HEIGHT * nbytes / max(ends.values()), _LEAST_HEIGHT)
        scale = height / nbytes
        # A value is written in the second half of a step, so one that is overwritten in place
        # ends where its successor starts.
        boxes = [
            _Box(
                x,
                (x.first + 0.5) * step,
                (nbytes - x.offset - x.nbytes) * scale,
                max(x.last - x.first, 0.5) * step,
                max(x.nbytes * scale, 1),
            )
            for x in by_memory[memory]
        ]
        pictures.append(_Picture(memory, nbytes, height, boxes))
    return pictures


def render(name: str, contents: Contents) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["size"] = size
    template = Path(__file__).with_name("page.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        name=name, contents=contents, pictures=_pictures, width=_WIDTH
    )
