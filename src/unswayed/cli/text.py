"""Users' text on the terminal."""

import sys


def printable(value: object) -> str:
    """One line, with control characters and whatever the terminal cannot encode escaped."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
