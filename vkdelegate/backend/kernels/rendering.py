"""Fills in the GLSL templates of `shaders/`."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2

import vkdelegate
from vkdelegate.backend.kernels import bounds, views
from vkdelegate.backend.kernels.interface import PUSH_WORDS, Interface
from vkdelegate.errors import ExportError
from vkdelegate.program.tables import schema


def _names(pattern: str, numbers: Iterable[int]) -> list[str]:
    return [pattern.format(number) for number in numbers]


@functools.cache
def _environment() -> jinja2.Environment:
    package = Path(vkdelegate.__file__).parent
    # Inside the package once it is installed, and beside it in a checkout.
    loader = jinja2.FileSystemLoader([package / "shaders", package.parent / "shaders"])
    environment = jinja2.Environment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        zip=zip, names=_names, declared=views.declared, words_of=views.words_of
    )
    return environment


def render(template: str, interface: Interface, **fields: Any) -> str:
    if interface.spare_words < 0:
        raise ExportError(
            f"a kernel depends on more sizes than {PUSH_WORDS} push constants hold; export the "
            "model with fewer dynamic sizes"
        )
    if bounds.are_checked() and interface.outputs:
        interface.status().views["uint"] = None
        return _checking_bounds(_fill(template, interface, fields), interface.status().name)
    return _fill(template, interface, fields)


def _checking_bounds(source: str, status: str) -> str:
    source = bounds.with_checked_indices(source).replace("void main()", "void unchecked_main()")
    head, first_function, rest = source.partition("int workgroup()")
    fields = {"status": status, "fault": schema.Fault.GuardOverwritten}
    wrapper = _environment().get_template("bounds.glsl")
    return wrapper.render(head=head, rest=first_function + rest, **fields)


def _fill(template: str, interface: Interface, fields: Mapping[str, Any]) -> str:
    operands = interface.operands
    source = (
        _environment()
        .get_template(template)
        .render(
            capabilities=interface.target.capabilities,
            quirks=interface.target.quirks,
            tuning=interface.target.tuning,
            bound=[operand for operand in operands if operand.binding != "Address"],
            addressed=[operand for operand in operands if operand.binding == "Address"],
            parameter_count=len(interface.parameters),
            **fields,
        )
    )
    return views.through_functions(source, operands)
