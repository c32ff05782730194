"""Writes reference.md from the signatures and docstrings of the public names: python docs/reference.py"""

import ast
import inspect
import textwrap
from itertools import pairwise
from pathlib import Path

import verishield as vs

PAGE = Path(__file__).with_suffix(".md")
HEAD = """# API reference

Every name is in `verishield`. `python docs/reference.py` writes this page from the docstrings. A class lists what it
adds to its public bases.
"""
INNER = """stored restored compile as_enforced first_masks examples describe read_state reason losing_words
decision_lines goal_words write_table observed share_inside arithmetic ledger why_at_start inside options widest begin
phases seeks_goal certifies trusts is_maximal""".split()  # noqa: SIM905
"""What a new kind of shield or controller implements, and users do not call."""


def definitions(thing):
    """Its overloads, if it has any, and then its own definition."""
    tree = ast.parse(inspect.getsource(inspect.getmodule(thing)))
    return [node for node in tree.body if getattr(node, "name", None) == thing.__name__]


def signature(node, name=None):
    for holder in [node, *(each for each in ast.walk(node.args) if isinstance(each, ast.arg))]:
        field = "returns" if holder is node else "annotation"
        if isinstance(quoted := getattr(holder, field), ast.Constant) and isinstance(quoted.value, str):
            setattr(holder, field, ast.parse(quoted.value, mode="eval").body)
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    returns = "" if node.returns is None or name else f" -> {ast.unparse(node.returns)}"
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return f"{node.name}: {ast.unparse(node.returns)}"
    return f"{name or node.name}({arguments}){returns}"


def block(lines):
    wrapped = (textwrap.fill(line, 116, subsequent_indent="    ", break_on_hyphens=False) for line in lines)
    return "```text\n" + "\n".join(wrapped) + "\n```"


def members(kind, public):
    """A line for each documented member that the class, or a base of ours that is not public, defines."""
    found, listed = {}, [base for base in kind.__mro__[1:] if base in public]
    own = [
        c for c in kind.__mro__ if c.__module__.startswith("verishield") and not any(issubclass(b, c) for b in listed)
    ]
    for body in (definitions(base)[0].body for base in reversed(own)):
        for node, after in pairwise([*body, None]):
            if isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node)):
                first = next(each for each in body if getattr(each, "name", None) == node.name)
                found[node.name] = signature(first), text
            elif isinstance(node, ast.AnnAssign | ast.Assign) and isinstance(after, ast.Expr):
                name = ast.unparse(getattr(node, "target", None) or node.targets[0])
                words = f"{name}: {ast.unparse(node.annotation)}" if isinstance(node, ast.AnnAssign) else name
                found[name] = words, after.value.value
    shown = (pair for name, pair in found.items() if not name.startswith("_") and name not in INNER)
    return [f"- `{words}`. {' '.join(text.split())}" for words, text in shown]


def section(name, public):
    thing, nodes = getattr(vs, name), definitions(getattr(vs, name))
    parts = [f"## {name}"]
    if not inspect.isclass(thing):
        overloaded = "A type checker narrows the result by the arguments."
        return [*parts, block([signature(nodes[-1])]), inspect.getdoc(thing), overloaded * (len(nodes) > 1)]
    makers = [node for node in nodes[0].body if getattr(node, "name", None) == "__init__"]
    parts += [block([signature(node, name)]) for node in makers if not inspect.isabstract(thing)]
    bases = [f"A [`{base.__name__}`](#{base.__name__.lower()}). " for base in thing.__mro__[1:] if base in public]
    return [*parts, "".join(bases[:1]) + inspect.getdoc(thing), "\n".join(members(thing, public))]


def page():
    stub = Path(vs.__file__).with_suffix(".pyi").read_text()
    names = sorted((line.split()[-1] for line in stub.splitlines()), key=lambda name: (name[0].isupper(), name))
    public = [getattr(vs, name) for name in names]
    return "\n\n".join(filter(None, [HEAD.strip(), *(part for name in names for part in section(name, public))])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
