"""Says in a few lines what `torch.export` refuses or ignores, where, and what to do about it."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from typing import Any

from torch.export import Dim

from vkdelegate.edge import graphs, torch_private
from vkdelegate.edge.torch_private import pytree
from vkdelegate.errors import ExportError, warn

_MOST_LINES, _MOST_LETTERS = 12, 1200

# By what the name or the text of PyTorch's error matches; the first that does.
_ADVICE = {
    "Could not extract specialized integer|Could not guard on data-dependent": (
        "Python needs a value that only a run has. Use torch.where or torch.cond in place of an "
        "`if` on a tensor, and torch.sym_min or torch.sym_max in place of min or max; or state "
        "what always holds with torch._check"
    ),
    "DataDependentOutputException|DynamicOutputShapeException": (
        "that operator gives Python a value or a size from data. Compute it as a tensor instead, "
        "such as (a == b).all() for torch.equal(a, b)"
    ),
    r"specialized it to be a constant \([01]\)|0/1 specialized": (
        "PyTorch takes a size of 0 or 1 in an example for a constant. Give an example in which "
        "each dynamic size is at least 2; Dim('n', min=1) then still allows 1"
    ),
    "[Cc]onstraints violated|specialized it to be a constant": (
        "the model's code restricts a size that dynamic_shapes leaves free. Take the suggested "
        "fix, use Dim.AUTO(max=...), or avoid int(), len() and range() on that size"
    ),
    r"\.numpy\(\)|data pointer|data is not allocated": (
        "the model reads a tensor's memory, as NumPy does. Rewrite that step in PyTorch, or move "
        "it out of the model"
    ),
    "no fake impl|UnsupportedOperatorException": (
        "register the shapes of that operator with torch.library.register_fake, and pass its "
        "decomposition in decompositions="
    ),
    "not a known type|Unsupported input type|unrecognized type|Unsupported type": (
        "inputs and outputs must be tensors and numbers, perhaps in tuples, lists or dicts. Wrap "
        "the model in a module that takes and gives those"
    ),
}


def _place(error: BaseException) -> str:
    """The innermost line that is neither PyTorch's nor ours."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if graphs.is_users_file(frame.filename) and not frame.filename.endswith("contextlib.py"):
            return f" at {frame.filename}:{frame.lineno} ({frame.line})"
    return ""


def _explanation(error: BaseException) -> str:
    text = str(error).strip()
    lines = [line for line in text.split("\nFor more information")[0].splitlines() if line.strip()]
    brief = "\n".join(lines[:_MOST_LINES])[:_MOST_LETTERS]
    whole = f"{type(error).__name__}: {text}"
    advice = next((said for sign, said in _ADVICE.items() if re.search(sign, whole)), None)
    remedy = f"\nWhat to do: {advice}." if advice else ""
    return f"torch.export could not capture the model{_place(error)}: {brief}{remedy}"


def warn_of_ignored_minimums(dynamic_shapes: Any) -> None:
    hints = (x for x in pytree.tree_leaves(dynamic_shapes) if isinstance(x, type(Dim.AUTO)))
    if any(hint.min in (0, 1) for hint in hints):
        warn(
            "PyTorch starts Dim.AUTO and Dim.DYNAMIC at 2, whatever their min. For a size that "
            "may be less, use a named Dim, as in Dim('n', min=1, max=8)."
        )


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        with torch_private.without_partial_graphs():
            yield
    except Exception as error:
        raise ExportError(_explanation(error)) from error
