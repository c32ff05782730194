"""Shields for safe reinforcement learning.

`__init__.pyi` lists the public names. Each loads on first use, so that importing the package costs nothing.
"""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def _homes() -> dict[str, str]:
    """The module of each public name."""
    with open(f"{__file__}i", encoding="utf-8") as stub:
        return {words[-1]: words[1] for words in map(str.split, stub) if words}


def __getattr__(name: str) -> Any:
    if name == "__all__":  # without those that need Stable-Baselines3
        return [name for name, home in _homes().items() if not home.endswith(".sb3")]
    if name not in _homes():
        raise AttributeError(f"module 'verishield' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_homes()[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
