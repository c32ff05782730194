"""Conditions as people type them, in PRISM's notation or in Python's."""

import re

_TOKEN = re.compile(r"""("[^"]*"|'[^']*'|[<>=!]=)|&&?|\|\|?|[!=]|\b(?:true|false)\b""")
_PYTHON = {"&": " and ", "|": " or ", "!": " not ", "=": "==", "t": "True", "f": "False"}


def in_python(text: str) -> str:
    """The same text with Python's connectives."""
    return _TOKEN.sub(lambda found: found[1] or _PYTHON[found[0][0]], text)
