import ctypes
import os

import pytest

from scripts.drivers import FETCHED

pytest.register_assert_rewrite("tests.harness")

# The fetched validation layer needs the C++ runtime that came with it, and a process keeps the
# first one that it loads. So this comes before torch is imported, here and in child processes.
if (FETCHED / "ready").exists():
    os.environ["LD_PRELOAD"] = str(FETCHED / "lib/libstdc++.so.6")
    ctypes.CDLL(os.environ["LD_PRELOAD"])
