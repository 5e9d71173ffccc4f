import ctypes
import os

import pytest

from scripts.drivers import layer_environment

pytest.register_assert_rewrite("tests.harness")

# A process keeps the first C++ runtime that it loads, so this comes before torch is imported.
if fetched := layer_environment():
    os.environ.update(fetched)
    ctypes.CDLL(os.environ["LD_PRELOAD"])
