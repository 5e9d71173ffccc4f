"""A progress bar for the slow parts of an export, shown on a terminal only."""

from collections.abc import Iterable
from typing import TypeVar, cast

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    return cast(Iterable[Item], tqdm(items, label, total, leave=False, disable=None, delay=0.2))
