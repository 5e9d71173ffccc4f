"""`python -m tests.formats.v2` wrote `v2.vkd`, of the model in `v1.py`. Never write it again."""

from pathlib import Path

from tests.formats import v1

if __name__ == "__main__":
    v1.export().save(Path(__file__).with_suffix(".vkd"))
