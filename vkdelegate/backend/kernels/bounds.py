"""For debugging kernels: rewrites a shader so that an access outside an array fails the call.

Software drivers survive such an access, and a GPU may not. Bindings and shared memory are checked;
loads through a device address are not.
"""

import os
import re

from vkdelegate.backend.kernels.views import end_of_argument

# With an array's name as the group, where it is not being declared.
_ACCESS = r"(?<![\w.])({})\[(?!\])"
_BUFFER = re.compile(r"^  \w+ (b\d+_\w+)\[\];$", re.MULTILINE)
_SHARED = re.compile(r"^shared \w+ (\w+)\[", re.MULTILINE)
_TEXEL = re.compile(r"texelFetch\((\w+), ")


def are_checked() -> bool:
    return os.environ.get("VKD_CHECK_BOUNDS") == "1"


def _wrap_indices(source: str, access: re.Pattern[str], length: str) -> str:
    # From the end, so that the places of the earlier ones stay.
    for match in reversed(list(access.finditer(source))):
        start = match.end()
        if not source.startswith("shared ", source.rfind("\n", 0, start) + 1):
            end = end_of_argument(source, start)
            checked = f"in_bounds(int({source[start:end]}), {length.format(match[1])})"
            source = source[:start] + checked + source[end:]
    return source


def with_checked_indices(source: str) -> str:
    """Passes each index through `in_bounds`, which `shaders/bounds.glsl` defines."""
    arrays = [*_BUFFER.findall(source), *_SHARED.findall(source)]
    source = _wrap_indices(source, re.compile(_ACCESS.format("|".join(arrays))), "{}.length()")
    return _wrap_indices(source, _TEXEL, "textureSize({})")
