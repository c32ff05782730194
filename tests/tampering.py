"""Ways to reach into the package's code and its caches."""

import inspect
import textwrap
from functools import cached_property


def forget(value, seen=None):
    """Drop what cached properties hold, at any depth, so that each is worked out again."""
    seen = {} if seen is None else seen
    if id(value) in seen:
        return
    seen[id(value)] = value
    parts = value if isinstance(value, tuple | list) else ()
    if type(value).__module__.startswith("verishield.") and hasattr(value, "__dict__"):
        for name in set(vars(value)) - set(getattr(value, "__dataclass_fields__", ())):
            if isinstance(getattr(type(value), name, None), cached_property):
                del vars(value)[name]
        parts = list(vars(value).values())
    for part in parts:
        forget(part, seen)


def mutate(monkeypatch, function, old, new):
    """Change a function's text in place, so that every caller meets the fault, however it was imported."""
    function = getattr(function, "func", None) or getattr(function, "fget", function)
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source
    module = compile(source.replace(old, new), function.__code__.co_filename, "exec")
    (code,) = (c for c in module.co_consts if getattr(c, "co_name", None) == function.__name__)
    monkeypatch.setattr(function, "__code__", code)
