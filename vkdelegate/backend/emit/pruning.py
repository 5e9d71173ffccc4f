"""Takes the functions that nothing calls out of GLSL. glslang would parse them, and drop them."""

import re

# A definition that starts its line, and ends on it or with a brace that has a line to itself.
_FUNCTION = re.compile(r"^(\w+ (\w+)\([^()]*\) \{(?:.*\}\n|\n(?:(?: .*)?\n)*+\}\n))", re.MULTILINE)
_NAME = re.compile(r"[A-Za-z_]\w*")


def without_unused_functions(source: str) -> str:
    """What it does not recognize as a function stays, and so do those that it mentions."""
    library, main, rest = source.partition("\nvoid main()")
    parts = _FUNCTION.split(library)
    between, texts, names = parts[::3], parts[1::3], parts[2::3]
    users = "\n".join([*between, rest])
    # A function comes before those that call it.
    called: set[str] = set()
    for index, name in reversed(list(enumerate(names))):
        if name in called or name in users:
            called.update(_NAME.findall(texts[index]))
        else:
            texts[index] = ""
    return "".join(map(str.__add__, between, [*texts, main + rest]))
