"""Shows a program's methods, partitions, kernels and memory plan."""

import argparse
import dataclasses
from pathlib import Path

from vkdelegate.errors import needing
from vkdelegate.program.files import replace_file
from vkdelegate.tools.commands import arguments, subjects


def describe(parser: argparse.ArgumentParser) -> None:
    subjects.describe_model(parser)
    parser.add_argument("--target", help="show only this one, with its kernels")
    parser.add_argument(
        "--html",
        type=Path,
        nargs="?",
        const=Path(),
        metavar="FILE.html",
        help="write one page with it all, GLSL included (default: the model's name, here)",
    )
    arguments.add_json(parser)


def run(options: argparse.Namespace) -> None:
    with needing("inspect"):
        from vkdelegate.tools.inspection import contents, page, text
    subject, name = subjects.Subject(options), Path(options.model).resolve().name
    output = subject.default_output(".html") if options.html == Path() else options.html
    arguments.check_writable(output, options.model)
    source = Path(options.model) if subject.is_saved else bytes(subject.exported(options.target))
    found = contents.read(source, subject.target)
    if output:
        replace_file(output, [page.render(name, found).encode(errors="replace")])
        arguments.say(f"wrote {output}")
    if options.json:
        arguments.print_json(dataclasses.asdict(dataclasses.replace(found, shaders=[])))
    else:
        print(text.render(found, with_kernels=bool(options.target)))
