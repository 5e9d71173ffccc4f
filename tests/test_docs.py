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
PROGRAMS = "vkdelegate", "vkd-run", "vkd-generate"


def blocks(text):
    return re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL)


def commands(block):
    lines = [shlex.split(line, comments=True) for line in block.splitlines()]
    return [words for words in lines if words and words[0] in PROGRAMS]


def examples():
    """A page's blocks continue one another, but each recipe must run alone."""
    for page in PAGES:
        text = page.read_text()
        for part in text.split("\n## ") if page.name == "recipes.md" else [text]:
            if any(language == "python" or commands(block) for language, block in blocks(part)):
                title = "" if part == text else f"#{anchor_of(part.splitlines()[0])}"
                yield pytest.param(part, id=page.name + title)


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def run(program, *arguments):
    if program == "vkdelegate":
        if arguments[0] == "tune" or any("/" in word for word in arguments):
            command._parser().parse_args(arguments)  # minutes of work, or a download
        else:
            assert command.main(list(arguments)) == 0
    elif program == "vkd-run" or Path(arguments[0]).exists():  # else its export was a download
        subprocess.run([RUNNER.with_name(program), *arguments], check=True)


@pytest.mark.parametrize("text", list(examples()))
def test_the_examples_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    with mock.patch.dict(REGISTRY):
        for language, block in blocks(text):
            if language == "python":
                exec(block, names)
            else:
                for words in commands(block):
                    run(*words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in map(anchor_of, headings)


def test_the_demo_names_a_picture_that_it_cannot_read():
    command = [sys.executable, ROOT / "examples/classify.py", __file__]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr == f"cannot read the picture '{__file__}': its format is unknown\n"
