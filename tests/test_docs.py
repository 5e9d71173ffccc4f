"""The manual's Python, commands and links."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.harness import RUNNER
from vkdelegate.backend.ops import REGISTRY
from vkdelegate.tools import command

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = [shlex.split(x, comments=True) for b in blocks(page, "sh") for x in b.splitlines()]
    return [words for words in lines if words[:1] in (["vkdelegate"], ["vkd-run"])]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") or commands(page)],
    ids=lambda p: p.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(REGISTRY):
        exec("\n".join(blocks(page, "python")), {"__name__": "example"})
    for program, *arguments in commands(page):
        if program == "vkd-run":
            subprocess.run([RUNNER, *arguments], check=True)
        elif arguments[0] == "tune" or any("/" in word for word in arguments):
            command._parser().parse_args(arguments)  # minutes of work, or a download
        else:
            assert command.main(arguments) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_demo_names_a_picture_that_it_cannot_read():
    command = [sys.executable, ROOT / "examples/classify.py", __file__]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr == f"cannot read the picture '{__file__}': its format is unknown\n"
