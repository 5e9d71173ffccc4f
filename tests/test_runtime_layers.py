"""What import-linter checks of the package, for the folders of the C++ library."""

import re
from pathlib import Path

SOURCES = Path(__file__).parent.parent / "runtime/src"
# Highest first. The headers beside the folders serve all of them.
LAYERS = ["api", "choose", "execute", "memory", "vulkan", "format", "src"]


def test_includes_run_one_way():
    includes = [
        (path, SOURCES / name)
        for path in (*SOURCES.rglob("*.h"), *SOURCES.rglob("*.cpp"))
        for name in re.findall(r'#include "(.*)"', path.read_text())
    ]
    assert {path.parent.name for path, _ in includes} == set(LAYERS)
    upward = [
        (path.name, header.name)
        for path, header in includes
        if LAYERS.index(header.parent.name) < LAYERS.index(path.parent.name)
    ]
    assert not upward
