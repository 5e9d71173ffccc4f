"""Says why `torch.export` refused a model, where, and what to do about it, in a few lines."""

import contextlib
import re
import traceback
from collections.abc import Iterator

from vkdelegate.edge import graphs, torch_private
from vkdelegate.errors import ExportError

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
    "[Cc]onstraints violated|specialized it to be a constant": (
        "the model's code restricts a size that dynamic_shapes leaves free. Take the suggested "
        "fix, use Dim.AUTO, or avoid int(), len() and range() on that size"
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


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        with torch_private.without_partial_graphs():
            yield
    except Exception as error:
        raise ExportError(_explanation(error)) from error
