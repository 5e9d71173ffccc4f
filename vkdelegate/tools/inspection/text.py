"""A file's contents, for the terminal."""

from collections.abc import Iterator

from vkdelegate.tools.inspection.contents import Contents, Method


def size(nbytes: int) -> str:
    for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if nbytes >= unit:
            return f"{nbytes / unit:.1f} {name}"
    return f"{nbytes} B"


def render(contents: Contents, with_kernels: bool) -> str:
    lines = [
        f"format {contents.format_version}, {size(contents.file_bytes)}",
        f"targets: {', '.join(contents.targets) or 'none'}",
        f"memory: arena {size(contents.arena_bytes)}, state {size(contents.state_bytes)}",
        *(line for method in contents.methods for line in _method(method, with_kernels)),
    ]
    # A name from the model must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _method(method: Method, with_kernels: bool) -> Iterator[str]:
    yield f"method {method.name}"
    yield from (f"  input {port.name}: {port}" for port in method.inputs)
    yield from (f"  {port.name.replace('_', ' ')}: {port}" for port in method.outputs)
    for stages in zip(*(plan.stages for plan in method.plans), strict=True):
        stage, indent = stages[0], "  " * (stages[0].depth + 1)
        if stage.kind != "partition":
            yield indent + ("host " if stage.kind == "host" else "") + stage.label
            continue
        pairs = zip(method.plans, stages, strict=True)
        counts = ", ".join(f"{plan.target} {len(each.kernels)}" for plan, each in pairs)
        yield f"{indent}{stage.label}; kernels: {counts}"
        yield from (f"{indent}  scratch '{x.label}': {size(x.nbytes)}" for x in stage.scratch)
        for kernel in stage.kernels if with_kernels else ():
            yield f"{indent}{kernel.step:5}  {' + '.join(kernel.operators)}"
