"""Messages for whoever waits for a tool."""

import sys


def say(message: str) -> None:
    """Progress and notes, which leave the standard output to the result."""
    print(f"vkdelegate: {message}", file=sys.stderr, flush=True)
