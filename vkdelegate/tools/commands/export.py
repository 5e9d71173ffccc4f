"""Makes a .vkd file from a .pt2 file or a transformers model."""

import argparse
from pathlib import Path

import vkdelegate as vkd
from vkdelegate.errors import needing
from vkdelegate.integrations import transformers as integration
from vkdelegate.tools.commands import arguments, subjects


def describe(parser: argparse.ArgumentParser) -> None:
    group = subjects.describe_model(parser, saved=False)
    parser.add_argument(
        "--output", "-o", type=Path, metavar="FILE.vkd", help="(default: the model's name, here)"
    )
    group.add_argument(
        "--target", action="append", help="a name or a file; may be repeated (default: all)"
    )
    group.add_argument(
        "--memory-planning",
        choices=("upper_bound", "full_dynamic"),
        help="(default: upper_bound, if every size has a bound)",
    )
    group.add_argument(
        "--no-cache", action="store_true", help="one plain pass of a model that can generate"
    )
    arguments.add_generating(group)
    arguments.add_json(parser)


def _generates(subject: subjects.Subject) -> bool:
    if not subject.is_pretrained or subject.options.no_cache:
        return False
    with needing("transformers"):
        from vkdelegate.integrations.transformers.capturing import class_of
    return (kind := class_of(subject.name)) is not None and kind.can_generate()


def _for_generating(subject: subjects.Subject) -> "vkd.Program":
    options = subject.options
    if options.max_batch or options.image_size or options.memory_planning:
        raise vkd.Error(
            "a model that generates takes one sequence, in planned memory; add --no-cache for "
            "one plain pass"
        )
    arguments.say(f"exporting {subject.name}, with its cache")
    return integration.export(
        subject.name,
        max_length=options.max_length,
        targets=options.target,
        **arguments.generating_options(options),
        **subject.partitioner_options,
    )


def run(options: argparse.Namespace) -> None:
    subject = subjects.Subject(options, embeds=True)
    output = options.output or subject.default_output(".vkd")
    arguments.check_writable(output, options.model)
    if _generates(subject):
        program = _for_generating(subject)
    elif options.cache or options.calibration:
        raise vkd.Error("--cache and --calibration are for a transformers model that generates")
    else:
        program = subject.exported(options.target, options.memory_planning)
    program.save(output)
    if options.json:
        sizes = {"file_bytes": output.stat().st_size, "arena_bytes": program.arena_bytes}
        arguments.print_json({"output": str(output), **sizes, "host_ops": program.host_ops})
    else:
        print(f"{program.summary()}\nwrote {output}")
