import gc
import logging
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from scripts.drivers import hold_open
from tests.harness import DRIVERS, USUAL

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    if missing := [name for name, manifest in DRIVERS.items() if manifest is None]:
        raise pytest.UsageError(f"missing Vulkan drivers: {missing}; `make test` installs them")
    for name in ("VKD_TARGET", "VKD_REUSE", "VKD_DEBUG_MEMORY", "VK_DRIVER_FILES"):
        os.environ.pop(name, None)
    os.environ.update(
        VKD_VALIDATE=os.environ.get("VKD_VALIDATE", "1") if USUAL == "gpu" else "1",
        VKD_DEVICE="0",
        VK_ICD_FILENAMES=str(DRIVERS[USUAL]),
    )
    hold_open(list(DRIVERS.values()))
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    if USUAL == "gpu":
        items[:] = [item for item in items if not item.get_closest_marker("software")]


class Messages(logging.Handler):
    def __init__(self):
        super().__init__()
        self.seen = []

    def emit(self, record):
        self.seen.append(record.getMessage())


@pytest.fixture(autouse=True)
def validation_messages():
    """Fails any test in which the validation layer says something that the test does not take."""
    torch.manual_seed(0)
    handler = Messages()
    logging.getLogger("vkdelegate").addHandler(handler)
    yield handler.seen
    gc.collect(0)
    logging.getLogger("vkdelegate").removeHandler(handler)
    assert not handler.seen


@pytest.fixture(params=DRIVERS)
def driver(request, monkeypatch):
    """Runs a test once on each driver."""
    monkeypatch.setenv("VK_ICD_FILENAMES", str(DRIVERS[request.param]))
    return request.param
