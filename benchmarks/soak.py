"""Runs, loads and damages one program very many times, on each driver, and shows what grew."""

import ctypes
import gc
import multiprocessing
import os
import random
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import vkdelegate as vkd
from scripts.drivers import drivers_to_test

# It has weights, state, a loop, a branch and a size that varies.
_PROGRAM = Path(__file__).resolve().parent.parent / "tests/formats/v1.vkd"
_WEIGHT = np.arange(16, dtype=np.float32).reshape(4, 4) / 8 - 1


class _Heap(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def _usage() -> tuple[int, int, int, int]:
    """Allocated kB; resident kB, once what is free has been given back; open files; threads."""
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.malloc_trim(0)
    libc.mallinfo2.restype = _Heap
    heap = libc.mallinfo2()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    files, threads = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task"))
    return (heap.used + heap.mapped) // 1000, resident // 1000, files, threads


def _growth(step: Callable[[int], None], count: int) -> str:
    for turn in range(count // 10):
        step(turn)
    before = _usage()
    for turn in range(count):
        step(turn)
    growth = np.subtract(_usage(), before)
    return "{:+} kB allocated, {:+} kB resident, {:+} files, {:+} threads".format(*growth)


def _call(module: vkd.Module, turn: int) -> None:
    rows = np.full((1 + turn % 3, 4), turn % 64, np.float32)
    np.testing.assert_array_equal(module(rows, np.array(True))["mixed"], -(rows @ _WEIGHT + 1))


def _load_and_call(turn: int) -> None:
    with vkd.load(_PROGRAM) as module:
        _call(module, turn)


def _damaged(data: bytes, draw: random.Random) -> bytes:
    """With a bit flipped, or a stretch overwritten, removed, repeated or cut off."""
    # A third of the damage goes to the header and the program's table.
    at = draw.randrange(draw.choice([4096, len(data), len(data)]))
    size = draw.choice([1, 4, 64, 4096])
    head, part, tail = data[:at], data[at : at + size], data[at + size :]
    flipped = bytes([part[0] ^ 1 << draw.randrange(8)]) + part[1:]
    middle = draw.choice(
        [flipped, flipped, draw.randbytes(len(part)), bytes(len(part)), b"", part * 2]
    )
    result = head if draw.random() < 0.1 else head + middle + tail
    return result if result != data else _damaged(data, draw)


def _accepted(count: int) -> int:
    data, draw, accepted = _PROGRAM.read_bytes(), random.Random(0), 0
    for _ in range(count):
        try:
            vkd.load(_damaged(data, draw)).close()
            accepted += 1
        except vkd.LoadError as error:
            causes = ("damaged", "truncated", "not a .vkd", "format version")
            if not any(cause in str(error) for cause in causes):
                raise
    return accepted


def _soak(manifest: str) -> tuple[str, str, int]:
    os.environ.update(VK_ICD_FILENAMES=manifest, VKD_DEVICE="0")
    with vkd.load(_PROGRAM) as module:
        runs = _growth(lambda turn: _call(module, turn), 10_000)
    return runs, _growth(_load_and_call, 200), _accepted(2000)


def main() -> int:
    print("| | 10,000 runs | 200 loads and unloads | Accepted of 2,000 damaged files |")
    print("|---|---|---|---|")
    accepted = 0
    for name, manifest in drivers_to_test().items():
        if name in (sys.argv[1:] or [name]):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                row = process.submit(_soak, str(manifest)).result()
            print(f"| {name} |", " | ".join(map(str, row)), "|", flush=True)
            accepted += row[2]
    return int(accepted != 0)


if __name__ == "__main__":
    sys.exit(main())
