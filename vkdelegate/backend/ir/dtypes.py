"""The dtypes that the device holds, and those that it computes them in."""

import torch

HALVES = (torch.float16, torch.bfloat16)
SMALL_INTEGERS = (torch.int8, torch.uint8, torch.int16)
ON_DEVICE = (torch.float32, *HALVES, torch.bool, *SMALL_INTEGERS, torch.int32, torch.int64)


def computed_in(dtype: torch.dtype) -> torch.dtype:
    """16-bit floats exist only in memory: a load widens them, and a store rounds."""
    return torch.float32 if dtype in HALVES else dtype


def unshared(dtype: torch.dtype) -> torch.dtype:
    """What a kernel that writes values singly stores them as, so that no word has two writers."""
    return torch.int32 if dtype.itemsize < 4 else dtype


def name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
